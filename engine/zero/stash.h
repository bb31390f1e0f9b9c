// Flat state, wherever it stays and however it is quantised.
#pragma once

#include "engine/base/files/file.h"
#include "engine/zero/layout.h"

namespace shardvox::zero {

struct Format {
  at::ScalarType type = at::kFloat;  ///< unless it is quantised
  kernels::Quantisation quantisation = kernels::Quantisation::none;

  bool is_quantised() const { return quantisation != kernels::Quantisation::none; }
  /// The size of some elements. If they are quantised, `elements` is a multiple of kAlignment.
  int64_t bytes(int64_t elements) const {
    return is_quantised() ? elements / kernels::kGroup * group_bytes(quantisation)
                          : elements * static_cast<int64_t>(at::elementSize(type));
  }
};

/// A file with no name, so that it goes with the process however that ends.
class ScratchFile {
 public:
  explicit ScratchFile(const fs::path& folder);

  /// Returns the offset of that many zeros. They are taken now, so a full disk shows at the start.
  int64_t reserve(int64_t bytes);
  void read(int64_t offset, std::span<std::byte> to) const;
  void write(int64_t offset, std::span<const std::byte> from) const;

 private:
  [[noreturn]] void fail(std::string_view cause) const;

  std::unique_ptr<File> file_;
  int64_t size_ = 0;
};

/// A handle on some elements. Transfers block, and any thread may make them.
class Stash {
 public:
  Stash() = default;
  /// `memory` is bytes, on any device.
  Stash(Format format, int64_t count, at::Tensor memory)
      : format_(format), count_(count), memory_(std::move(memory)) {}
  Stash(Format format, int64_t count, ScratchFile& file)
      : format_(format), count_(count), file_(&file), start_(file.reserve(bytes())) {}
  /// Read-only: the parameters' own sources. Reading throws if they have changed since last time.
  Stash(Format format, const Block& block, Range range);

  Format format() const { return format_; }
  int64_t count() const { return count_; }
  int64_t bytes() const { return format_.bytes(count_); }
  /// The stash's bytes; undefined if it is in files.
  const at::Tensor& memory() const { return memory_; }
  bool is_on(at::Device device) const { return memory_.defined() && memory_.device() == device; }
  Stash part(Range range) const;

  /// The stored bytes, to or from a tensor on any device.
  void read(const at::Tensor& to) const;
  void write(const at::Tensor& from) const;

  /// Reading and writing as fp32 values. A quantised stash is written in whole groups.
  void decode(int64_t begin, std::span<float> to) const;
  void encode(int64_t begin, std::span<const float> from) const;

 private:
  struct SourceChecksums;

  void read_sources(void* to) const;
  void check_unchanged(std::span<const std::byte> bytes) const;

  Format format_;
  int64_t count_ = 0;
  at::Tensor memory_;
  const ScratchFile* file_ = nullptr;
  const Block* block_ = nullptr;
  std::shared_ptr<SourceChecksums> checksums_;
  int64_t start_ = 0;  ///< a byte of the file, or an element of the block
};

}  // namespace shardvox::zero
