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
  explicit LowRank(const Spec& spec)
      : rank_(spec.rank),
        scale_(spec.alpha / static_cast<double>(spec.rank)),
        dropout_(spec.dropout) {}

  void add_parameters(nn::Model& model, const nn::Linear& linear,
                      const std::vector<std::size_t>& parts) {
    const auto add = [&](const std::string& name, Weight initial) {
      nn::Parameter* parameter =
          parameters_.emplace_back(&model.add_parameter(linear.unit(), name, std::move(initial)));
      parameter->adapter = true;
      return parameter;
    };
    const int64_t inputs = linear.inputs().front();
    for (const std::size_t part : parts) {
      const std::string name = linear.parts()[part].name + kDown;
      nn::Parameter* down = add(
          name, model.random(name, {rank_, inputs}, 1 / std::sqrt(static_cast<double>(inputs))));
      if (!downs_.empty()) down->follows = downs_.back();
      downs_.push_back(down);
    }
    for (const std::size_t part : parts) {
      const nn::Linear::Part& own = linear.parts()[part];
      ups_.push_back({add(own.name + kUp, constant_weight({own.outputs, rank_}, 0)),
                      linear.column(part), hash(own.name)});
    }
  }

  const std::vector<nn::Parameter*>& parameters() const override { return parameters_; }

  nn::Tensors forward(const at::Tensor& x, const at::Tensor& y,
                      const at::Tensor& row_keys) const override {
    const at::Tensor keys = dropout_ > 0 ? row_keys : at::Tensor();
    const at::Tensor low = at::empty({x.size(0), rank_ * std::ssize(downs_)}, x.options());
    for (const nn::Stack& down : stacks(keys)) {
      multiply_into(columns(low, down), 0, dropped(x, keys, down),
                    cast(down.value(), x.scalar_type()).t());
    }
    for (int64_t i = 0; i < std::ssize(ups_); ++i) {
      multiply_into(ups_[i].columns(y), 1, low.narrow(1, i * rank_, rank_),
                    cast(ups_[i].matrix->value, x.scalar_type()).t(), scale_);
    }
    return {low, keys};
  }

  void backward(const at::Tensor& x, const nn::Tensors& saved, const at::Tensor& dy,
                const at::Tensor& dx) const override {
    const at::Tensor& low = saved[0];
    const at::Tensor& keys = saved[1];
    const at::Tensor dlow = at::empty_like(low);
    for (int64_t i = 0; i < std::ssize(ups_); ++i) {
      const nn::Parameter& up = *ups_[i].matrix;
      const at::Tensor own = ups_[i].columns(dy);
      multiply_into(dlow.narrow(1, i * rank_, rank_), 0, own, cast(up.value, x.scalar_type()),
                    scale_);
      if (up.trainable)
        multiply_into(up.gradient, 1, own.t(), low.narrow(1, i * rank_, rank_), scale_);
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
    std::uint64_t dropout_key;

    at::Tensor columns(const at::Tensor& y) const { return y.narrow(1, column, matrix->shape[0]); }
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
               ? nn::dropout(x, keys, ups_[down.first_row() / rank_].dropout_key, dropout_)
               : x;
  }

  int64_t rank_;
  double scale_;
  double dropout_;
  std::vector<nn::Parameter*> parameters_;
  std::vector<nn::Parameter*> downs_;
  std::vector<Up> ups_;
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
      auto adapter = std::make_unique<LowRank>(spec);
      adapter->add_parameters(model, *linear, parts);
      linear->set_adapter(std::move(adapter));
    }
    if (!missing.empty()) {
      throw InputError(
          "the {} lacks layers that its adapter is for: {}. Use the base model that the adapter "
          "was trained on",
          scope, list_some({missing.begin(), missing.end()}, 3));
    }
  }
}

}  // namespace shardvox::lora
