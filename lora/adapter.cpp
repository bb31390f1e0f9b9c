#include "lora/adapter.h"

#include <cmath>

#include "engine/base/hash.h"
#include "engine/nn/ops.h"
#include "engine/nn/product.h"

namespace shardvox::lora {
namespace {

using nn::cast;
using nn::multiply_into;

/// The adapters of all parts of one Linear. Their A matrices lie together, so that without
/// dropout one product serves them all.
class LowRank final : public nn::Adapter {
 public:
  /// `frozen` makes it the copy of their start, which is subtracted and has no dropout.
  LowRank(nn::Model& model, const nn::Linear& linear, const std::vector<std::size_t>& parts,
          const Spec& spec, bool frozen)
      : dropout_(frozen ? 0 : spec.dropout) {
    const auto add = [&](const std::string& name, Weight initial) {
      nn::Parameter* parameter =
          parameters_.emplace_back(&model.add_parameter(linear.unit(), name, std::move(initial)));
      parameter->adapter = true;
      parameter->trainable = !frozen;
      return parameter;
    };
    const int64_t inputs = linear.inputs().front();
    for (const std::size_t part : parts) {
      const std::string& layer = linear.parts()[part].name;
      const Shape shape{spec.rank_of(layer), inputs};
      nn::Parameter* down =
          frozen ? add(layer + kFirstDown, constant_weight(shape, 0))
                 : add(layer + kDown, model.random(layer + kDown, shape,
                                                   1 / std::sqrt(static_cast<double>(inputs))));
      if (!downs_.empty()) down->follows = downs_.back();
      downs_.push_back(down);
    }
    for (const std::size_t part : parts) {
      const nn::Linear::Part& own = linear.parts()[part];
      const int64_t rank = spec.rank_of(own.name);
      ups_.push_back(
          {add(own.name + (frozen ? kFirstUp : kUp), constant_weight({own.outputs, rank}, 0)),
           linear.column(part), std::exchange(ranks_, ranks_ + rank),
           (frozen ? -1 : 1) * spec.scale_of(own.name), hash(own.name)});
    }
  }

  const std::vector<nn::Parameter*>& parameters() const override { return parameters_; }

  nn::Tensors forward(const at::Tensor& x, const at::Tensor& y,
                      const at::Tensor& row_keys) const override {
    const at::Tensor keys = dropout_ > 0 ? row_keys : at::Tensor();
    const at::Tensor low = at::empty({x.size(0), ranks_}, x.options());
    for (const nn::Stack& down : stacks(keys)) {
      multiply_into(columns(low, down), 0, dropped(x, keys, down),
                    cast(down.value(), x.scalar_type()).t());
    }
    for (const Up& up : ups_)
      multiply_into(up.columns(y), 1, up.low(low), cast(up.matrix->value, x.scalar_type()).t(),
                    up.scale);
    return {low, keys};
  }

  void backward(const at::Tensor& x, const nn::Tensors& saved, const at::Tensor& dy,
                const at::Tensor& dx) const override {
    const at::Tensor& low = saved[0];
    const at::Tensor& keys = saved[1];
    const at::Tensor dlow = at::empty_like(low);
    for (const Up& up : ups_) {
      const at::Tensor own = up.columns(dy);
      multiply_into(up.low(dlow), 0, own, cast(up.matrix->value, x.scalar_type()), up.scale);
      if (up.matrix->trainable)
        multiply_into(up.matrix->gradient, 1, own.t(), up.low(low), up.scale);
    }
    for (const nn::Stack& down : stacks(keys)) {
      const at::Tensor own = columns(dlow, down);
      if (down.trainable()) multiply_into(down.gradient(), 1, own.t(), dropped(x, keys, down));
      if (!dx.defined()) continue;
      const at::Tensor matrix = cast(down.value(), x.scalar_type());
      if (keys.defined()) {
        dx.add_(dropped(at::mm(own, matrix), keys, down));
      } else {
        multiply_into(dx, 1, own, matrix);
      }
    }
  }

