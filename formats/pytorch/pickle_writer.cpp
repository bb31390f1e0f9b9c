#include "formats/pytorch/pickle_writer.h"

#include <algorithm>

#include "engine/base/error.h"
#include "formats/pytorch/pickle_opcodes.h"
#include "formats/pytorch/torch_archive.h"

namespace shardvox::formats {
namespace {

template <class T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string pickled_shape(const Shape& numbers) {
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

}  // namespace

std::string pickled(std::string_view text) {
  return raw(Opcode::binunicode) + raw(static_cast<std::uint32_t>(text.size())) + std::string(text);
}

std::string pickled(int64_t number) {
  return raw(Opcode::long1) + raw(std::uint8_t{sizeof number}) + raw(number);
}

std::string pickled_tuple(const std::vector<std::string>& items) {
  return fmt::format("{}{}{}", raw(Opcode::mark), fmt::join(items, ""), raw(Opcode::tuple));
}

std::string pickled_dictionary(const PickledEntries& entries) {
  std::string bytes = raw(Opcode::empty_dict) + raw(Opcode::mark);
  for (const auto& [key, value] : entries) bytes += key + value;
  return bytes + raw(Opcode::setitems);
}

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
  return pickled_call(
      "torch._utils._rebuild_tensor_v2",
      pickled_tuple({storage, offset, pickled_shape(tensor.shape),
                     pickled_shape(dense_strides(tensor.shape)), requires_grad, hooks}));
}

std::string whole_pickle(const std::string& root) {
  constexpr std::uint8_t kProtocol = 2;
  return raw(Opcode::proto) + raw(kProtocol) + root + raw(Opcode::stop);
}

}  // namespace shardvox::formats
