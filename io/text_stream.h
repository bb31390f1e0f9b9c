#pragma once

#include "io/archive.h"

namespace shardvox::io {

/// The most bytes in a line, a table's row or a JSON record.
inline constexpr std::size_t kMaxRecordBytes = 1 << 20;

/// A text file of any size, compressed or not. UTF-16 becomes UTF-8, a byte-order mark is dropped,
/// and every kind of line end becomes "\n".
class TextStream {
 public:
  struct Record {
    std::string text;
    int64_t line;  ///< where it starts, from 1
  };

  explicit TextStream(const fs::path& path);

  const std::string& name() const { return name_; }
  /// Some of what comes next.
  std::string_view peek();

  /// The next line that is not blank.
  std::optional<Record> line();
  /// Likewise, but a line end inside a quoted cell does not end it.
  std::optional<Record> row(char delimiter);
  /// The next object of a JSON array.
  std::optional<Record> object();

 private:
  /// Takes characters up to and including the first for which `ends` holds.
  template <class Ends>
  std::optional<Record> take(Ends ends);
  bool refill();
  void convert(std::string& bytes);

  std::string name_;
  ArchiveReader reader_;
  std::shared_ptr<void> utf16_;
  std::string pending_;  ///< half a UTF-16 character
  std::string buffer_;
  std::size_t at_ = 0;
  int64_t line_ = 1;
  bool started_ = false;
  bool after_return_ = false;
};

}  // namespace shardvox::io