 private:
  struct Up {
    nn::Parameter* matrix;
    int64_t column;
    int64_t low_column;
    double scale;
    std::uint64_t dropout_key;

    at::Tensor columns(const at::Tensor& y) const { return y.narrow(1, column, matrix->shape[0]); }
    at::Tensor low(const at::Tensor& all) const {
      return all.narrow(1, low_column, matrix->shape[1]);
    }
  };

  /// With dropout each part has a mask of its own, as in PEFT, and so a product of its own.
  std::vector<nn::Stack> stacks(const at::Tensor& keys) const {
    return nn::Stack::of(downs_, /*join=*/!keys.defined());
  }

  static at::Tensor columns(const at::Tensor& low, const nn::Stack& down) {
    return low.narrow(1, down.first_row(), down.rows());
  }

  at::Tensor dropped(const at::Tensor& x, const at::Tensor& keys, const nn::Stack& down) const {
    return keys.defined()
               ? nn::dropout(
                     x, keys,
                     std::ranges::find(ups_, down.first_row(), &Up::low_column)->dropout_key,
                     dropout_)
               : x;
  }

  int64_t ranks_ = 0;  ///< their sum
  double dropout_;
  std::vector<nn::Parameter*> parameters_;
  std::vector<nn::Parameter*> downs_;
  std::vector<Up> ups_;
};

/// A trained term, less the frozen copy of its start.
class Difference final : public nn::Adapter {
 public:
  Difference(nn::Model& model, const nn::Linear& linear, const std::vector<std::size_t>& parts,
             const Spec& spec)
      : trained_(model, linear, parts, spec, false), first_(model, linear, parts, spec, true) {}

  const std::vector<nn::Parameter*>& parameters() const override { return trained_.parameters(); }

  nn::Tensors forward(const at::Tensor& x, const at::Tensor& y,
                      const at::Tensor& row_keys) const override {
    first_.forward(x, y, {});
    return trained_.forward(x, y, row_keys);
  }

  void backward(const at::Tensor& x, const nn::Tensors& saved, const at::Tensor& dy,
                const at::Tensor& dx) const override {
    trained_.backward(x, saved, dy, dx);
    if (dx.defined())
      first_.backward(x, {at::empty_like(saved[0]), {}}, dy, dx);  // it reads only the shape
  }

 private:
  LowRank trained_;
  LowRank first_;
};

bool is_convolution(const nn::Linear& linear) {
  return linear.inputs().size() > 1;
}

}  // namespace

std::vector<std::string> adaptable(const nn::Model& model) {
  std::vector<std::string> names;
  for (const auto& linear : model.linears()) {
    if (is_convolution(*linear)) continue;
    for (const nn::Linear::Part& part : linear->parts()) names.push_back(part.name);
  }
  return names;
}

void inject(nn::Model& model, const Specs& specs) {
  for (const auto& [scope, spec] : specs) {
    std::set<std::string> missing = spec.modules;
    for (const auto& linear : model.linears()) {
      std::vector<std::size_t> parts;
      for (std::size_t part = 0; part < linear->parts().size() && !is_convolution(*linear);
           ++part) {
        if (missing.erase(linear->parts()[part].name) > 0) parts.push_back(part);
      }
      if (parts.empty()) continue;
      if (spec.subtracts()) {
        linear->set_adapter(std::make_unique<Difference>(model, *linear, parts, spec));
      } else {
        linear->set_adapter(std::make_unique<LowRank>(model, *linear, parts, spec, false));
      }
    }
    if (!missing.empty()) {
      throw InputError(
          "the {} lacks layers that its adapter is for: {}. Use the base model that the adapter "
          "was trained on",
          scope, list_some({missing.begin(), missing.end()}, 3));
    }
  }
}

bool trains_bias(const Specs& specs, const std::string& name) {
  const auto spec = specs.find(name.substr(0, name.find('.')));
  if (spec == specs.end() || !name.ends_with(".bias")) return false;
  return spec->second.bias == "all" ||
         (spec->second.bias == "lora_only" &&
          spec->second.modules.contains(name.substr(0, name.rfind('.'))));
}

}  // namespace shardvox::lora
