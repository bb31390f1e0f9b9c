// Typed settings. A component binds the fields of its config struct to keys, once; reading a
// TOML file, command-line overrides and writing the resolved config all follow from that.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/json.h"

namespace shardvox {

/// A model's folder, its hub name or an rclone remote. A folder is made absolute.
struct Location {
  std::string text;

  bool is_folder() const { return text.starts_with('/'); }
  bool is_remote() const { return !is_folder() && text.find(':') != std::string::npos; }
  bool operator==(const Location&) const = default;
};

/// A value as the user gave it.
struct Given {
  Json value;
  std::string where;  ///< "file:line" or "command line", and the key
  fs::path base;      ///< what a relative path starts from
  bool is_from_command_line = false;

  [[noreturn]] void refuse(std::string_view expected) const;
  Given with(Json other) const { return {std::move(other), where, base, is_from_command_line}; }
};

/// What changing a setting does to a result. Whatever compares two runs goes by this.
enum class Effect : std::uint8_t {
  result,      ///< it gives another model or output; the default
  none,        ///< it changes speed, memory, logs or paths, and a result only by rounding
  precision,   ///< it changes the type of the arithmetic, which a run may do on its way
  length,      ///< it decides when a run ends
  validation,  ///< it changes scores, and through them which checkpoint is chosen
  input,       ///< it names files. Their content counts, and not where they are
  resolved,    ///< what it resolves to counts, such as the examples that are read
};

class Settings;

/// A struct that is an inline table: it has `void describe(Settings&)`.
template <class T>
concept Table = requires(T table, Settings& settings) { table.describe(settings); };

template <Table T>
void read_setting(const Given& given, T& field);
template <Table T>
Json write_setting(const T& field);

void read_setting(const Given& given, bool& field);
void read_setting(const Given& given, int64_t& field);
void read_setting(const Given& given, double& field);
void read_setting(const Given& given, std::string& field);
void read_setting(const Given& given, fs::path& field);
void read_setting(const Given& given, Location& field);

template <class T>
void read_setting(const Given& given, std::optional<T>& field) {
  read_setting(given, field.emplace());
}

/// One item stands for a list of one.
template <class T>
void read_setting(const Given& given, std::vector<T>& field) {
  field.clear();
  if (!given.value.is_array()) return read_setting(given, field.emplace_back());
  for (const Json& item : given.value) read_setting(given.with(item), field.emplace_back());
}

/// A null leaves the key out of the resolved config.
template <class T>
Json write_setting(const T& field) {
  return field;
}

inline Json write_setting(const fs::path& field) {
  return field.empty() ? Json() : Json(field.string());
}

inline Json write_setting(const Location& field) {
  return field.text.empty() ? Json() : Json(field.text);
}

template <class T>
Json write_setting(const std::optional<T>& field) {
  return field ? write_setting(*field) : Json();
}

template <class T>
Json write_setting(const std::vector<T>& field) {
  Json list = Json::array();
  for (const T& item : field) list.push_back(write_setting(item));
  return list;
}

class Settings {
 public:
  /// How a command line's unquoted value is read.
  enum class Form : std::uint8_t { toml, text, words, paths };

  struct Key {
    std::string name;
    std::string meaning;
    Form form;
    std::function<void(const Given&)> read;
    std::function<Json()> write;
    std::function<void(const Given&)> check;
    std::vector<std::string> choices;
    std::string given_at;  ///< where the user set it; empty if they did not
    bool is_from_command_line = false;
    bool is_open = false;
    Effect effect = Effect::result;
    Json default_value;
    /// What earlier releases did where the key was not set; null if that was `default_value`.
    Json former_default;

    /// The value in settings that this or an earlier release stored.
    Json value_in(const Json& stored) const {
      return stored.value(name, former_default.is_null() ? default_value : former_default);
    }

