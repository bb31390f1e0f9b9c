#include "lora/average.h"

#include <ATen/ATen.h>
#include <mutex>

namespace shardvox::lora {
namespace {

/// One layer's factors in each model.
struct Terms {
  std::string layer;
  std::vector<Weight> downs;
  std::vector<Weight> ups;
  std::vector<double> shares;
};

struct Factors {
  at::Tensor down;  ///< A: [rank, inputs]
  at::Tensor up;    ///< B: [outputs, rank]
};

/// [models, rows, columns], in fp64.
at::Tensor load_stacked(const std::vector<Weight>& matrices) {
  std::vector<at::Tensor> all;
  all.reserve(matrices.size());
  for (const Weight& matrix : matrices) all.push_back(at::tensor(matrix.load()).view(matrix.shape));
  return at::stack(all).to(at::kDouble);
}

bool are_all_equal(const at::Tensor& stacked) {
  return stacked.eq(stacked[0]).all().item<bool>();
}

/// The truncated SVD of the mean of B A. That product is never formed: with the factors side by
/// side it is Qb (Rb Ra^T) Qa^T, and the matrix in the middle is small.
Factors nearest_to_mean(const Terms& terms) {
  const at::Tensor downs = load_stacked(terms.downs);
  const at::Tensor ups = load_stacked(terms.ups);
  const at::Tensor given_shares = at::tensor(terms.shares).view({-1, 1, 1});
  const at::Tensor shares = given_shares / given_shares.sum();
  // The product is linear in one factor while the other is frozen.
  if (are_all_equal(downs) || are_all_equal(ups))
    return {(shares * downs).sum(0), (shares * ups).sum(0)};

  const int64_t rank = downs.size(1);
  const auto [q_down, r_down] = at::linalg_qr(downs.flatten(0, 1).t());
  const auto [q_up, r_up] = at::linalg_qr((shares * ups).transpose(0, 1).flatten(1, 2));
  const auto [u, values, v_transposed] =
      at::linalg_svd(at::mm(r_up, r_down.t()), /*full_matrices=*/false);
  const int64_t kept = std::min(rank, values.size(0));

  // A's rows keep their usual length and B takes the singular values, so that training goes on at
  // its former pace, and a direction whose singular value is zero still gets a gradient.
  const at::Tensor row_length = downs.square().sum(-1).mean().sqrt();
  const Factors mean{downs[0].clone(), at::zeros_like(ups[0])};
  mean.down.narrow(0, 0, kept)
      .copy_(at::mm(v_transposed.narrow(0, 0, kept), q_down.t()) * row_length);
  mean.up.narrow(1, 0, kept)
      .copy_(at::mm(q_up, u.narrow(1, 0, kept)) * values.narrow(0, 0, kept) / row_length);
  return mean;
}

/// Holds the layer that was read last, since a writer reads its A and then its B, each in pieces.
class LastLayer {
 public:
  Factors mean_of(const Terms& terms) {
    const std::scoped_lock lock(mutex_);
    if (layer_ == terms.layer) return mean_;
    const Factors mean = nearest_to_mean(terms);
    mean_ = {mean.down.to(at::kFloat).contiguous(), mean.up.to(at::kFloat).contiguous()};
    layer_ = terms.layer;
    return mean_;
  }

 private:
  std::mutex mutex_;
  std::string layer_;
  Factors mean_;
};

}  // namespace

Weights average(const Specs& specs, const std::vector<Weights>& models,
                const std::vector<double>& shares) {
  if (models.size() == 1) return models.front();
  // The start that PiSSA and LoRA-GA subtract is the same in all, so this keeps it.
  Weights means = mean_weights(models, shares);

  const auto last = std::make_shared<LastLayer>();
  for (const auto& [scope, spec] : specs) {
    for (const std::string& layer : spec.modules) {
      Terms terms{.layer = layer, .shares = shares};
      terms.shares.resize(models.size(), 1);
      for (const Weights& model : models) {
        terms.downs.push_back(model.at(layer + kDown));
        terms.ups.push_back(model.at(layer + kUp));
      }
      const auto reader_of = [&](at::Tensor Factors::* factor) {
        return [last, terms, factor](int64_t first, std::span<float> to) {
          const at::Tensor values = last->mean_of(terms).*factor;
          std::copy_n(values.const_data_ptr<float>() + first, to.size(), to.begin());
        };
      };
      means.at(layer + kDown).read = reader_of(&Factors::down);
      means.at(layer + kUp).read = reader_of(&Factors::up);
    }
  }
  return means;
}

Weights blend(const Specs& specs, const Weights& trained, Weights start, double share) {
  // PiSSA and LoRA-GA compute their start, which the trained model holds as its frozen copy.
  for (const auto& [scope, spec] : specs) {
    for (const std::string& layer : spec.modules) {
      if (start.contains(layer + kFirstUp) || !trained.contains(layer + kFirstUp)) continue;
      start[layer + kUp] = trained.at(layer + kFirstUp);
      start[layer + kDown] = trained.at(layer + kFirstDown);
    }
  }
  start.insert(trained.begin(), trained.end());
  return share == 1 ? start : average(specs, {trained, start}, {1 - share, share});
}

}  // namespace shardvox::lora
