#include "data/manifests/columns.h"

#include <charconv>

#include "data/manifests/flat_record.h"
#include "data/manifests/readers/table.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

struct RoleWords {
  std::string_view key;  ///< in data.KEY_column
  std::string_view purpose;
};

/// In the order of Role.
constexpr std::array<RoleWords, kRoleCount> kRoles{{{"audio", "audio"},
                                                    {"text", "transcript"},
                                                    {"start", "segment's start"},
                                                    {"end", "segment's end"},
                                                    {"duration", "duration"},
                                                    {"channel", "channel"},
                                                    {"key", "utterance's key"},
                                                    {"speaker", "speaker"},
                                                    {"language", "language"},
                                                    {"prompt", "prompt"},
                                                    {"system", "system message"},
                                                    {"hotwords", "hotword list"}}};

/// Null if it is absent.
const Json* child_of(const Json& parent, std::string_view name) {
  if (parent.is_object()) {
    const auto found = parent.find(name);
    return found == parent.end() ? nullptr : &*found;
  }
  std::size_t index = 0;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), index);
  const bool is_index = error == std::errc() && end == name.end();
  return parent.is_array() && is_index && index < parent.size() ? &parent[index] : nullptr;
}

const Json* descend(const Json& parent, std::string_view name) {
  if (const Json* whole = child_of(parent, name)) return whole;  // a key may have dots itself
  const std::size_t dot = name.find('.');
  if (dot == std::string_view::npos) return nullptr;
  const Json* child = child_of(parent, name.substr(0, dot));
  return child == nullptr ? nullptr : descend(*child, name.substr(dot + 1));
}

bool looks_like_a_time(const std::string& column) {
  static const Regex time(
      R"((?i)(^|[_.\- ]|segment|seg|time|audio)(start|begin|end|stop|onset|offset)($|[_.\- (]|time|sec|ms)|^(from|to|t0|t1|tmin|tmax|xmin|xmax)$)");
  return time.occurs_in(column);
}

bool looks_like_a_duration(const std::string& column) {
  static const Regex duration(R"((?i)(^|[_.\- ])(duration|dur|length|seconds)($|[_.\- (]))");
  return duration.occurs_in(column);
}

/// Also a clock time such as 00:01:02,500, one with a unit, a pair or a range, but not a date.
bool holds_number(const Json& value) {
  if (value.is_array()) return value.size() == 2 && value[0].is_number() && value[1].is_number();
  if (!value.is_string()) return value.is_number();
  static const Regex time(R"(^\s*(\d[\d.,:]*\s*(m?s|sec)?)(\s*(-|-->)\s*(?1))?\s*$)");
  const auto& text = value.get_ref<const std::string&>();
  return text.find_first_of("0123456789") < 2 && time.occurs_in(text);
}

/// Whether the column of that name, or a key inside it, was taken.
bool was_used(const std::string& name, const ParseReport& report) {
  const auto inner = report.taken.lower_bound(name + ".");
  return report.taken.contains(name) ||
         (inner != report.taken.end() && inner->first.starts_with(name + "."));
}

}  // namespace

std::string_view purpose_of(Role role) {
  return kRoles.at(static_cast<std::size_t>(role)).purpose;
}

bool ColumnConfig::ignores(std::string_view name) const {
  return std::ranges::any_of(ignored, [name](const std::string& each) {
    return name.starts_with(each) && (name.size() == each.size() || name[each.size()] == '.');
  });
}

void ColumnConfig::describe(Settings& settings) {
  for (std::size_t role = 0; role < kRoleCount; ++role) {
    settings
        .add(fmt::format("data.{}_column", kRoles.at(role).key), named.at(role),
             fmt::format("The column or key with the {}, if it is not known by its name.",
                         kRoles.at(role).purpose))
        .effect = Effect::resolved;
  }
  settings.add(
      "data.ignore_columns", ignored,
      "Columns or keys that do not mean what their names suggest, and are not to be used.");
  settings.add("data.time_unit", time_unit, {"seconds", "milliseconds", "samples"},
               "The unit of a segment's times in a table or a JSON line. Samples are at the file's "
               "own rate.");
  settings.declare(Effect::resolved, {"data.ignore_columns", "data.time_unit"});
}

