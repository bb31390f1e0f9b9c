#pragma once

#include "engine/base/files/archive.h"
#include "engine/base/text/text_decoder.h"

namespace shardvox {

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
  /// The next line, blank or not.
  std::optional<Record> any_line();
  /// The next object of a JSON array.
  std::optional<Record> object();

  /// Throws InputError if a record of this file has grown beyond kMaxRecordBytes.
  void check_size(const Record& record) const;

 private:
  /// Takes characters up to and including the first for which `ends` holds.
  template <class Ends>
  std::optional<Record> take(Ends ends);
  /// Returns false at the end of the file.
  bool refill();
  void append_with_plain_line_ends(std::string_view text);

  std::string name_;
  ArchiveReader reader_;
  TextDecoder decoder_;
  std::string buffer_;
  std::size_t at_ = 0;  ///< in the buffer
  int64_t line_ = 1;
  bool after_return_ = false;
};

}  // namespace shardvox
