#pragma once

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/files/file.h"

namespace shardvox {

using Json = nlohmann::json;

/// What becomes of a key that an object has twice.
enum class Repeats : std::uint8_t { last_wins, refused };

/// Throws InputError starting with `where` unless `text` is JSON of bounded depth.
Json parse_json(std::string_view text, std::string_view where,
                Repeats repeats = Repeats::last_wins);

/// Never throws on broken UTF-8, which a model's output may hold.
std::string dump_json(const Json& value, int indent = -1);

/// Whether each integer of a T, or of its lists, pairs and maps, can hold what `value` has in its
/// place. Json::get would wrap or round it without a word.
template <class T>
bool integers_fit(const Json& value) {
  if constexpr (std::integral<T> && !std::same_as<T, bool>) {
    if (value.is_number_unsigned()) return std::in_range<T>(value.get<uint64_t>());
    if (!value.is_number()) return false;
    if (value.is_number_float()) {  // people write large counts as 5e8
      const auto number = value.get<double>();
      if (std::trunc(number) != number || std::abs(number) > 0x1p53) return false;
    }
    return std::in_range<T>(value.get<int64_t>());
  } else if constexpr (requires { typename T::second_type; }) {
    return value.is_array() && value.size() == 2 &&
           integers_fit<typename T::first_type>(value[0]) &&
           integers_fit<typename T::second_type>(value[1]);
  } else if constexpr (requires { typename T::mapped_type; }) {
    return std::all_of(value.begin(), value.end(), integers_fit<typename T::mapped_type>);
  } else if constexpr (requires {
                         requires std::same_as<T, std::vector<typename T::value_type>>;
                       }) {
    return std::all_of(value.begin(), value.end(), integers_fit<typename T::value_type>);
  } else {
    return true;
  }
}

/// A JSON object whose errors name its file and the key. A null counts as absent.
class JsonObject {
 public:
  JsonObject(Json value, std::string where);
  static JsonObject read(const fs::path& path);

  const Json& json() const { return value_; }
  const std::string& where() const { return where_; }
  bool has(const std::string& key) const;
  JsonObject object(const std::string& key) const;
  /// The objects in a list; none if the key is absent.
  std::vector<JsonObject> objects(const std::string& key) const;

  template <class T>
  T get(const std::string& key) const {
    if (!integers_fit<T>(at(key))) refuse(key, "expected whole numbers in range");
    try {
      return at(key).get<T>();
    } catch (const Json::exception&) {
      refuse(key);
    }
  }

  template <class T>
  T get(const std::string& key, T fallback) const {
    return has(key) ? get<T>(key) : std::move(fallback);
  }

  const Json& at(const std::string& key) const;
  /// The key's value, which must be a positive integer.
  int64_t size(const std::string& key) const;
  /// Refuses the key by name unless it is absent or has the one value that is supported.
  void expect(const std::string& key, const Json& supported) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view advice = {}) const;

 private:
  Json value_;
  std::string where_;
};

}  // namespace shardvox
