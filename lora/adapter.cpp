#include "lora/adapter.h"

#include "lora/low_rank.h"

namespace shardvox::lora {
namespace {

/// A trained term, less the frozen copy of its start.
class Difference final : public nn::Adapter {
 public:
  Difference(nn::Model& model, const nn::Linear& linear, const std::vector<std::size_t>& parts,
             const Spec& spec)
      : trained_(model, linear, parts, spec, /*frozen=*/false),
        first_(model, linear, parts, spec, /*frozen=*/true) {}

  const std::vector<nn::Parameter*>& parameters() const override { return trained_.parameters(); }

  std::optional<nn::Dropout> input_dropout(const at::Tensor& row_keys) const override {
    return trained_.input_dropout(row_keys);
  }

  nn::Tensors forward(const nn::Activation& x, const at::Tensor& y,
                      const at::Tensor& row_keys) const override {
    first_.forward(x, y, {});
    return trained_.forward(x, y, row_keys);
  }

  void backward(nn::SavedInput& x, const nn::Tensors& saved, const at::Tensor& dy,
                const at::Tensor& dx) const override {
    trained_.backward(x, saved, dy, dx);
    if (dx.defined())
      first_.backward(x, {at::empty_like(saved[0])}, dy, dx);  // it reads only the shape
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
      if (is_convolution(*linear)) continue;
      std::vector<std::size_t> parts;
      for (std::size_t part = 0; part < linear->parts().size(); ++part) {
        const std::string& name = linear->parts()[part].name;
        if (!missing.contains(name)) continue;
        missing.erase(name);
        parts.push_back(part);
      }
      if (parts.empty()) continue;
      if (spec.subtracts()) {
        linear->set_adapter(std::make_unique<Difference>(model, *linear, parts, spec));
      } else {
        linear->set_adapter(
            std::make_unique<LowRank>(model, *linear, parts, spec, /*frozen=*/false));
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
