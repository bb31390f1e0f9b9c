#include "formats/pytorch/pickle.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include <utility>
#include "engine/base/error.h"
#include "formats/pytorch/pickle_opcodes.h"

namespace shardvox::formats {
namespace {

using Kind = PickleValue::Kind;

constexpr std::size_t kMaxSteps = 4'000'000;
constexpr std::size_t kMaxArguments = 16;
constexpr std::size_t kMaxGlobalNameBytes = 200;

/// Even these are never called. Refusing the rest tells users that Python would run something.
bool is_data(std::string_view name) {
  constexpr std::array<std::string_view, 19> kNames{"collections.OrderedDict",
                                                    "collections.defaultdict",
                                                    "__builtin__.set",
                                                    "builtins.set",
                                                    "__builtin__.dict",
                                                    "__builtin__.list",
                                                    "_codecs.encode",
                                                    "argparse.Namespace",
                                                    "numpy.dtype",
                                                    "numpy.ndarray",
                                                    "torch.Size",
                                                    "torch.Tensor",
                                                    "torch.nn.parameter.Parameter",
                                                    "torch._tensor._rebuild_from_type_v2",
                                                    "torch.device",
                                                    "torch.float32",
                                                    "torch.float16",
                                                    "torch.bfloat16",
                                                    "pathlib.PosixPath"};
  constexpr std::array<std::string_view, 8> kStarts{
      "torch._utils._rebuild_",          "numpy.core.multiarray.",
      "numpy._core.multiarray.",         "deepspeed.runtime.fp16.loss_scaler.",
      "deepspeed.runtime.zero.config.",  "deepspeed.utils.tensor_fragment.",
      "deepspeed.checkpoint.constants.", "omegaconf."};
  // An enum as some versions of Python 3.11 store it, and the types in OmegaConf's containers.
  constexpr std::array<std::string_view, 8> kInOptimizers{
      "__builtin__.getattr", "__builtin__.long",    "__builtin__.float", "__builtin__.unicode",
      "__builtin__.bool",    "collections.Counter", "typing.Any",        "__builtin__.object"};
  return std::ranges::count(kNames, name) > 0 || std::ranges::count(kInOptimizers, name) > 0 ||
         (name.starts_with("torch.") && name.ends_with("Storage")) ||
         std::ranges::any_of(kStarts,
                             [&](std::string_view start) { return name.starts_with(start); });
}

class Machine {
 public:
  Machine(std::string_view bytes, const std::string& where, std::deque<PickleValue>& values)
      : rest_(bytes), where_(where), values_(values) {}

  const PickleValue* run() {
    for (std::size_t step = 0; step < kMaxSteps; ++step) {
      const auto opcode = static_cast<Opcode>(read<std::uint8_t>());
      if (opcode == Opcode::stop) return pop();
      execute(opcode);
    }
    refuse("it holds too many values");
  }

 private:
  void execute(Opcode opcode) {
    switch (opcode) {
      // Nothing here needs these values.
      case Opcode::proto:
        return skip(sizeof(std::uint8_t));
      case Opcode::frame:
        return skip(sizeof(std::uint64_t));
      case Opcode::binfloat:
        skip(sizeof(double));
        return push({});
      case Opcode::none:
      case Opcode::newtrue:
      case Opcode::newfalse:
        return push({});
      case Opcode::build:  // an object's attributes
        pop();
        return;

      case Opcode::binint1:
        return push({Kind::integer, read<std::uint8_t>()});
      case Opcode::binint2:
        return push({Kind::integer, read<std::uint16_t>()});
      case Opcode::binint:
        return push({Kind::integer, read<std::int32_t>()});
      case Opcode::long1:
        return push_long(take(read<std::uint8_t>()));
      case Opcode::short_binstring:
      case Opcode::short_binbytes:
      case Opcode::short_binunicode:
        return push_text(take(read<std::uint8_t>()));
      case Opcode::binunicode:
      case Opcode::binstring:
      case Opcode::binbytes:
        return push_text(take(read<std::uint32_t>()));
      case Opcode::global:
      case Opcode::inst: {
        const std::string module = line();
        return push_name(module + "." + line());
      }
      case Opcode::stack_global: {
        const std::string& name = pop()->text;
        return push_name(fmt::format("{:.100}.{:.100}", pop()->text, name));
      }

      case Opcode::mark:
        return marks_.push_back(stack_.size());
      case Opcode::empty_dict:
        return push({Kind::dictionary});
      case Opcode::empty_tuple:
      case Opcode::empty_list:
      case Opcode::empty_set:
        return push_sequence(0);
      case Opcode::tuple1:
        return push_sequence(1);
      case Opcode::tuple2:
        return push_sequence(2);
      case Opcode::tuple3:
        return push_sequence(3);
      case Opcode::tuple:
      case Opcode::frozenset:
        return push_sequence(since_mark());
      case Opcode::append:
        return extend(1);
      case Opcode::setitem:
        return extend(2);
      case Opcode::appends:
      case Opcode::setitems:
      case Opcode::additems:
        return extend(since_mark());
      case Opcode::binpersid:
        return push({.kind = Kind::reference, .items = arguments(*pop())});
      case Opcode::reduce:
      case Opcode::newobj:
        return push_call();

      case Opcode::binput:
        return memoize(read<std::uint8_t>());
      case Opcode::long_binput:
        return memoize(read<std::uint32_t>());
      case Opcode::memoize:
        return memoize(std::ssize(memo_));
      case Opcode::binget:
        return recall(read<std::uint8_t>());
      case Opcode::long_binget:
        return recall(read<std::uint32_t>());
      default:
        refuse(fmt::format("it has the opcode {:#x}", static_cast<unsigned>(opcode)));
    }
  }

