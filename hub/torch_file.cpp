#include "hub/torch_file.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/base/safetensors.h"
#include "hub/pickle.h"
#include "hub/pickle_opcodes.h"
#include "io/archive.h"

namespace shardvox::hub {
namespace {

using kernels::DType;
using Kind = PickleValue::Kind;
using Storage = std::pair<std::string_view, DType>;

constexpr std::array kStorages{Storage{"torch.FloatStorage", DType::f32},
                               Storage{"torch.BFloat16Storage", DType::bf16},
                               Storage{"torch.HalfStorage", DType::f16}};
constexpr int64_t kMaxPickleBytes = 100'000'000;
constexpr std::size_t kMaxDimensions = 8;
constexpr std::size_t kMaxNameBytes = 1024;
constexpr std::size_t kMaxTensorArguments = 16;
constexpr std::size_t kMaxQuotedBytes = 100;  // of a name from the file, which may be any length
constexpr double kMaxElements = 0x1p50;
constexpr std::string_view kZipMagic = "PK\x03\x04";

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

/// A tensor that was saved as a view, such as a transpose, of the flat `storage`.
Weight gathered(const Weight& storage, const Shape& shape, const Shape& strides) {
  const auto read = [storage, shape, strides](int64_t first, std::span<float> to) {
    const std::vector<float> values = storage.load();
    for (int64_t i = 0; i < std::ssize(to); ++i) {
      int64_t place = 0;
      int64_t rest = first + i;
      for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
        place += rest % shape[axis] * strides[axis];
        rest /= shape[axis];
      }
      to[i] = values[place];
    }
  };
  return {shape, storage.origin, read, storage.type};
}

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

std::string without_ddp_prefix(const std::string& key) {
  constexpr std::string_view kPrefix = "module.";
  return key.starts_with(kPrefix) ? key.substr(kPrefix.size()) : key;
}

bool is_state_dict(const PickleValue& value) {
  if (value.kind != Kind::dictionary || value.items.size() < 2) return false;
  const PickleValue& first_value = *value.items[1];
  return tensor_call(first_value).has_value();
}

class Reader {
 public:
  explicit Reader(std::shared_ptr<const File> file) : file_(std::move(file)), name_(file_->path()) {
    io::ArchiveReader zip(name_, io::ArchiveReader::Kind::zip);
    while (const auto member = zip.next())
      members_[member->name.substr(member->name.find('/') + 1)] = *member;
  }

  Weights read() const {
    const io::ArchiveReader::Member& index = member("data.pkl");
    if (index.size > kMaxPickleBytes) refuse("its list of tensors is above 100 MB");
    std::string bytes(index.size, '\0');
    file_->read_at(index.offset, std::as_writable_bytes(std::span(bytes)));
    const Pickle pickle(bytes, name_);
    const PickleValue* state = &pickle.root();
    const bool from_deepspeed = state->find("param_shapes") != nullptr;
    if (state->find("optimizer_state_dict") != nullptr && state->find("ds_config") != nullptr)
      refuse_shard();
    for (const char* wrapper : {"state_dict", "model_state_dict", "model", "module"}) {
      const PickleValue* inner = state->find(wrapper);
      if (inner == nullptr || inner->kind != Kind::dictionary) continue;
      log_unread(*state, [&](const PickleValue& value) {
        return &value != inner && (is_state_dict(value) || tensor_call(value));
      });
      state = inner;
    }
    log_unread(*state, is_state_dict);
    Weights weights;
    for (std::size_t i = 0; state->kind == Kind::dictionary && i + 1 < state->items.size();
         i += 2) {
      const std::string& key = state->items[i]->text;
      const std::optional<PickleValue> call = tensor_call(*state->items[i + 1]);
      if (!call) continue;
      if (key.size() > kMaxNameBytes) refuse("a tensor's name is too long");
      const Weight weight = tensor(key, *call);
      if (from_deepspeed && weight.shape == Shape{0}) refuse_shard();
      weights[without_ddp_prefix(key)] = weight;
    }
    if (weights.empty() && from_deepspeed) refuse_shard();
    if (weights.empty()) refuse("it holds no state dict");
    return weights;
  }

