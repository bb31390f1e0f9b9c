// Python's pickle format, read as data. Nothing that a file names is ever called.
#pragma once

#include <deque>
#include <string>
#include <vector>

namespace shardvox::formats {

struct PickleValue {
  enum class Kind : std::uint8_t {
    other,
    integer,
    text,
    sequence,
    dictionary,  ///< `items` are keys and values in turn
    name,        ///< of a class or function, in `text`
    call,        ///< of the name in `text`, with the arguments in `items`
    reference,   ///< to something outside the pickle, described by `items`
  };

  Kind kind = Kind::other;
  std::int64_t integer = 0;
  std::string text;
  std::vector<const PickleValue*> items;

  /// A dictionary's value, or null.
  const PickleValue* find(std::string_view key) const;
  /// A dictionary's keys and values; none for anything else.
  std::vector<std::pair<const PickleValue*, const PickleValue*>> entries() const;
};

class Pickle {
 public:
  /// Throws InputError starting with `where` if the bytes are damaged, or name anything but the
  /// types that checkpoints are made of.
  Pickle(std::string_view bytes, const std::string& where);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;
  ~Pickle() = default;

  const PickleValue& root() const { return *root_; }

 private:
  std::deque<PickleValue> values_;  ///< they may refer to each other in cycles
  const PickleValue* root_;
};

}  // namespace shardvox::formats
