#include "data/arrow/arrow_file.h"

#include <dlfcn.h>

#include <algorithm>
#include <mutex>
#include <optional>

#include "engine/base/error.h"

namespace shardvox::data {
namespace {

using Format = ArrowPlugin::Format;

constexpr std::string_view kParquetMagic = "PAR1";

std::optional<Format> format_of(const fs::path& path) {
  constexpr int64_t kHeadBytes = 32;
  const File file(path, File::Mode::read);
  std::string head(std::min(kHeadBytes, file.size()), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(head)));
  refuse_lfs_pointer(path, head);
  // A list may well start with a key such as PAR1_001.
  const bool is_text = std::ranges::all_of(head, [](unsigned char byte) { return byte >= '\t'; });
  if (is_text) return std::nullopt;
  if (head.starts_with(kParquetMagic)) return Format::parquet;
  if (head.starts_with("ARROW1")) return Format::arrow_file;
  if (head.starts_with("\xFF\xFF\xFF\xFF")) return Format::arrow_stream;
  return std::nullopt;
}

/// Parquet ends as it starts.
void require_footer(const fs::path& path) {
  const File file(path, File::Mode::read);
  std::string tail(kParquetMagic.size(), '\0');
  file.read_at(file.size() - std::ssize(tail), std::as_writable_bytes(std::span(tail)));
  if (tail != kParquetMagic)
    throw InputError("{} is truncated; fetch or copy it again", path.string());
}

const ArrowPlugin& load_plugin() {
  void* module = dlopen("libshardvox-arrow.so", RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr)
    throw std::runtime_error(
        fmt::format("this build of Shardvox has no Arrow ({}). Build it where pyarrow is installed",
                    dlerror()));
  return *reinterpret_cast<decltype(&shardvox_arrow_plugin)>(
      dlsym(module, "shardvox_arrow_plugin"))();
}

template <class Call>
auto with_plugin(const fs::path& path, Call call) {
  const std::optional<Format> format = format_of(path);
  if (!format) throw InputError("{} is neither a Parquet nor an Arrow file", path.string());
  try {
    static const ArrowPlugin& plugin = load_plugin();
    return call(plugin, *format);
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw InputError("cannot read {}: {}", path.string(), error.what());
  }
}

}  // namespace

bool is_arrow_or_parquet(const fs::path& path) {
  return format_of(path).has_value();
}

bool is_parquet(const fs::path& path) {
  return format_of(path) == Format::parquet;
}

std::vector<int64_t> row_group_sizes(const fs::path& path) {
  if (is_parquet(path)) require_footer(path);
  return with_plugin(
      path, [&](const ArrowPlugin& plugin, Format format) { return plugin.sizes(path, format); });
}

std::unique_ptr<const RowGroup> read_row_group(const fs::path& path, int64_t group,
                                               const std::string& column) {
  static std::mutex decoding;
  const std::scoped_lock lock(decoding);
  return with_plugin(path, [&](const ArrowPlugin& plugin, Format format) {
    return plugin.read(path, format, group, column);
  });
}

}  // namespace shardvox::data
