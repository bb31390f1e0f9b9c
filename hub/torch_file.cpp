#include "hub/torch_file.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/safetensors.h"
#include "io/archive.h"
#include "hub/pickle.h"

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

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

/// A tensor that was saved as a view, such as a transpose, of the flat `storage`.
Weight gathered(const Weight& storage, const Shape& shape, const Shape& strides) {
  const auto read = [storage, shape, strides](int64_t first, std::span<float> to) {
    const std::vector<float> values = storage.load();
    for (float& value : to) {
      int64_t place = 0;
      int64_t rest = first++;
      for (std::size_t i = shape.size(); i-- > 0; rest /= shape[i])
        place += rest % shape[i] * strides[i];
      value = values[place];
    }
  };
  return {shape, storage.origin, read, storage.type};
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
      if (inner != nullptr && inner->kind == Kind::dictionary) state = inner;
    }
    Weights weights;
    for (std::size_t i = 0; state->kind == Kind::dictionary && i + 1 < state->items.size();
         i += 2) {
      const std::string& key = state->items[i]->text;
      const PickleValue* value = state->items[i + 1];
      PickleValue inner;  // of a tensor with attributes: its function, class and arguments
      if (value->text == "torch._tensor._rebuild_from_type_v2" && value->items.size() > 2 &&
          value->items[2]->items.size() < 16)
        value = &(
            inner = {Kind::call, 0, value->items[0]->text.substr(0, 100), value->items[2]->items});
      if (value->text.starts_with("torch._utils._rebuild_parameter") && !value->items.empty())
        value = value->items.front();
      if (value->kind != Kind::call || !value->text.starts_with("torch._utils._rebuild_tensor"))
        continue;
      if (key.size() > kMaxNameBytes) refuse("a tensor's name is too long");
      const Weight& weight = weights[key.substr(key.starts_with("module.") ? 7 : 0)] =
          tensor(key, *value);
      if (from_deepspeed && weight.shape == Shape{0}) refuse_shard();
    }
    if (weights.empty()) from_deepspeed ? refuse_shard() : refuse("it holds no state dict");
    return weights;
  }

 private:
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
    if (call.items.size() < 4 || call.items[0]->kind != Kind::reference ||
        call.items[0]->items.size() < 3)
      refuse(key + " has no storage");
    const Shape shape = sizes(*call.items[2]);
    const Shape strides = sizes(*call.items[3]);
    const int64_t first = call.items[1]->integer;
    // In floating point, which cannot overflow.
    double count = 1;
    double reach = 1;
    for (std::size_t i = 0; i < std::min(shape.size(), strides.size()); ++i) {
      count *= static_cast<double>(std::max<int64_t>(1, shape[i]));
      reach += static_cast<double>(shape[i] - 1) * static_cast<double>(strides[i]);
    }
    if (shape.size() != strides.size() || first < 0 || count > 0x1p50)
      refuse(key + " has a wrong size");
    if (element_count(shape) == 0) return constant_weight(shape, 0);
    const std::string stored_as = call.items[0]->items[1]->text.substr(0, 100);
    const auto* storage = std::ranges::find(kStorages, stored_as, &Storage::first);
    if (storage == kStorages.end()) {
      return {shape, name_, [file = name_, key, stored_as](int64_t, std::span<float>) {
                throw InputError("{}: {} is a {}; weights must be float32, bfloat16 or float16",
                                 file, key, stored_as);
              }};
    }
    const io::ArchiveReader::Member& data =
        member("data/" + call.items[0]->items[2]->text.substr(0, 100));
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
  return "X" + raw(static_cast<std::uint32_t>(text.size())) + std::string(text);
}

std::string pickled(int64_t number) {
  return "\x8A\x08" + raw(number);
}

std::string pickled(const Shape& numbers) {
  std::string tuple = "(";
  for (const int64_t number : numbers) tuple += pickled(number);
  return tuple + "t";
}

}  // namespace

Weights read_weight_file(const fs::path& path) {
  const auto file = std::make_shared<const File>(path, File::Mode::read);
  std::string head(9, '\0');
  file->read_at(0, std::as_writable_bytes(std::span(head)));
  if (head.starts_with("PK\x03\x04")) return Reader(file).read();
  if (head.starts_with('\x80') && !head.ends_with('{')) {
    std::string start(std::min<int64_t>(file->size(), 1 << 16), '\0');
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
  std::string index = "\x80\x02}" + pickled("state_dict") + "}(";
  int64_t number = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::string_view storage =
        std::ranges::find(kStorages, tensor.type, &Storage::second)->first;
    index += fmt::format(
        "{}ctorch._utils\n_rebuild_tensor_v2\n(({}ctorch\n{}\n{}{}{}tQ{}{}{}\x89{}", pickled(name),
        pickled("storage"), storage.substr(6), pickled(std::to_string(number++)), pickled("cpu"),
        pickled(element_count(tensor.shape)), pickled(int64_t{0}), pickled(tensor.shape),
        pickled(dense_strides(tensor.shape)), "ccollections\nOrderedDict\n)RtR");
  }
  index += "us.";
  io::ZipWriter zip(path);
  for (const auto& [name, content] : {std::pair<std::string, std::string>{"data.pkl", index},
                                      {"byteorder", "little"},
                                      {"version", "3\n"}}) {
    zip.begin("model/" + name, std::ssize(content));
    zip.write(std::as_bytes(std::span(content)));
  }
  number = 0;
  for (const auto& [name, tensor] : tensors) {
    zip.begin(fmt::format("model/data/{}", number++),
              element_count(tensor.shape) * size_of(tensor.type));
    tensor.stream_bytes([&](std::span<const std::byte> bytes) {
      zip.write(bytes);
      tick();
    });
  }
  zip.finish();
}

}  // namespace shardvox::hub
