#include "engine/base/json.h"

#include <set>

#include "engine/base/text/printable.h"
#include "engine/base/text/text_decoder.h"

namespace shardvox {
namespace {

/// `where` as the start of a message. A caller that names the file and line itself leaves it empty.
std::string message_lead(std::string_view where, std::string_view separator = ": ") {
  return where.empty() ? "" : fmt::format("{}{}", where, separator);
}

/// Counts the members of all objects. It also bounds the depth: copying or printing a value
/// recurses, so a deep one would overflow the stack.
std::size_t scan(std::string_view text, std::string_view where) {
  std::size_t members = 0;
  constexpr int kMaxDepth = 64;
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') quoted = !quoted;
    if (quoted) {
      if (letter == '\\') ++at;
    } else if (letter == ':') {
      ++members;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > kMaxDepth) {
      throw InputError("{}JSON nested more than {} deep is not accepted", message_lead(where),
                       kMaxDepth);
    }
  }
  return members;
}

std::size_t count_members(const Json& value) {
  if (!value.is_structured()) return 0;
  std::size_t members = value.is_object() ? value.size() : 0;
  for (const Json& item : value) members += count_members(item);
  return members;
}

void refuse_repeated_key(std::string_view text, std::string_view where) {
  std::map<int, std::set<std::string>> seen;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (event == Json::parse_event_t::object_start) seen[depth + 1].clear();
    if (event == Json::parse_event_t::key && !seen[depth].insert(value.get<std::string>()).second)
      throw InputError("{}the key {:.80} is repeated; keep one", message_lead(where),
                       dump_json(value));
    return true;
  };
  std::ignore = Json::parse(text, watch);
}

}  // namespace

Json parse_json(std::string_view text, std::string_view where, Repeats repeats) {
  const std::size_t members = scan(text, where);
  try {
    Json value = Json::parse(text);
    if (repeats == Repeats::refused && count_members(value) != members)
      refuse_repeated_key(text, where);
    return value;
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    throw InputError("{}not valid JSON ({:.200})", message_lead(where),
                     reason.substr(reason.find("] ") + 2));
  }
}

std::string dump_json(const Json& value, int indent) {
  std::string text = value.dump(indent, ' ', false, Json::error_handler_t::replace);
  // The library leaves DEL and the controls from U+0080 on, whose first byte is the second of
  // these.
  return text.find_first_of("\x7F\xC2") == std::string::npos ? text : escape_controls(text);
}

JsonObject::JsonObject(Json value, std::string where)
    : value_(std::move(value)), where_(std::move(where)) {
  if (!value_.is_object())
    throw InputError("{}expected a JSON object, got {}", message_lead(where_), value_.type_name());
}

JsonObject JsonObject::read(const fs::path& path) {
  return {parse_json(read_text(path), path.string()), path.string()};
}

bool JsonObject::has(const std::string& key) const {
  const auto found = value_.find(key);
  return found != value_.end() && !found->is_null();
}

const Json& JsonObject::at(const std::string& key) const {
  if (!has(key)) throw InputError("{}\"{}\" is missing", message_lead(where_), key);
  return value_.at(key);
}

JsonObject JsonObject::object(const std::string& key) const {
  return {at(key), message_lead(where_, ", ") + key};
}

std::vector<JsonObject> JsonObject::objects(const std::string& key) const {
  std::vector<JsonObject> items;
  if (!has(key)) return items;
  if (!at(key).is_array()) refuse(key, "expected a list");
  for (const Json& item : at(key)) items.emplace_back(item, message_lead(where_, ", ") + key);
  return items;
}

int64_t JsonObject::size(const std::string& key) const {
  const Json& value = at(key);
  if (!value.is_number_integer() || value <= 0 || value > INT32_MAX)
    refuse(key, "expected a positive integer");
  return value.get<int64_t>();
}

void JsonObject::expect(const std::string& key, const Json& supported) const {
  if (has(key) && at(key) != supported)
    refuse(key, supported.is_null() ? "" : "expected " + supported.dump());
}

void JsonObject::refuse(const std::string& key, std::string_view advice) const {
  throw InputError("{}{} = {:.200} is not supported{}{}", message_lead(where_), key,
                   dump_json(at(key)), advice.empty() ? "" : "; ", advice);
}

}  // namespace shardvox
