#include "lora/merge.h"

#include <ATen/ATen.h>
#include <numbers>

namespace shardvox::lora {
namespace {

/// The whole rows of a matrix that cover some of its elements.
struct Rows {
  Rows(const Shape& shape, int64_t element, std::span<float> to)
      : first(element / shape[1]),
        count((element + std::ssize(to) + shape[1] - 1) / shape[1] - first),
        skipped(element % shape[1]) {}

  at::Tensor of(const Weight& matrix) const {
    return at::tensor(slice_rows(matrix, first, count).load()).view({count, matrix.shape[1]});
  }
  at::Tensor elements(const at::Tensor& rows, std::span<float> to) const {
    return rows.flatten().narrow(0, skipped, std::ssize(to));
  }

  int64_t first;
  int64_t count;
  int64_t skipped;
};

at::Tensor view(std::span<float> values) {
  return at::from_blob(values.data(), {std::ssize(values)});
}

Weight take(Weights& weights, const std::string& name) {
  Weight weight = weights.at(name);
  weights.erase(name);
  return weight;
}

/// [up, -first].
Weight beside_negated(const Weight& up, const Weight& first) {
  const Shape shape{up.shape[0], 2 * up.shape[1]};
  return {shape, up.origin, [=](int64_t element, std::span<float> to) {
            const Rows rows(shape, element, to);
            view(to).copy_(rows.elements(at::cat({rows.of(up), -rows.of(first)}, 1), to));
          }};
}

Weight multiplied(const Weight& weight, double factor) {
  return {weight.shape, weight.origin, [=](int64_t element, std::span<float> to) {
            weight.read(element, to);
            view(to).mul_(factor);
          }};
}

}  // namespace

std::vector<std::string> layers_with_other_scale(const Specs& trained, const Specs& wanted) {
  std::vector<std::string> layers;
  for (const auto& [scope, spec] : trained) {
    for (const std::string& layer : spec.modules) {
      if (spec.scale_of(layer) != wanted.at(scope).scale_of(layer)) layers.push_back(layer);
    }
  }
  return layers;
}

void keep_updates(const Specs& trained, const Specs& wanted, Weights& weights) {
  for (const std::string& layer : layers_with_other_scale(trained, wanted)) {
    const std::string scope = scope_of(layer);
    const double factor = trained.at(scope).scale_of(layer) / wanted.at(scope).scale_of(layer);
    for (const char* up : {kUp, kFirstUp}) {
      const auto found = weights.find(layer + up);
      if (found != weights.end()) found->second = multiplied(found->second, factor);
    }
  }
}

void fold(Specs& specs, Weights& weights) {
  for (auto& [scope, spec] : specs) {
    if (!spec.subtracts()) continue;
    for (const std::string& layer : spec.modules) {
      weights[layer + kDown] =
          join_rows({weights.at(layer + kDown), take(weights, layer + kFirstDown)});
      weights[layer + kUp] =
          beside_negated(weights.at(layer + kUp), take(weights, layer + kFirstUp));
    }
    const double growth = spec.rslora ? std::numbers::sqrt2 : 2;  // which keeps the scale
    spec.rank *= 2;
    spec.alpha *= growth;
    for (auto& [layer, rank] : spec.ranks) rank *= 2;
    for (auto& [layer, alpha] : spec.alphas) alpha *= growth;
    spec.init = "default";
  }
}

void merge(Specs specs, Weights& weights) {
  fold(specs, weights);
  for (const auto& [scope, spec] : specs) {
    for (const std::string& layer : spec.modules) {
      Weight& base = weights.at(layer + ".weight");
      const auto read = [base, down = take(weights, layer + kDown), up = take(weights, layer + kUp),
                         scale = spec.scale_of(layer)](int64_t element, std::span<float> to) {
        base.read(element, to);
        const Rows rows(base.shape, element, to);
        view(to).add_(
            rows.elements(at::mm(rows.of(up), at::tensor(down.load()).view(down.shape)), to),
            scale);
      };
      base = {base.shape, base.origin, read};
    }
  }
}

}  // namespace shardvox::lora
