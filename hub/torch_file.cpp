#include "hub/torch_file.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/base/safetensors.h"
#include "hub/pickle_opcodes.h"
#include "hub/torch_archive.h"
#include "io/archive.h"

namespace shardvox::hub {
namespace {

constexpr std::string_view kZipMagic = "PK\x03\x04";

bool is_state_dict(const PickleValue& value) {
  const auto entries = value.entries();
  return !entries.empty() && is_tensor(*entries.front().second);
}

/// Such as a moving average of the weights, kept beside them.
void log_unread(const fs::path& path, const PickleValue& dictionary,
                const std::function<bool(const PickleValue&)>& is_unread) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : dictionary.entries()) {
    if (is_unread(*value)) keys.push_back(key->text.substr(0, kMaxQuotedBytes));
  }
  if (!keys.empty())
    log::info("{}: the tensors under {} are not read", path.string(), list_some(keys));
}

Weights read_state_dict(const fs::path& path) {
  constexpr std::string_view kIsShard =
      "it is one rank's shard of a DeepSpeed checkpoint; give the checkpoint's folder as "
      "model.init";
  const TorchArchive archive(path);
  const PickleValue* state = &archive.root();
  const bool from_deepspeed = state->find("param_shapes") != nullptr;
  if (state->find("optimizer_state_dict") != nullptr && state->find("ds_config") != nullptr)
    archive.refuse(kIsShard);
  for (const char* wrapper : {"state_dict", "model_state_dict", "model", "module"}) {
    const PickleValue* inner = state->find(wrapper);
    if (inner == nullptr || inner->kind != PickleValue::Kind::dictionary) continue;
    log_unread(path, *state, [&](const PickleValue& value) {
      return &value != inner && (is_state_dict(value) || is_tensor(value));
    });
    state = inner;
  }
  log_unread(path, *state, is_state_dict);
  Weights weights = archive.tensors(*state);
  const auto is_placeholder = [](const auto& entry) { return entry.second.shape == Shape{0}; };
  if (from_deepspeed && (weights.empty() || std::ranges::any_of(weights, is_placeholder)))
    archive.refuse(kIsShard);
  if (weights.empty()) archive.refuse("it holds no state dict");
  return weights;
}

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
  const std::string_view type = std::ranges::find(kStorages, tensor.type, [](const auto& entry) {
                                  return entry.second;
                                })->first;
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
  const File file(path, File::Mode::read);
  // A safetensors file starts with its header's length, which may look like a pickle, and then "{".
  std::string head(sizeof(std::uint64_t) + 1, '\0');
  file.read_at(0, std::as_writable_bytes(std::span(head)));
  if (head.starts_with(kZipMagic)) return read_state_dict(path);
  if (head.starts_with(raw(Opcode::proto)) && !head.ends_with('{')) {
    constexpr int64_t kBytesChecked = 1 << 16;
    std::string start(std::min(file.size(), kBytesChecked), '\0');
    file.read_at(0, std::as_writable_bytes(std::span(start)));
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