std::vector<std::string> unused_column_settings(const ParseReport& report,
                                                const ColumnConfig& config) {
  const ColumnConfig as_in_tables = with_column_names(config);
  std::vector<std::string> warnings;
  const bool has_columns = !report.taken.empty() && !report.taken.contains(kWriterKey);
  for (std::size_t role = 0; role < kRoleCount && has_columns; ++role) {
    const std::string& name = config.named.at(role);
    if (name.empty() || was_used(name, report) || was_used(as_in_tables.named.at(role), report))
      continue;
    warnings.push_back(fmt::format("data.{}_column = {} has no effect on this manifest",
                                   kRoles.at(role).key, name));
  }
  return warnings;
}

std::string unused_times(const ParseReport& report, const ColumnConfig& config) {
  const auto was_taken = [&](Role role) {
    return std::ranges::any_of(report.taken,
                               [&](const auto& entry) { return entry.second == purpose_of(role); });
  };
  const bool has_start = was_taken(Role::start);
  if (has_start && (was_taken(Role::end) || was_taken(Role::duration))) return "";

  const ColumnConfig as_in_tables = with_column_names(config);
  std::vector<std::string> times;
  std::ranges::copy_if(
      report.left_numbers, std::back_inserter(times), [&](const std::string& column) {
        if (config.ignores(column) || as_in_tables.ignores(column)) return false;
        return looks_like_a_time(column) || (has_start && looks_like_a_duration(column));
      });
  if (times.empty()) return "";
  return fmt::format(
      "what looks like a segment's time is not used: {}. Name it with data.start_column, "
      "data.end_column or data.duration_column, or list it in data.ignore_columns",
      list_some(times));
}

std::string Field::text() const {
  if (value->is_number_integer()) return value->dump();
  if (!value->is_string()) refuse("expected a string");
  if (value->get_ref<const std::string&>().find('\0') != std::string::npos)
    refuse("it holds a NUL character");
  return *value;
}

std::string Field::as_text() const {
  return std::string(trim(value->is_string() ? value->get<std::string>() : dump_json(*value)));
}

std::optional<double> Field::number() const {
  if (value->is_number()) return value->get<double>();
  if (!value->is_string()) refuse("expected a number such as 1.5");
  const auto& written = value->get_ref<const std::string&>();
  return written.empty() ? std::nullopt : std::optional(parse_number(written, name));
}

bool Field::is_number() const {
  return value->is_number() ||
         (value->is_string() && to_number(value->get_ref<const std::string&>()).has_value());
}

void Field::refuse(std::string_view advice) const {
  throw InputError("{} = {:.200} is not supported; {}", name, dump_json(*value), advice);
}

std::string text_of(const JsonObject& object, const std::string& key) {
  return object.has(key) ? Field{key, &object.at(key)}.text() : "";
}

std::optional<double> number_of(const JsonObject& object, const std::string& key) {
  return object.has(key) ? Field{key, &object.at(key)}.number() : std::nullopt;
}

std::optional<Field> Fields::find(std::string_view name) const {
  const Json* value = descend(record_.json(), name);
  if (value == nullptr || value->is_null() || config_.ignores(name)) return std::nullopt;
  return Field{std::string(name), value};
}

std::optional<Field> Fields::find(Role role, Names usual) const {
  if (!config_[role].empty()) return find(config_[role]);
  for (const std::string_view name : usual) {
    // A column that the user has named for another role has only that one.
    std::optional<Field> field = find(name);
    if (field && std::ranges::count(config_.named, name) == 0) return field;
  }
  return std::nullopt;
}

std::optional<Field> Fields::take(std::string_view name, std::string_view purpose) {
  std::optional<Field> field = find(name);
  if (field) report_.take(field->name, purpose);
  return field;
}

std::optional<Field> Fields::take(Role role, Names usual) {
  std::optional<Field> field = find(role, usual);
  if (field) report_.take(field->name, purpose_of(role));
  return field;
}

void Fields::leave(const Json& object, const std::string& start) {
  for (const auto& item : object.items()) {
    const std::string name = start + item.key();
    if (item.value().is_null() || report_.taken.contains(name)) continue;
    if (item.value().is_object() || (item.value().is_array() && was_used(name, report_))) {
      leave(item.value(), name + ".");
    } else {
      report_.leave(name, report_.left_numbers.contains(name) || holds_number(item.value()));
    }
  }
}

}  // namespace shardvox::data
