#include "hub/pickle.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include <utility>
#include "engine/base/error.h"

namespace shardvox::hub {
namespace {

using Kind = PickleValue::Kind;

constexpr std::size_t kMaxSteps = 4'000'000;
constexpr std::size_t kMaxArguments = 16;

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
  constexpr std::array<std::string_view, 7> kStarts{
      "torch._utils._rebuild_",         "numpy.core.multiarray.",
      "numpy._core.multiarray.",        "deepspeed.runtime.fp16.loss_scaler.",
      "deepspeed.runtime.zero.config.", "deepspeed.utils.tensor_fragment.",
      "deepspeed.checkpoint.constants."};
  return std::ranges::count(kNames, name) > 0 ||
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
      const auto code = static_cast<unsigned char>(take(1).front());
      if (code == '.') return pop();
      if (!push_scalar(code) && !build(code) && !remember(code))
        refuse(fmt::format("it has the opcode {:#x}", code));
    }
    refuse("it holds too many values");
  }

 private:
  bool push_scalar(unsigned char code) {
    switch (code) {
      case 'N':
      case 0x88:
      case 0x89:  // None, True, False
        return push({});
      case 'G':
        take(8);
        return push({});
      case 'K':
        return push({Kind::integer, number(1)});
      case 'M':
        return push({Kind::integer, number(2)});
      case 'J':
        return push({Kind::integer, static_cast<std::int32_t>(number(4))});
      case 0x8A: {
        const std::string_view digits = take(number(1));
        std::int64_t value =
            !digits.empty() && static_cast<signed char>(digits.back()) < 0 ? -1 : 0;
        std::memcpy(&value, digits.data(), std::min(digits.size(), sizeof value));
        return push({digits.size() > sizeof value ? Kind::other : Kind::integer, value});
      }
      case 'U':
      case 'C':
      case 0x8C:
        return push({Kind::text, 0, std::string(take(number(1)))});
      case 'X':
      case 'T':
      case 'B':
        return push({Kind::text, 0, std::string(take(number(4)))});
      case 'c':
      case 'i': {
        const std::string module = line();
        return push_name(module + "." + line());
      }
      case 0x93: {
        const std::string& name = pop()->text;
        return push_name(fmt::format("{:.100}.{:.100}", pop()->text, name));
      }
      default:
        return false;
    }
  }

  bool build(unsigned char code) {
    switch (code) {
      case '(':
        marks_.push_back(stack_.size());
        return true;
      case '}':
        return push({Kind::dictionary});
      case ')':
      case ']':
      case 0x8F:
        return push({Kind::sequence});
      case 't':
      case 0x91:
        return push({Kind::sequence, 0, "", pop_items(since_mark())});
      case 0x85:
      case 0x86:
      case 0x87:
        return push({Kind::sequence, 0, "", pop_items(code - 0x84)});
      case 'a':
        return extend(1);
      case 's':
        return extend(2);
      case 'e':
      case 'u':
      case 0x90:
        return extend(since_mark());
      case 'Q':
        return push({Kind::reference, 0, "", arguments(*pop())});
      case 'R':
      case 0x81: {
        const PickleValue& given = *pop();
        const PickleValue& callee = *pop();
        if (callee.kind != Kind::name) refuse("it calls a value");
        if (callee.text.starts_with("collections.")) return push({Kind::dictionary});
        return push({Kind::call, 0, callee.text, arguments(given)});
      }
      case 'b':  // an object's attributes, which nothing here needs
        pop();
        return true;
      default:
        return false;
    }
  }

  bool remember(unsigned char code) {
    switch (code) {
      case 0x80:
      case 0x95:  // the protocol, and a frame's length
        take(code == 0x80 ? 1 : 8);
        return true;
      case 'q':
      case 'r':
      case 0x94: {
        const std::int64_t slot = code == 0x94 ? std::ssize(memo_) : number(code == 'q' ? 1 : 4);
        stack_.push_back(memo_[slot] = pop());
        return true;
      }
      case 'h':
      case 'j': {
        const auto found = memo_.find(number(code == 'h' ? 1 : 4));
        if (found == memo_.end()) refuse("it refers to nothing");
        stack_.push_back(found->second);
        return true;
      }
      default:
        return false;
    }
  }

  static std::vector<const PickleValue*> arguments(const PickleValue& tuple) {
    return {tuple.items.begin(), tuple.items.begin() + static_cast<std::ptrdiff_t>(std::min(
                                                           tuple.items.size(), kMaxArguments))};
  }

  bool push(PickleValue value) {
    stack_.push_back(&values_.emplace_back(std::move(value)));
    return true;
  }

  bool push_name(const std::string& name) {
    if (name.size() > 200 || !is_data(name))
      throw InputError(
          "{} asks to run code ({:.100}), so it is refused. If you trust it, load it in Python and "
          "save only its tensors",
          where_, name);
    return push({Kind::name, 0, name});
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

  bool extend(std::size_t count) {
    const std::vector<const PickleValue*> items = pop_items(count);
    PickleValue* target = pop();
    target->items.insert(target->items.end(), items.begin(), items.end());
    stack_.push_back(target);
    return true;
  }

  std::size_t since_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) refuse("a mark is missing");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) refuse("it ends early");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  std::int64_t number(std::size_t bytes) {
    std::int64_t value = 0;
    std::memcpy(&value, take(bytes).data(), bytes);
    return value;
  }

  std::string line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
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

Pickle::Pickle(std::string_view bytes, const std::string& where)
    : root_(Machine(bytes, where, values_).run()) {}

}  // namespace shardvox::hub
