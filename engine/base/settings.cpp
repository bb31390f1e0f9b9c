#include "engine/base/settings.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <ranges>

#include "engine/base/text/edit_distance.h"
#include "engine/base/text/text_decoder.h"

namespace shardvox {
namespace {

Json from_toml(const toml::node& node) {
  if (const auto* table = node.as_table()) {
    Json object = Json::object();
    for (const auto& [key, value] : *table) object[std::string(key.str())] = from_toml(value);
    return object;
  }
  if (const auto* array = node.as_array()) {
    Json list = Json::array();
    for (const toml::node& item : *array) list.push_back(from_toml(item));
    return list;
  }
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return integer->get();
  if (const auto* number = node.as_floating_point()) return number->get();
  if (const auto* flag = node.as_boolean()) return flag->get();
  return nullptr;  // a date, which no key takes
}

std::string to_toml_value(const Json& value) {
  if (!value.is_structured()) return dump_json(value);  // JSON's escapes are TOML's
  std::vector<std::string> items;
  for (const auto& item : value.items()) {
    items.push_back((value.is_object() ? dump_json(item.key()) + " = " : "") +
                    to_toml_value(item.value()));
  }
  return value.is_object() ? fmt::format("{{ {} }}", fmt::join(items, ", "))
                           : fmt::format("[{}]", fmt::join(items, ", "));
}

std::string write_toml(const std::vector<Settings::Key>& keys,
                       const std::map<std::string, std::string>& comments) {
  std::map<std::string, std::string> tables;  // the keys outside any table sort first
  for (const Settings::Key& key : keys) {
    const Json value = key.write();
    if (value.is_null()) continue;
    const std::size_t dot = key.name.find('.');
    std::string& lines = tables[dot == std::string::npos ? "" : key.name.substr(0, dot)];
    lines += fmt::format("{} = {}", key.name.substr(dot + 1), to_toml_value(value));
    const auto comment = comments.find(key.name);
    if (comment != comments.end() && !comment->second.empty()) lines += "  # " + comment->second;
    lines += '\n';
  }
  std::string text;
  for (const auto& [table, lines] : tables)
    text += table.empty() ? lines : fmt::format("\n[{}]\n{}", table, lines);
  return text;
}

std::optional<Json> parse_value(std::string_view text) {
  try {
    const toml::table table = toml::parse(fmt::format("value = {}", text));
    if (table.size() == 1) return from_toml(table.at("value"));
    return std::nullopt;
  } catch (const toml::parse_error&) {
    return std::nullopt;
  }
}

/// People write numbers in quotes.
Json unquoted(Json value) {
  if (value.is_array()) {
    for (Json& item : value) item = unquoted(item);
  }
  const std::optional<Json> inner =
      value.is_string() ? parse_value(value.get<std::string>()) : std::nullopt;
  return inner && inner->is_number() ? *inner : value;
}

Json split_words(std::string_view text) {
  Json words = Json::array();
  for (const auto part : std::views::split(text, ',')) {
    std::string word(part.begin(), part.end());
    word.erase(0, word.find_first_not_of(' '));
    word.erase(word.find_last_not_of(' ') + 1);
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

/// The shell has usually removed the quotes that TOML would need.
Json parse_argument(std::string_view text, Settings::Form form) {
  using Form = Settings::Form;
  const std::optional<Json> value = parse_value(text);
  if (value &&
      (value->is_string() || form == Form::toml || (form != Form::text && value->is_structured())))
    return *value;
  if (form == Form::words || form == Form::paths) {
    if (text.starts_with('[') && text.ends_with(']'))
      return split_words(text.substr(1, text.size() - 2));
    if (form == Form::words) return split_words(text);
  }
  return text;
}

Settings::Key& bound(Settings::Key& key, std::string expected, std::function<bool(double)> holds) {
  key.check = [expected = std::move(expected), holds = std::move(holds)](const Given& given) {
    for (const Json& item : given.value) {  // a single value is its own only item
      if (item.is_number() && !holds(item.get<double>())) given.refuse(expected);
    }
  };
  return key;
}

std::string_view leaf(std::string_view name) {
  return name.substr(name.rfind('.') + 1);
}

bool is_typo_of(std::string_view name, std::string_view key) {
  constexpr int64_t kSwapOfTwoLetters = 2;
  constexpr int64_t kLettersPerTypo = 3;
  return edit_distance<std::string_view>(name, key) <=
         std::max<int64_t>(kSwapOfTwoLetters, std::ssize(leaf(name)) / kLettersPerTypo);
}

fs::path absolute_path(std::string text, const fs::path& base) {
  const char* home = std::getenv("HOME");
  if (text.starts_with("~/") && home != nullptr) text.replace(0, 1, home);
  const fs::path path = fs::absolute(base / text);
  // Only the file system knows what ".." means after a symbolic link.
  const bool climbs = std::ranges::find(path, "..") != path.end();
  std::error_code error;
  fs::path plain = climbs ? fs::weakly_canonical(path, error) : path.lexically_normal();
  if (error) plain = path;
  return plain.has_filename() ? plain : plain.parent_path();
}

}  // namespace

void Given::refuse(std::string_view expected) const {
  throw InputError("{} must be {}, not {:.200}", where, expected,
                   value.is_null() ? "a date" : dump_json(value));
}

void read_setting(const Given& given, bool& field) {
  if (!given.value.is_boolean()) given.refuse("true or false");
  field = given.value.get<bool>();
}

void read_setting(const Given& given, int64_t& field) {
  if (!integers_fit<int64_t>(given.value)) given.refuse("a whole number");
  field = given.value.get<int64_t>();
}

void read_setting(const Given& given, double& field) {
  if (!given.value.is_number() || !std::isfinite(given.value.get<double>()))
    given.refuse("a finite number");
  field = given.value.get<double>();
}

void read_setting(const Given& given, std::string& field) {
  if (!given.value.is_string()) given.refuse("a string");
  field = given.value.get<std::string>();
}

void read_setting(const Given& given, fs::path& field) {
  std::string text;
  read_setting(given, text);
  if (text.empty()) return field.clear();
  require_local_path(given.where, text, given.base);
  field = absolute_path(text, given.base);
}

void read_setting(const Given& given, Location& field) {
  read_setting(given, field.text);
  if (field.text.empty() || is_url(field.text)) return;
  const fs::path folder = absolute_path(field.text, given.base);
  const std::string& text = field.text;
  const bool hub_name = std::ranges::count(text, '/') == 1 && !text.ends_with('/');
  const bool remote = text.find(':') < text.find('/');
  std::error_code error;
  if (text.find_first_of("/.~") == 0 || fs::exists(folder, error) || !(hub_name || remote))
    field.text = folder.string();
}

Settings::Key& Settings::Key::at_least(double lowest) {
  return bound(*this, fmt::format("at least {}", lowest), [=](double x) { return x >= lowest; });
}

Settings::Key& Settings::Key::above(double limit) {
  return bound(*this, fmt::format("above {}", limit), [=](double x) { return x > limit; });
}

Settings::Key& Settings::Key::between(double lowest, double highest) {
  return bound(*this, fmt::format("from {} to {}", lowest, highest),
               [=](double x) { return x >= lowest && x <= highest; });
}

Settings::Key& Settings::Key::fraction() {
  return bound(*this, "at least 0 and below 1", [](double x) { return x >= 0 && x < 1; });
}

Settings::Key& Settings::Key::one_of(std::vector<std::string> names) {
  choices = std::move(names);
  check = [choices = choices](const Given& input) {
    if (!input.value.is_string() ||
        std::ranges::count(choices, input.value.get<std::string>()) == 0) {
      input.refuse(fmt::format("one of {}", fmt::join(choices, ", ")));
    }
  };
  return *this;
}

Settings::Key& Settings::add_key(Key key) {
  key.default_value = key.write();
  return keys_.emplace_back(std::move(key));
}

void Settings::declare(Effect effect, std::initializer_list<std::string_view> name_starts) {
  for (const std::string_view start : name_starts) {
    const auto matches = [start](const Key& key) { return key.name.starts_with(start); };
    if (std::ranges::none_of(keys_, matches))
      throw std::logic_error(fmt::format("no key starts with {}", start));
    for (Key& key : keys_ | std::views::filter(matches)) key.effect = effect;
  }
}

void Settings::explain(std::string_view name, std::string meaning) {
  Key* key = find(name);
  if (key == nullptr) throw std::logic_error(fmt::format("there is no key {} to explain", name));
  key->meaning = std::move(meaning);
}

Settings::Key* Settings::find(std::string_view name) {
  const auto found = std::ranges::find(keys_, name, &Key::name);
  return found == keys_.end() ? nullptr : &*found;
}

void Settings::set(const std::string& name, const Given& given) {
  if (Key* key = find(name)) {
    const Given named{key->form == Form::toml ? unquoted(given.value) : given.value,
                      fmt::format("{}: {}", given.where, name), given.base};
    if (key->check) key->check(named);
    key->read(named);
    key->given_at = given.where;
    key->is_from_command_line = given.is_from_command_line;
    return;
  }
  std::vector<std::string> names;
  std::vector<std::string> misplaced;
  std::vector<std::string> inside;
  std::vector<std::string> longer;
  for (const Key& key : keys_) {
    names.push_back(key.name);
    if (leaf(key.name) == leaf(name)) misplaced.push_back(key.name);
    if (key.name.starts_with(name + ".")) inside.push_back(key.name);
    if (key.name.starts_with(name + "_")) longer.push_back(key.name);
  }
  if (given.value.is_object() && (!inside.empty() || !given.value.empty())) {
    for (const auto& item : given.value.items())
      set(name + "." + item.key(), given.with(item.value()));
    return;
  }
  if (!inside.empty())
    throw InputError("{}: {} is a table; set {}", given.where, name, list_some(inside));
  const auto synonym = hints_.synonyms.find(std::string(leaf(name)));
  const Key* own = synonym == hints_.synonyms.end() ? nullptr : find(synonym->second);
  if (own != nullptr)
    throw InputError("{}: unknown key {}; here that is {}. {}", given.where, name, own->name,
                     own->meaning);
  if (misplaced.empty() && !longer.empty())
    throw InputError("{}: unknown key {}; did you mean {}?", given.where, name,
                     fmt::join(longer, " or "));
  const std::string guess = nearest(name, misplaced.empty() ? names : misplaced);
  if (misplaced.empty() && !is_typo_of(name, guess))
    throw InputError("{}: unknown key {}, or one that this command does not take; {}", given.where,
                     name,
                     hints_.where_keys_are_listed.empty() ? "the keys here are " + list_some(names)
                                                          : hints_.where_keys_are_listed);
  throw InputError("{}: unknown key {}; did you mean {}?", given.where, name, guess);
}

void Settings::read_file(const fs::path& path) {
  toml::table root;
  try {
    std::string text = read_text(path);
    if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
    root = toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw InputError("{}:{}: not valid TOML: {}", path.string(), error.source().begin.line,
                     error.description());
  }
  // Tables are walked here, where each key still has its line.
  const std::function<void(const toml::table&, const std::string&)> walk =
      [&](const toml::table& table, const std::string& prefix) {
        for (const auto& [key, node] : table) {
          const std::string name = prefix + std::string(key.str());
          if (node.is_table() && !node.as_table()->empty() && find(name) == nullptr) {
            walk(*node.as_table(), name + ".");
          } else {
            set(name,
                {from_toml(node), fmt::format("{}:{}", path.string(), node.source().begin.line),
                 path.parent_path()});
          }
        }
      };
  walk(root, "");
}

void Settings::read_override(std::string_view assignment) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string_view::npos)
    throw InputError("command line: expected table.key=value, not \"{}\"", assignment);
  const std::string name(assignment.substr(0, equals));
  const Key* key = find(name);
  const Form form = key == nullptr ? Form::toml : key->form;
  set(name, {.value = parse_argument(assignment.substr(equals + 1), form),
             .where = "command line",
             .is_from_command_line = true});
}

void Settings::read_defaults(const Given& values) {
  for (const auto& item : values.value.items()) {
    if (!given(item.key())) set(item.key(), values.with(item.value()));
  }
}

void Settings::read_table(const Given& table) {
  // A bare value is the table's first key: init = ["a.safetensors"].
  if (!table.value.is_object()) return set(keys_.front().name, table);
  for (const auto& item : table.value.items()) set(item.key(), table.with(item.value()));
}

bool Settings::given(std::string_view name) const {
  return std::ranges::any_of(keys_, [&](const Key& key) {
    return !key.given_at.empty() &&
           (key.name == name || key.name.starts_with(fmt::format("{}.", name)));
  });
}

Json Settings::to_json() const {
  return to_json_without({});
}

Json Settings::to_json_without(std::initializer_list<Effect> effects) const {
  Json values = Json::object();
  for (const Key& key : keys_) {
    if (std::ranges::count(effects, key.effect) > 0) continue;
    if (Json value = key.write(); !value.is_null()) values[key.name] = std::move(value);
  }
  return values;
}

void Settings::leave_open(std::string_view name) {
  for (Key& key : keys_) {
    if (key.name == name) key.is_open = true;
  }
}

void Settings::copy_origins(const Settings& other) {
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    const Key& theirs = other.keys_.at(i);
    keys_[i].given_at = theirs.given_at;
    keys_[i].is_from_command_line = theirs.is_from_command_line;
    keys_[i].is_open = theirs.is_open;
  }
}

std::string Settings::to_toml() const {
  std::vector<Key> settled = keys_;
  std::erase_if(settled, [](const Key& key) { return key.is_open; });
  return write_toml(settled, {});
}

std::string Settings::to_commented_toml(const std::map<std::string, std::string>& comments) const {
  std::vector<Key> chosen = keys_;
  std::erase_if(
      chosen, [&](const Key& key) { return key.given_at.empty() && !comments.contains(key.name); });
  for (const Key& key : chosen) {
    const Json value = key.write();
    const bool survives_as_text = Json::parse(dump_json(value)) == value;
    if (!survives_as_text)
      throw InputError("{} is not UTF-8, so no config can hold it; rename that file or folder",
                       key.name);
  }
  return write_toml(chosen, comments);
}

}  // namespace shardvox
