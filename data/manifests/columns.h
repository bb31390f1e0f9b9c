// What the columns of a table, or the keys of a record, stand for. A nested key is named with dots,
// as in audio.path or audios.0.
#pragma once

#include <array>

#include "data/manifests/parse_report.h"
#include "engine/base/settings.h"

namespace shardvox::data {

enum class Role : std::uint8_t {
  audio,
  text,
  start,
  end,
  duration,
  channel,
  key,
  speaker,
  language,
  prompt,
  system,
  hotwords,
};
inline constexpr std::size_t kRoleCount = 12;

/// What a log calls a role.
std::string_view purpose_of(Role role);

enum class TimeUnit : std::uint8_t { seconds, milliseconds, samples };

/// What the user has said of the columns.
struct ColumnConfig {
  std::array<std::string, kRoleCount> named;
  std::vector<std::string> ignored;
  TimeUnit time_unit = TimeUnit::seconds;

  std::string& operator[](Role role) { return named.at(static_cast<std::size_t>(role)); }
  const std::string& operator[](Role role) const {
    return named.at(static_cast<std::size_t>(role));
  }
  /// Whether a key is ignored, or is nested in one that is.
  bool ignores(std::string_view name) const;

  void describe(Settings& settings);
};

/// A sentence for each data.*_column that names no column which was read.
std::vector<std::string> unused_column_settings(const ParseReport& report,
                                                const ColumnConfig& config);
/// A sentence on the columns that look like a segment's times and were not read; empty for none.
std::string unused_times(const ParseReport& report, const ColumnConfig& config);

/// A value with its name. Its methods throw InputError.
struct Field {
  std::string name;
  const Json* value;

  /// A digit string such as a key or a spoken number is often saved as a JSON number.
  std::string text() const;
  /// The value as text, whatever its type.
  std::string as_text() const;
  /// The value as a number, which may be saved as a string. Empty for an empty string.
  std::optional<double> number() const;
  bool is_number() const;
  [[noreturn]] void refuse(std::string_view advice) const;
};

/// For the parts of a format whose keys are fixed. An absent key gives "", or nothing.
std::string text_of(const JsonObject& object, const std::string& key);
std::optional<double> number_of(const JsonObject& object, const std::string& key);

using Names = std::span<const std::string_view>;

/// One record, and what becomes of each of its keys. A null or an ignored key counts as absent.
class Fields {
 public:
  /// The arguments must outlive it.
  Fields(const JsonObject& record, const ColumnConfig& config, ParseReport& report)
      : record_(record), config_(config), report_(report) {}

  const JsonObject& record() const { return record_; }
  const ColumnConfig& config() const { return config_; }
  /// The fields of an object nested in this one, which must outlive the result.
  Fields for_part(const JsonObject& part) const { return {part, config_, report_}; }
  void note_format(const std::string& format) { report_.formats.insert(format); }

  std::optional<Field> find(std::string_view name) const;
  /// The field that the user named for the role, or if there is no such name the first of `usual`.
  std::optional<Field> find(Role role, Names usual) const;

  /// take() finds a field as find() does, and notes its use.
  std::optional<Field> take(std::string_view name, std::string_view purpose);
  std::optional<Field> take(Role role, Names usual);

  /// Notes the keys that were not taken.
  void leave_the_rest() { leave(record_.json(), ""); }

 private:
  void leave(const Json& object, const std::string& start);

  const JsonObject& record_;
  const ColumnConfig& config_;
  ParseReport& report_;
};

}  // namespace shardvox::data
