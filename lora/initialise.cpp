#include "lora/initialise.h"

#include "engine/base/heartbeat.h"
#include "engine/nn/linear.h"

namespace shardvox::lora {
namespace {

using Origin = nn::Parameter::Origin;

constexpr int kPowerSteps = 4;
constexpr int64_t kSketchRanks = 4;  // LoRA-GA needs 2 * rank vectors, and samples twice as many
constexpr double kSmallestEigenvalue = 1e-30;

struct Layer {
  nn::Linear* linear;
  std::size_t part;
  int64_t rank;
  double scale;

  const std::string& name() const { return linear->parts()[part].name; }
  int64_t inputs() const { return linear->inputs().front(); }
  int64_t outputs() const { return linear->parts()[part].outputs; }
};

std::vector<Layer> waiting(nn::Model& model, const Specs& specs, const std::string& init) {
  std::set<std::string> unset;
  for (const nn::Parameter& parameter : model.parameters()) {
    if (parameter.origin == Origin::initial) unset.insert(parameter.name);
  }
  std::vector<Layer> layers;
  for (const auto& linear : model.linears()) {
    for (std::size_t part = 0; part < linear->parts().size(); ++part) {
      const std::string& name = linear->parts()[part].name;
      if (!unset.contains(name + kFirstDown)) continue;
      const Spec& spec = specs.at(name.substr(0, name.find('.')));
      if (spec.init != init) continue;
      const Layer& layer =
          layers.emplace_back(Layer{linear.get(), part, spec.rank_of(name), spec.scale_of(name)});
      const int64_t most = std::min(layer.inputs(), layer.outputs()) / (init == "pissa" ? 1 : 2);
      if (layer.rank > most)
        throw InputError("lora.init = {} allows {} a rank of at most {}; lower lora.rank", init,
                         name, most);
    }
  }
  return layers;
}

/// One rank computes each result, since two might round their way to different singular vectors.
nn::Tensors share_out(const Ranks& ranks, const std::vector<Layer>& layers,
                      const std::function<Shape(std::size_t)>& shape,
                      const std::function<at::Tensor(std::size_t)>& compute) {
  nn::Tensors results;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    results.push_back(std::cmp_equal(i % ranks.size, ranks.rank) ? compute(i)
                                                                 : at::zeros(shape(i)));
    heartbeat("finding the adapters' start");
  }
  for (at::Tensor& result : results) result = ranks.sum(result);
  return results;
}

/// Each column's sign is free, so it is fixed by its largest element.
at::Tensor with_fixed_signs(const at::Tensor& columns) {
  return columns * columns.gather(0, columns.abs().argmax(0, /*keepdim=*/true)).sign();
}

/// `factors` holds B above the transpose of A.
void set_factors(nn::Model& model, const std::vector<Layer>& layers,
                 const std::function<at::Tensor(std::size_t)>& factors, const Ranks& ranks) {
  const auto shape = [&](std::size_t i) {
    return Shape{layers[i].outputs() + layers[i].inputs(), layers[i].rank};
  };
  const auto weight = [](const at::Tensor& tensor) {
    const at::Tensor dense = tensor.contiguous();
    return memory_weight(dense.sizes().vec(), {dense.const_data_ptr<float>(),
                                               dense.const_data_ptr<float>() + dense.numel()});
  };
  const nn::Tensors all = share_out(ranks, layers, shape, factors);
  Weights weights;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    const nn::Tensors both = all[i].split_with_sizes({layer.outputs(), layer.inputs()});
    const Weight up = weight(both[0]);
    const Weight down = weight(both[1].t());
    weights.insert({{layer.name() + kUp, up},
                    {layer.name() + kFirstUp, up},
                    {layer.name() + kDown, down},
                    {layer.name() + kFirstDown, down}});
  }
  model.load(weights, Origin::loaded);
}

at::Tensor principal_factors(const Layer& layer) {
  const Weight& source = layer.linear->weights()[layer.part]->source;
  const at::Tensor weight = at::tensor(source.load()).view(source.shape).to(at::kDouble);
  // The smaller Gram matrix gives one side's vectors, many times sooner than a whole SVD.
  const bool tall = layer.outputs() > layer.inputs();
  const at::Tensor wide = tall ? weight.t() : weight;
  const auto [squares, vectors] = at::linalg_eigh(at::mm(wide, wide.t()));
  const at::Tensor values =
      squares.flip(0).narrow(0, 0, layer.rank).clamp_min(kSmallestEigenvalue).sqrt();
  const at::Tensor short_vectors = with_fixed_signs(vectors.flip(1).narrow(1, 0, layer.rank));
  const at::Tensor long_vectors = at::mm(wide.t(), short_vectors) / values;
  const at::Tensor& u = tall ? long_vectors : short_vectors;
  const at::Tensor& v = tall ? short_vectors : long_vectors;
  return at::cat({u, v}) * (values / layer.scale).sqrt();
}