 private:
  /// Such as a moving average of the weights, kept beside them.
  void log_unread(const PickleValue& dictionary,
                  const std::function<bool(const PickleValue&)>& is_unread) const {
    std::vector<std::string> keys;
    for (std::size_t i = 0; i + 1 < dictionary.items.size(); i += 2) {
      if (is_unread(*dictionary.items[i + 1]))
        keys.push_back(dictionary.items[i]->text.substr(0, kMaxQuotedBytes));
    }
    if (!keys.empty()) log::info("{}: the tensors under {} are not read", name_, list_some(keys));
  }

  const io::ArchiveReader::Member& member(const std::string& name) const {
    const auto found = members_.find(name);
    if (found == members_.end()) refuse(fmt::format("it has no {:.100}", name));
    const io::ArchiveReader::Member& own = found->second;
    if (!own.plain || own.offset < 0 || own.size < 0 || own.size > file_->size() - own.offset)
      refuse(name + " is compressed or cut");
    return own;
  }

  Shape sizes(const PickleValue& tuple) const {
    if (tuple.items.size() > kMaxDimensions) refuse("a tensor has too many dimensions");
    Shape values;
    for (const PickleValue* item : tuple.items) {
      if (item->kind != Kind::integer || item->integer < 0) refuse("a tensor's size is wrong");
      values.push_back(item->integer);
    }
    return values;
  }

  Weight tensor(const std::string& key, const PickleValue& call) const {
    // The arguments of _rebuild_tensor, and the fields of its storage's persistent id.
    enum Argument : std::uint8_t { kStorage, kOffset, kShape, kStrides, kArguments };
    enum Field : std::uint8_t { kTag, kType, kMember, kFields };
    if (call.items.size() < kArguments || call.items[kStorage]->kind != Kind::reference ||
        call.items[kStorage]->items.size() < kFields)
      refuse(key + " has no storage");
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
      refuse(key + " has a wrong size");
    if (element_count(shape) == 0) return constant_weight(shape, 0);
    const std::string stored_as = storage_id[kType]->text.substr(0, kMaxQuotedBytes);
    const auto* storage = std::ranges::find(kStorages, stored_as, &Storage::first);
    if (storage == kStorages.end()) {
      return {shape, name_, [file = name_, key, stored_as](int64_t, std::span<float>) {
                throw InputError("{}: {} is a {}; weights must be float32, bfloat16 or float16",
                                 file, key, stored_as);
              }};
    }
    const io::ArchiveReader::Member& data =
        member("data/" + storage_id[kMember]->text.substr(0, kMaxQuotedBytes));
    const int64_t element = size_of(storage->second);
    if ((static_cast<double>(first) + reach) * static_cast<double>(element) >
        static_cast<double>(data.size))
      refuse(key + " is larger than its storage");
    const int64_t offset = data.offset + first * element;
    if (strides == dense_strides(shape)) return file_weight(file_, offset, shape, storage->second);
    return gathered(file_weight(file_, offset, {static_cast<int64_t>(reach)}, storage->second),
                    shape, strides);
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    throw InputError("cannot read weights from {}: {}", name_, reason);
  }

  [[noreturn]] void refuse_shard() const {
    refuse(
        "it is one rank's shard of a DeepSpeed checkpoint. Join the shards with DeepSpeed's "
        "zero_to_fp32.py");
  }