    /// Bounds a number, or each number of a list.
    Key& at_least(double lowest);
    Key& above(double limit);
    Key& between(double lowest, double highest);
    /// Bounds a number to [0, 1).
    Key& fraction();
    Key& one_of(std::vector<std::string> names);
  };

  /// What a program adds to the message for an unknown key.
  struct Hints {
    std::map<std::string, std::string> synonyms;  ///< keys, by other programs' names for them
    std::string where_keys_are_listed;  ///< a clause; without it, the message names some keys
  };

  /// `field` must outlive this object. What it holds now is the default.
  template <class T>
  Key& add(std::string name, T& field, std::string meaning) {
    return add_key({std::move(name), std::move(meaning), form_of(&field),
                    [&field](const Given& given) { read_setting(given, field); },
                    [&field] { return write_setting(field); }});
  }

  /// A key for an enum whose values count from 0 in the order of `names`.
  template <class Enum>
  Key& add(std::string name, Enum& field, std::vector<std::string> names, std::string meaning) {
    const auto read = [&field, names](const Given& given) {
      field = static_cast<Enum>(std::ranges::find(names, given.value.get<std::string>()) -
                                names.begin());
    };
    const auto write = [&field, names] { return Json(names.at(static_cast<std::size_t>(field))); };
    return add_key({std::move(name), std::move(meaning), Form::text, read, write})
        .one_of(std::move(names));
  }

  /// Gives an effect to the keys, of those added so far, whose names start with one of these.
  void declare(Effect effect, std::initializer_list<std::string_view> name_starts);

  /// Replaces the meaning of a key that another component added.
  void explain(std::string_view name, std::string meaning);

  /// The program chooses the named key anew at each start, so to_toml() leaves it out.
  void leave_open(std::string_view name);
  void set_hints(Hints hints) { hints_ = std::move(hints); }

  /// Takes where each key was set, and which are open, from `other`, which has the same keys.
  void copy_origins(const Settings& other);

  void read_file(const fs::path& path);
  /// Applies "table.key=value".
  void read_override(std::string_view assignment);
  /// Applies an object of dotted keys to those that the user has not set.
  void read_defaults(const Given& values);
  /// Applies the keys of an inline table.
  void read_table(const Given& table);

  /// Whether the user set this key, or any key in this table.
  bool given(std::string_view name) const;
  const std::vector<Key>& keys() const { return keys_; }
  /// Every key that has a value, by its dotted name.
  Json to_json() const;
  /// Every key that has a value and none of these effects, by its dotted name.
  Json to_json_without(std::initializer_list<Effect> effects) const;
  std::string to_toml() const;
  /// Only the keys that are in `comments` or that the user set, each with any comment.
  std::string to_commented_toml(const std::map<std::string, std::string>& comments) const;

 private:
  template <class T>
  static constexpr Form form_of(const T* /*field*/) {
    constexpr bool kText = std::is_same_v<T, std::string> || std::is_same_v<T, fs::path> ||
                           std::is_same_v<T, Location>;
    return kText ? Form::text : Form::toml;
  }
  template <class T>
  static constexpr Form form_of(const std::optional<T>* /*field*/) {
    return form_of(static_cast<const T*>(nullptr));
  }
  template <class T>
  static constexpr Form form_of(const std::vector<T>* /*field*/) {
    if (std::is_arithmetic_v<T>) return Form::toml;
    return std::is_same_v<T, std::string> ? Form::words : Form::paths;
  }

  Key& add_key(Key key);
  Key* find(std::string_view name);
  /// Sets a key, or each key of a table. `given.where` does not name the key yet.
  void set(const std::string& name, const Given& given);

  std::vector<Key> keys_;
  Hints hints_;
};

template <Table T>
void read_setting(const Given& given, T& field) {
  Settings settings;
  field.describe(settings);
  settings.read_table(given);
}

template <Table T>
Json write_setting(const T& field) {
  T copy = field;
  Settings settings;
  copy.describe(settings);
  return settings.to_json();
}

}  // namespace shardvox
