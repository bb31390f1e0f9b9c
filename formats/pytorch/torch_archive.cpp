#include "formats/pytorch/torch_archive.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/files/check_once.h"
#include "engine/base/files/zip_checksums.h"
#include "formats/pytorch/strided_view.h"

namespace shardvox::formats {
namespace {

using Kind = PickleValue::Kind;

constexpr int64_t kMaxPickleBytes = 100'000'000;
constexpr std::size_t kMaxDimensions = 8;
constexpr std::size_t kMaxNameBytes = 1024;
constexpr std::size_t kMaxTensorArguments = 16;
constexpr double kMaxElements = 0x1p50;

// The arguments of _rebuild_tensor, and the fields of its storage's persistent id.
enum Argument : std::uint8_t { kStorage, kOffset, kShape, kStrides, kArguments };
enum Field : std::uint8_t { kTag, kType, kMember, kFields };

/// The call of _rebuild_tensor that a value is or wraps, if there is one.
std::optional<PickleValue> tensor_call(const PickleValue& stored) {
  if (stored.kind != Kind::call) return std::nullopt;
  PickleValue value = stored;
  // A tensor with attributes is stored as a function, a class, and that function's arguments.
  if (stored.text == "torch._tensor._rebuild_from_type_v2" && stored.items.size() > 2 &&
      stored.items[2]->items.size() < kMaxTensorArguments) {
    value.text = stored.items[0]->text.substr(0, kMaxQuotedBytes);
    value.items = stored.items[2]->items;
  }
  if (value.text.starts_with("torch._utils._rebuild_parameter") && !value.items.empty()) {
    const PickleValue& data = *value.items.front();
    if (data.kind != Kind::call) return std::nullopt;
    value = data;
  }
  if (!value.text.starts_with("torch._utils._rebuild_tensor")) return std::nullopt;
  return value;
}

}  // namespace

bool is_tensor(const PickleValue& value) {
  return tensor_call(value).has_value();
}

std::string tensor_identity(const PickleValue& value) {
  const std::optional<PickleValue> call = tensor_call(value);
  if (!call || call->items.size() < kArguments || call->items[kStorage]->items.size() < kFields)
    return "";
  return fmt::format("{}+{}", call->items[kStorage]->items[kMember]->text,
                     call->items[kOffset]->integer);
}

std::string without_ddp_prefix(const std::string& name) {
  constexpr std::string_view kPrefix = "module.";
  return name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : name;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

class TorchArchive::Member {
 public:
  Member(std::shared_ptr<const PooledFile> file, ArchiveReader::Member entry, std::uint32_t crc)
      : file_(std::move(file)), entry_(std::move(entry)), crc_(crc) {}

  const ArchiveReader::Member& entry() const { return entry_; }

  /// Any thread may call.
  void require_intact() {
    // After torch.serialization.set_crc32_options(False), every CRC is 0.
    if (is_checked_ || crc_ == 0) return;
    const auto matches = [&] { return crc32_of(*file_, entry_.offset, entry_.size) == crc_; };
    if (!check_once(file_->path(), entry_.name, entry_.size, matches))
      throw InputError("{} is damaged: {:.100} does not match its CRC. Fetch or copy it again",
                       file_->path().string(), entry_.name);
    is_checked_ = true;
  }

 private:
  std::shared_ptr<const PooledFile> file_;
  ArchiveReader::Member entry_;
  std::uint32_t crc_;
  std::atomic<bool> is_checked_ = false;
};

TorchArchive::TorchArchive(const fs::path& path)
    : file_(std::make_shared<const PooledFile>(path)),
      name_(path),
      members_(list_members()),
      pickle_(read_index(), name_) {}

TorchArchive::Members TorchArchive::list_members() const {
  ArchiveReader zip(name_, ArchiveReader::Kind::zip);
  std::map<std::string, std::uint32_t> checksums = read_zip_checksums(*file_);
  Members members;
  while (const auto entry = zip.next()) {
    members[entry->name.substr(entry->name.find('/') + 1)] =
        std::make_shared<Member>(file_, *entry, checksums[entry->name]);
  }
  return members;
}

std::string TorchArchive::read_index() const {
  const std::shared_ptr<Member> index = member("data.pkl");
  if (index->entry().size > kMaxPickleBytes) refuse("its list of tensors is above 100 MB");
  index->require_intact();
  std::string bytes(index->entry().size, '\0');
  file_->read_at(index->entry().offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::shared_ptr<TorchArchive::Member> TorchArchive::member(const std::string& name) const {
  const auto found = members_.find(name);
  if (found == members_.end()) refuse(fmt::format("it has no {:.100}", name));
  const ArchiveReader::Member& own = found->second->entry();
  if (!own.plain || own.offset < 0 || own.size < 0 || own.size > file_->size() - own.offset)
    refuse(name + " is compressed or cut");
  return found->second;
}

Shape TorchArchive::sizes(const PickleValue& tuple) const {
  if (tuple.items.size() > kMaxDimensions) refuse("a tensor has too many dimensions");
  Shape values;
  for (const PickleValue* item : tuple.items) {
    if (item->kind != Kind::integer || item->integer < 0) refuse("a tensor's size is wrong");
    values.push_back(item->integer);
  }
  return values;
}

std::optional<Weight> TorchArchive::tensor(const std::string& name,
                                           const PickleValue& value) const {
  const std::optional<PickleValue> found = tensor_call(value);
  if (!found) return std::nullopt;
  const PickleValue& call = *found;
  if (call.items.size() < kArguments || call.items[kStorage]->kind != Kind::reference ||
      call.items[kStorage]->items.size() < kFields)
    refuse(name + " has no storage");
  const std::vector<const PickleValue*>& storage_id = call.items[kStorage]->items;
  const Shape shape = sizes(*call.items[kShape]);
  const Shape strides = sizes(*call.items[kStrides]);
  const int64_t first = call.items[kOffset]->integer;
  // In floating point, which cannot overflow.
  double count = 1;
  double reach = 1;
  for (std::size_t i = 0; i < std::min(shape.size(), strides.size()); ++i) {
    count *= static_cast<double>(std::max<int64_t>(1, shape[i]));
    reach += static_cast<double>(shape[i] - 1) * static_cast<double>(strides[i]);
  }
  if (shape.size() != strides.size() || first < 0 || count > kMaxElements)
    refuse(name + " has a wrong size");
  if (element_count(shape) == 0) return constant_weight(shape, 0);
  const std::string stored_as = storage_id[kType]->text.substr(0, kMaxQuotedBytes);
  const auto* storage =
      std::ranges::find(kStorages, stored_as, [](const auto& entry) { return entry.first; });
  if (storage == kStorages.end()) {
    return Weight{shape, name_, [file = name_, name, stored_as](int64_t, std::span<float>) {
                    throw InputError("{}: {} is a {}; weights must be float32, bfloat16 or float16",
                                     file, name, stored_as);
                  }};
  }
  const std::shared_ptr<Member> data =
      member("data/" + storage_id[kMember]->text.substr(0, kMaxQuotedBytes));
  const int64_t element = size_of(storage->second);
  if ((static_cast<double>(first) + reach) * static_cast<double>(element) >
      static_cast<double>(data->entry().size))
    refuse(name + " is larger than its storage");
  const int64_t offset = data->entry().offset + first * element;
  const bool is_dense = strides == dense_strides(shape);
  Weight stored = file_weight(file_, offset, is_dense ? shape : Shape{static_cast<int64_t>(reach)},
                              storage->second);
  stored.read = [data, read = stored.read](int64_t start, std::span<float> to) {
    data->require_intact();
    read(start, to);
  };
  return is_dense ? stored : strided_view(stored, shape, strides);
}

std::optional<int64_t> TorchArchive::count(const PickleValue& value) const {
  if (value.kind == Kind::integer) return value.integer;
  const std::optional<Weight> scalar = tensor("a count", value);
  if (!scalar || element_count(scalar->shape) != 1) return std::nullopt;
  const std::string& stored_as = tensor_call(value).value().items[kStorage]->items[kType]->text;
  if (stored_as != "torch.FloatStorage") return std::nullopt;
  return std::llround(scalar->load().front());
}

Weights TorchArchive::tensors(const PickleValue& dictionary) const {
  Weights weights;
  for (const auto& [key, value] : dictionary.entries()) {
    if (!is_tensor(*value)) continue;
    if (key->text.size() > kMaxNameBytes) refuse("a tensor's name is too long");
    weights[without_ddp_prefix(key->text)] = *tensor(key->text, *value);
  }
  return weights;
}

void TorchArchive::refuse(std::string_view reason) const {
  throw InputError("cannot read weights from {}: {}", name_, reason);
}

}  // namespace shardvox::formats