  std::shared_ptr<const File> file_;
  std::string name_;
  std::map<std::string, io::ArchiveReader::Member> members_;
};

template <class T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string pickled(std::string_view text) {
  return raw(Opcode::binunicode) + raw(static_cast<std::uint32_t>(text.size())) + std::string(text);
}

std::string pickled(int64_t number) {
  return raw(Opcode::long1) + raw(std::uint8_t{sizeof number}) + raw(number);
}

/// Here and below, the items are already pickled.
std::string pickled_tuple(const std::vector<std::string>& items) {
  return fmt::format("{}{}{}", raw(Opcode::mark), fmt::join(items, ""), raw(Opcode::tuple));
}

std::string pickled(const Shape& numbers) {
  std::vector<std::string> items;
  for (const int64_t number : numbers) items.push_back(pickled(number));
  return pickled_tuple(items);
}

/// `name` is "module.attribute".
std::string pickled_global(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return fmt::format("{}{}\n{}\n", raw(Opcode::global), name.substr(0, dot), name.substr(dot + 1));
}

std::string pickled_call(std::string_view function, const std::string& arguments) {
  return pickled_global(function) + arguments + raw(Opcode::reduce);
}

/// Its values are in the archive's member data/`number`.
std::string pickled_tensor(const Weight& tensor, int64_t number) {
  const std::string_view type = std::ranges::find(kStorages, tensor.type, &Storage::second)->first;
  const std::string storage =
      pickled_tuple({pickled("storage"), pickled_global(type), pickled(std::to_string(number)),
                     pickled("cpu"), pickled(element_count(tensor.shape))}) +
      raw(Opcode::binpersid);
  const std::string offset = pickled(int64_t{0});
  const std::string requires_grad = raw(Opcode::newfalse);
  const std::string hooks = pickled_call("collections.OrderedDict", raw(Opcode::empty_tuple));
  return pickled_call("torch._utils._rebuild_tensor_v2",
                      pickled_tuple({storage, offset, pickled(tensor.shape),
                                     pickled(dense_strides(tensor.shape)), requires_grad, hooks}));
}

/// {"state_dict": tensors}
std::string pickled_checkpoint(const Weights& tensors) {
  constexpr std::uint8_t kProtocol = 2;
  std::string state_dict = raw(Opcode::empty_dict) + raw(Opcode::mark);
  int64_t number = 0;
  for (const auto& [name, tensor] : tensors) {
    state_dict += pickled(name) + pickled_tensor(tensor, number);
    number += 1;
  }
  state_dict += raw(Opcode::setitems);
  return raw(Opcode::proto) + raw(kProtocol) + raw(Opcode::empty_dict) + pickled("state_dict") +
         state_dict + raw(Opcode::setitem) + raw(Opcode::stop);
}

}  // namespace

Weights read_weight_file(const fs::path& path) {
  const auto file = std::make_shared<const File>(path, File::Mode::read);
  // A safetensors file starts with its header's length, which may look like a pickle, and then "{".
  std::string head(sizeof(std::uint64_t) + 1, '\0');
  file->read_at(0, std::as_writable_bytes(std::span(head)));
  if (head.starts_with(kZipMagic)) return Reader(file).read();
  if (head.starts_with(raw(Opcode::proto)) && !head.ends_with('{')) {
    constexpr int64_t kBytesChecked = 1 << 16;
    std::string start(std::min(file->size(), kBytesChecked), '\0');
    file->read_at(0, std::as_writable_bytes(std::span(start)));
    const Pickle checked(start, path.string());
    throw InputError(
        "{} is in the format of PyTorch before 1.6; load it and save it again with a newer one",
        path.string());
  }
  return read_safetensors(path);
}

void write_torch_file(const fs::path& path, const Weights& tensors,
                      const std::function<void()>& tick) {
  const std::string index = pickled_checkpoint(tensors);
  io::ZipWriter zip(path);
  for (const auto& [name, content] : {std::pair<std::string, std::string>{"data.pkl", index},
                                      {"byteorder", "little"},
                                      {"version", "3\n"}}) {
    zip.begin("model/" + name, std::ssize(content));
    zip.write(std::as_bytes(std::span(content)));
  }
  int64_t number = 0;
  for (const auto& [name, tensor] : tensors) {
    zip.begin(fmt::format("model/data/{}", number),
              element_count(tensor.shape) * size_of(tensor.type));
    number += 1;
    tensor.stream_bytes([&](std::span<const std::byte> bytes) {
      zip.write(bytes);
      tick();
    });
  }
  zip.finish();
}

}  // namespace shardvox::hub
