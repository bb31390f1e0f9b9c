#pragma once

#include <optional>

#include "engine/base/files/archive.h"
#include "engine/base/files/pooled_file.h"
#include "engine/base/weights.h"
#include "formats/pytorch/pickle.h"

namespace shardvox::formats {

/// The zip archive that torch.save() writes: a pickle, and the tensors that it refers to. The first
/// read of a tensor checks its storage's CRC, and throws InputError if that is damaged.
class TorchArchive {
 public:
  explicit TorchArchive(const fs::path& path);

  const PickleValue& root() const { return pickle_.root(); }

  /// Empty if `value` is no tensor. `name` is for messages. The result outlives the archive.
  std::optional<Weight> tensor(const std::string& name, const PickleValue& value) const;
  /// An integer, or a tensor of one whole number. Empty for anything else.
  std::optional<int64_t> count(const PickleValue& value) const;
  /// The tensors of a dictionary, without the "module." that DDP puts before their names.
  Weights tensors(const PickleValue& dictionary) const;

  [[noreturn]] void refuse(std::string_view reason) const;

 private:
  class Member;
  using Members = std::map<std::string, std::shared_ptr<Member>>;

  Members list_members() const;
  std::shared_ptr<Member> member(const std::string& name) const;
  std::string read_index() const;
  Shape sizes(const PickleValue& tuple) const;

  std::shared_ptr<const PooledFile> file_;
  std::string name_;
  Members members_;
  Pickle pickle_;
};

bool is_tensor(const PickleValue& value);

/// A text that is equal for two names of one tensor. Empty if `value` is none.
std::string tensor_identity(const PickleValue& value);

std::string without_ddp_prefix(const std::string& name);

/// How a file stores each type of tensor.
inline constexpr std::array<std::pair<std::string_view, kernels::DType>, 3> kStorages{
    {{"torch.FloatStorage", kernels::DType::f32},
     {"torch.BFloat16Storage", kernels::DType::bf16},
     {"torch.HalfStorage", kernels::DType::f16}}};

/// How much a message quotes of a name from a file, which may be any length.
inline constexpr std::size_t kMaxQuotedBytes = 100;

Shape dense_strides(const Shape& shape);

}  // namespace shardvox::formats
