// What the program asks of libshardvox-arrow.so. That module alone links Arrow, whose libraries are
// large, so it is loaded only when such a file is read.
#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace shardvox::data {

/// A Parquet file's row group, or an Arrow file's record batch. Any thread may use it.
class RowGroup {
 public:
  virtual ~RowGroup() = default;

  virtual std::int64_t rows() const = 0;
  virtual std::int64_t bytes() const = 0;
  /// An object of the columns. Bytes are an empty binary, and a list of numbers is an empty list.
  virtual nlohmann::json row(std::int64_t index) const = 0;
  /// The bytes in a column, which is named with dots where it is nested. Empty if there are none.
  virtual std::string_view cell(std::int64_t index, const std::string& column) const = 0;
};

/// The reader of Parquet and Arrow files. Its methods throw std::runtime_error with the cause.
class ArrowPlugin {
 public:
  enum class Format : std::uint8_t { parquet, arrow_file, arrow_stream };

  virtual ~ArrowPlugin() = default;

  /// The rows in each row group.
  virtual std::vector<std::int64_t> sizes(const std::string& path, Format format) const = 0;
  /// Reads one row group. Given a `column`, it may leave out the others.
  virtual std::unique_ptr<const RowGroup> read(const std::string& path, Format format,
                                               std::int64_t group,
                                               const std::string& column) const = 0;
};

}  // namespace shardvox::data

extern "C" const shardvox::data::ArrowPlugin* shardvox_arrow_plugin();
