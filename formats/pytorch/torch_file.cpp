#include "formats/pytorch/torch_file.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/files/archive.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/safetensors.h"
#include "formats/pytorch/pickle_opcodes.h"
#include "formats/pytorch/pickle_writer.h"
#include "formats/pytorch/torch_archive.h"

namespace shardvox::formats {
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

/// {"state_dict": tensors}
std::string pickled_checkpoint(const Weights& tensors) {
  PickledEntries state_dict;
  for (const auto& [name, tensor] : tensors) {
    const int64_t number = std::ssize(state_dict);
    state_dict.emplace_back(pickled(name), pickled_tensor(tensor, number));
  }
  return whole_pickle(
      pickled_dictionary({{pickled("state_dict"), pickled_dictionary(state_dict)}}));
}

}  // namespace

Weights read_weight_file(const fs::path& path) {
  const File file(path, File::Mode::read);
  // A safetensors file starts with its header's length, which may look like a pickle, and then "{".
  std::string head(sizeof(std::uint64_t) + 1, '\0');
  file.read_at(0, std::as_writable_bytes(std::span(head)));
  if (head.starts_with(kZipMagic)) return read_state_dict(path);
  if (head.starts_with(static_cast<char>(Opcode::proto)) && !head.ends_with('{')) {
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

void write_torch_file(const fs::path& path, const Weights& tensors) {
  const std::string index = pickled_checkpoint(tensors);
  ZipWriter zip(path);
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
      heartbeat();
    });
  }
  zip.finish();
}

}  // namespace shardvox::formats
