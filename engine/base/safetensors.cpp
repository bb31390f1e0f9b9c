#include "engine/base/safetensors.h"

#include <fcntl.h>

#include <array>
#include <bit>
#include <memory>
#include <optional>

#include <algorithm>
#include "engine/base/files/pooled_file.h"
#include "engine/base/files/shared_reads.h"
#include "engine/base/hash.h"
#include "engine/base/heartbeat.h"
#include "engine/base/json.h"

namespace shardvox {
namespace {

static_assert(std::endian::native == std::endian::little);

using NamedType = std::pair<std::string_view, kernels::DType>;
constexpr std::array kTypes{NamedType{"F32", kernels::DType::f32},
                            NamedType{"BF16", kernels::DType::bf16},
                            NamedType{"F16", kernels::DType::f16}};

std::optional<kernels::DType> float_type(const std::string& name) {
  const auto* found = std::ranges::find(kTypes, name, &NamedType::first);
  return found == kTypes.end() ? std::nullopt : std::optional(found->second);
}

bool fills(const Shape& shape, int64_t element_bytes, int64_t bytes) {
  int64_t product = element_bytes;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(product, size, &product)) return false;
  }
  return product == bytes;
}

Weight describe(const JsonObject& entry, const std::shared_ptr<const PooledFile>& file,
                int64_t data_start) {
  Weight weight{entry.get<Shape>("shape"), file->path().string()};
  const auto [begin, end] = entry.get<std::pair<int64_t, int64_t>>("data_offsets");
  if (begin < 0 || end < begin) entry.refuse("data_offsets", "the file is damaged");
  if (end > file->size() - data_start) {
    throw InputError(
        "{} is truncated: it ends at byte {}, before its tensors do. Fetch or copy it again",
        weight.origin, file->size());
  }
  const auto type = float_type(entry.get<std::string>("dtype"));
  if (!type) {
    weight.read = [entry](int64_t, std::span<float>) {
      entry.refuse("dtype", "weights must be F32, BF16 or F16");
    };
    return weight;
  }
  if (!fills(weight.shape, size_of(*type), end - begin))
    entry.refuse("shape", "it does not match the tensor's bytes");
  return file_weight(file, data_start + begin, weight.shape, *type);
}

std::string read_header(const PooledFile& file) {
  const std::string path = file.path();
  std::uint64_t length = 0;
  file.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length <= kMaxHeaderBytes && std::cmp_greater(length, file.size()))
    throw InputError("{} is truncated; fetch or copy it again", path);
  if (length > kMaxHeaderBytes)
    throw InputError(
        "{} is not a safetensors file. If it came from a git clone, run `git lfs pull`", path);
  std::string text(length, '\0');
  file.read_at(sizeof length, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace

Weights read_safetensors(const fs::path& path) {
  const auto file = std::make_shared<const PooledFile>(path);
  const std::string text =
      SharedReads::of_file(path, "the header", [&] { return read_header(*file); });
  const std::uint64_t length = text.size();
  const JsonObject header(parse_json(text, path.string()), path.string());

  Weights tensors;
  for (const auto& entry : header.json().items()) {
    if (entry.key() == "__metadata__") continue;
    tensors[entry.key()] =
        describe(header.object(entry.key()), file, static_cast<int64_t>(sizeof length + length));
  }
  return tensors;
}

std::uint64_t write_safetensors(const fs::path& path, const Weights& tensors) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const int64_t end = offset + element_count(tensor.shape) * size_of(tensor.type);
    header[name] = {{"dtype", std::ranges::find(kTypes, tensor.type, &NamedType::second)->first},
                    {"shape", tensor.shape},
                    {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // so that readers may map the data
  const std::uint64_t length = text.size();

  File file(path, File::Mode::create);
  Hasher hasher;
  int64_t written = 0;
  int64_t started = 0;
  const auto put = [&](std::span<const std::byte> bytes) {
    file.write(bytes);
    hasher.add(bytes);
    written += std::ssize(bytes);
    // The disk starts now, so that little is left for sync(), which also reports any error.
    if (written - started >= (8 << 20)) {
      sync_file_range(file.descriptor(), started, written - started, SYNC_FILE_RANGE_WRITE);
      started = written;
    }
    heartbeat();
  };
  put(std::as_bytes(std::span(&length, 1)));
  put(std::as_bytes(std::span(text)));
  for (const auto& [name, tensor] : tensors) tensor.stream_bytes(put);
  file.sync();
  return hasher.digest();
}

}  // namespace shardvox