  /// `digits` are little-endian, in two's complement.
  void push_long(std::string_view digits) {
    if (digits.size() > sizeof(std::int64_t)) return push({});
    const bool negative = !digits.empty() && static_cast<signed char>(digits.back()) < 0;
    std::int64_t value = negative ? -1 : 0;
    std::memcpy(&value, digits.data(), digits.size());
    push({Kind::integer, value});
  }

  void push_text(std::string_view text) { push({.kind = Kind::text, .text = std::string(text)}); }
  void push_sequence(std::size_t count) {
    push({.kind = Kind::sequence, .items = pop_items(count)});
  }

  void push_call() {
    const PickleValue& given = *pop();
    const PickleValue& callee = *pop();
    if (callee.kind != Kind::name) refuse("it calls a value");
    if (callee.text.starts_with("collections.")) return push({Kind::dictionary});
    push({.kind = Kind::call, .text = callee.text, .items = arguments(given)});
  }

  void memoize(std::int64_t slot) {
    if (stack_.empty()) refuse("a value is missing");
    memo_[slot] = stack_.back();
  }

  void recall(std::int64_t slot) {
    const auto found = memo_.find(slot);
    if (found == memo_.end()) refuse("it refers to nothing");
    stack_.push_back(found->second);
  }

  static std::vector<const PickleValue*> arguments(const PickleValue& tuple) {
    return {tuple.items.begin(), tuple.items.begin() + static_cast<std::ptrdiff_t>(std::min(
                                                           tuple.items.size(), kMaxArguments))};
  }

  void push(PickleValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }

  void push_name(const std::string& name) {
    if (name.size() > kMaxGlobalNameBytes || !is_data(name))
      throw InputError(
          "{} asks to run code ({:.100}), so it is refused. If you trust it, load it in Python and "
          "save only its tensors",
          where_, name);
    push({.kind = Kind::name, .text = name});
  }

  PickleValue* pop() {
    if (stack_.empty()) refuse("a value is missing");
    PickleValue* value = stack_.back();
    stack_.pop_back();
    return value;
  }

  std::vector<const PickleValue*> pop_items(std::size_t count) {
    if (count > stack_.size()) refuse("a value is missing");
    std::vector<const PickleValue*> items(stack_.end() - static_cast<std::ptrdiff_t>(count),
                                          stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  void extend(std::size_t count) {
    const std::vector<const PickleValue*> items = pop_items(count);
    PickleValue* target = pop();
    target->items.insert(target->items.end(), items.begin(), items.end());
    stack_.push_back(target);
  }

  std::size_t since_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) refuse("a mark is missing");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) refuse("it ends early");
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }

  void skip(std::size_t count) { take(count); }

  template <class Integer>
  Integer read() {
    Integer value = 0;
    const std::string_view bytes = take(sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  std::string line() {
    const std::string_view text = take(rest_.find('\n'));
    skip(1);
    return std::string(text);
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    throw InputError("{} is damaged, or is not a PyTorch file: {}", where_, reason);
  }

  std::string_view rest_;
  const std::string& where_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::int64_t, PickleValue*> memo_;
};

}  // namespace

const PickleValue* PickleValue::find(std::string_view key) const {
  for (std::size_t i = 0; kind == Kind::dictionary && i + 1 < items.size(); i += 2) {
    if (items[i]->kind == Kind::text && items[i]->text == key) return items[i + 1];
  }
  return nullptr;
}

std::vector<std::pair<const PickleValue*, const PickleValue*>> PickleValue::entries() const {
  std::vector<std::pair<const PickleValue*, const PickleValue*>> pairs;
  for (std::size_t i = 0; kind == Kind::dictionary && i + 1 < items.size(); i += 2)
    pairs.emplace_back(items[i], items[i + 1]);
  return pairs;
}

Pickle::Pickle(std::string_view bytes, const std::string& where)
    : root_(Machine(bytes, where, values_).run()) {}

}  // namespace shardvox::formats