/// Each layer's gradient times its `factors`, or its transpose times them.
nn::Tensors multiply_gradients(const std::vector<Layer>& layers, nn::Tensors factors,
                               bool transposed, const Ranks& ranks,
                               const std::function<void()>& run_backward) {
  nn::Tensors products;
  std::map<nn::Linear*, std::vector<std::size_t>> by_linear;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    products.push_back(
        at::zeros({transposed ? layers[i].inputs() : layers[i].outputs(), factors[i].size(1)}));
    by_linear[layers[i].linear].push_back(i);
  }
  for (const auto& [linear, indices] : by_linear) {
    linear->set_observer([&, own = indices](const at::Tensor& input, const at::Tensor& all) {
      for (const std::size_t i : own) {
        const at::Tensor x = input.detach().to(at::kFloat);
        const at::Tensor dy =
            all.detach()
                .narrow(1, layers[i].linear->column(layers[i].part), layers[i].outputs())
                .to(at::kFloat);
        factors[i] = factors[i].to(x.device());
        products[i] = products[i].to(x.device());
        // The gradient is dy^T x, and is never formed.
        const at::Tensor& outer = transposed ? x : dy;
        const at::Tensor& inner = transposed ? dy : x;
        products[i].addmm_(outer.t(), at::mm(inner, factors[i]));
      }
    });
  }
  run_backward();
  for (const auto& [linear, indices] : by_linear) linear->set_observer({});
  for (at::Tensor& product : products) product = ranks.sum(product);
  return products;
}

}  // namespace

bool awaits(nn::Model& model, const Specs& specs, const std::string& init) {
  return !waiting(model, specs, init).empty();
}

void start_from_weights(nn::Model& model, const Specs& specs, const Ranks& ranks) {
  const std::vector<Layer> layers = waiting(model, specs, "pissa");
  set_factors(model, layers, [&](std::size_t i) { return principal_factors(layers[i]); }, ranks);
}

void start_from_gradients(nn::Model& model, const Specs& specs, double gamma, const Ranks& ranks,
                          const std::function<void()>& run_backward) {
  const std::vector<Layer> layers = waiting(model, specs, "lora_ga");
  const auto orthonormal = [&](const nn::Tensors& all) {
    return share_out(
        ranks, layers, [&](std::size_t i) { return all[i].sizes().vec(); },
        [&](std::size_t i) { return std::get<0>(at::linalg_qr(all[i].to(at::kDouble))); });
  };
  // A randomised SVD: `left` comes to span the leading left vectors, and `right` is G^T left.
  nn::Tensors left;
  nn::Tensors right;
  for (const Layer& layer : layers) {
    const Shape shape{layer.inputs(),
                      std::min({kSketchRanks * layer.rank, layer.inputs(), layer.outputs()})};
    right.push_back(at::tensor(model.random(layer.name(), shape, 1).load()).view(shape));
  }
  for (int step = 0; step <= kPowerSteps; ++step) {
    left = orthonormal(
        multiply_gradients(layers, orthonormal(right), /*transposed=*/false, ranks, run_backward));
    right = multiply_gradients(layers, left, /*transposed=*/true, ranks, run_backward);
  }
  const auto factors = [&](std::size_t i) {
    const Layer& layer = layers[i];
    if (!right[i].isfinite().all().item<bool>())
      throw InputError(
          "lora.init = lora_ga: the gradient of {} is not finite; use a wider train.precision",
          layer.name());
    const auto [v, values, rotation] =
        at::linalg_svd(right[i].to(at::kDouble), /*full_matrices=*/false);
    const at::Tensor u = at::mm(left[i].to(at::kDouble), rotation.t());
    // A takes the first vectors and B the next, so that one step moves along both sets.
    return at::cat({with_fixed_signs(u.narrow(1, layer.rank, layer.rank)),
                    with_fixed_signs(v.narrow(1, 0, layer.rank))}) *
           (std::pow(static_cast<double>(layer.outputs()), 0.25) / std::sqrt(gamma));
  };
  set_factors(model, layers, factors, ranks);
}

}  // namespace shardvox::lora
