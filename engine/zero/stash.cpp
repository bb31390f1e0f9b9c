#include "engine/zero/stash.h"

#include <fcntl.h>
#include <unistd.h>

#include <mutex>
#include <random>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/device/device.h"
#include "kernels/pack.h"

namespace shardvox::zero {
namespace {

std::span<std::byte> bytes_of(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

at::Tensor as_tensor(std::span<const float> values) {
  return at::from_blob(const_cast<float*>(values.data()), {4 * std::ssize(values)}, at::kByte);
}

at::Tensor host_bytes(int64_t count, bool pinned = false) {
  return at::empty({count}, at::dtype(at::kByte).pinned_memory(pinned));
}

void transfer(const at::Tensor& to, const at::Tensor& from) {
  if (to.is_cpu() &&
      from.is_cpu()) {  // LibTorch's copy would start a team of threads beside compute's
    std::ranges::copy(bytes_of(from), bytes_of(to).begin());
  } else {
    to.copy_(from);
  }
}

}  // namespace

ScratchFile::ScratchFile(const fs::path& folder) {
  const fs::path path =
      folder / fmt::format("shardvox-offload-{}-{:08x}", getpid(), std::random_device()());
  try {
    fs::create_directories(folder);
    file_ = std::make_unique<File>(path, File::Mode::update);
    fs::remove(path);
  } catch (const std::system_error& error) {
    throw InputError("cannot write in zero.offload_dir ({}): {}", folder.string(),
                     error.code().message());
  }
}

void ScratchFile::fail(std::string_view cause) const {
  throw std::runtime_error(
      fmt::format("the offload disk ({}) failed: {}. The checkpoints are intact: free some space "
                  "or change zero.offload_dir, and run the same command again",
                  file_->path().parent_path().string(), cause));
}

int64_t ScratchFile::reserve(int64_t bytes) {
  if (const int error = posix_fallocate(file_->descriptor(), size_, bytes))
    fail(std::generic_category().message(error));
  const int64_t start = size_;
  size_ += bytes;
  return start;
}

void ScratchFile::read(int64_t offset, std::span<std::byte> to) const {
  try {
    file_->read_at(offset, to);
  } catch (const InputError& error) {
    fail(error.what());
  }
}

void ScratchFile::write(int64_t offset, std::span<const std::byte> from) const {
  try {
    file_->write_at(offset, from);
  } catch (const std::system_error& error) {
    fail(error.code().message());
  }
}

/// Of each range as it was first read, by its start and its length.
struct Stash::SourceChecksums {
  std::mutex mutex;
  std::map<std::pair<int64_t, int64_t>, std::uint64_t> by_range;
};

Stash::Stash(Format format, const Block& block, Range range)
    : format_(format),
      count_(range.count),
      block_(&block),
      checksums_(std::make_shared<SourceChecksums>()),
      start_(range.begin) {}

void Stash::check_unchanged(std::span<const std::byte> bytes) const {
  const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  for (const ParameterSlice& piece : block_->pieces({start_, count_})) {
    const std::uint64_t sum =
        hash(all.substr(format_.bytes(piece.offset), format_.bytes(piece.count)));
    const std::pair range{start_ + piece.offset, piece.count};
    const std::scoped_lock lock(checksums_->mutex);
    const auto first = checksums_->by_range.emplace(range, sum).first;
    if (first->second != sum)
      throw InputError(
          "{} changed while its weights were in use. The checkpoints are intact: restore it, and "
          "run "
          "the same command again",
          piece.parameter->source.origin);
  }
}

Stash Stash::part(Range range) const {
  Stash some = *this;
  some.count_ = range.count;
  if (memory_.defined()) some.memory_ = memory_.narrow(0, format_.bytes(range.begin), some.bytes());
  some.start_ += block_ != nullptr ? range.begin : format_.bytes(range.begin);
  return some;
}

void Stash::read_sources(void* to) const {
  const auto source = [](const nn::Parameter& parameter) -> const Weight& {
    return parameter.source;
  };
  if (format_.type == at::kFloat)
    return block_->read(start_, {static_cast<float*>(to), static_cast<std::size_t>(count_)},
                        source);
  const kernels::Output narrow{to, device::kernel_type(format_.type)};
  std::vector<float> wide(65536);
  for (int64_t at = 0; at < count_; at += std::ssize(wide)) {
    const auto some = std::span(wide).first(std::min(std::ssize(wide), count_ - at));
    block_->read(start_ + at, some, source);
    kernels::run(kernels::Pack{{some.data()}, narrow + at, std::ssize(some)});
  }
}

void Stash::read(const at::Tensor& to) const {
  if (memory_.defined()) return transfer(to, memory_);
  const at::Tensor host = to.is_cpu() ? to : host_bytes(bytes(), /*pinned=*/true);
  if (file_ != nullptr) {
    file_->read(start_, bytes_of(host));
  } else {
    read_sources(host.data_ptr());
    check_unchanged(bytes_of(host).first(bytes()));
  }
  if (!to.is_cpu()) transfer(to, host);
}

void Stash::write(const at::Tensor& from) const {
  if (memory_.defined()) return transfer(memory_, from);
  const at::Tensor host = from.is_cpu() ? from : host_bytes(bytes(), /*pinned=*/true).copy_(from);
  file_->write(start_, bytes_of(host));
}

void Stash::decode(int64_t begin, std::span<float> to) const {
  if (!format_.is_quantised()) {
    TORCH_CHECK(format_.type == at::kFloat, "16-bit state is only ever a copy");
    return part({begin, std::ssize(to)}).read(as_tensor(to));
  }
  const int64_t skipped = begin % kAlignment;
  const int64_t groups = (skipped + std::ssize(to) + kAlignment - 1) / kAlignment;
  const Stash whole = part({begin - skipped, groups * kAlignment});
  const at::Tensor codes = host_bytes(whole.bytes());
  whole.read(codes);
  std::vector<float> values(whole.count());
  kernels::run(kernels::Dequantise{
      codes.data_ptr<std::uint8_t>(), {values.data()}, groups, format_.quantisation});
  std::copy_n(values.begin() + skipped, to.size(), to.begin());
}

void Stash::encode(int64_t begin, std::span<const float> from) const {
  const Stash some = part({begin, std::ssize(from)});
  if (!format_.is_quantised() && format_.type == at::kFloat) return some.write(as_tensor(from));
  const at::Tensor stored = host_bytes(some.bytes());
  if (format_.is_quantised()) {
    kernels::run(kernels::Quantise{from.data(), stored.data_ptr<std::uint8_t>(),
                                   some.count() / kAlignment, format_.quantisation});
  } else {
    kernels::run(kernels::Pack{
        {from.data()}, {stored.data_ptr(), device::kernel_type(format_.type)}, some.count()});
  }
  some.write(stored);
}

}  // namespace shardvox::zero
