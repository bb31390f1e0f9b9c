#include "engine/nn/vocabulary.h"

#include <algorithm>
#include <limits>

#include "engine/base/error.h"
#include "engine/device/device.h"
#include "engine/nn/autograd.h"
#include "engine/nn/product.h"
#include "engine/nn/transfer.h"
#include "kernels/softmax_slice.h"

namespace shardvox::nn {
namespace {

constexpr int64_t kRowMultiple = 256;  // keeps every slice aligned for products and quantisation

/// cuBLAS and the softmax take slower kernels for a number of rows that 8 does not divide. So a
/// large slice leaves its last few rows to one of their own.
int64_t without_unaligned_tail(int64_t rows) {
  constexpr int64_t kAligned = 8;
  constexpr int64_t kLarge = 16 * kRowMultiple;
  return rows > kLarge && rows % kAligned != 0 ? rows - rows % kRowMultiple : rows;
}

int64_t first_token(const Parameter& slice) {
  return slice.first / slice.shape[1];
}

at::Tensor read_rows(const Parameter& slice, std::span<const int64_t> ids) {
  const int64_t width = slice.shape[1];
  const at::Tensor rows = at::empty({std::ssize(ids), width});
  const std::span<float> all(rows.data_ptr<float>(), rows.numel());
  for (int64_t i = 0; i < std::ssize(ids); ++i)
    slice.source.read(ids[i] * width, all.subspan(i * width, width));
  return cast(upload(rows, slice.value.device()), slice.value.scalar_type());
}

at::Tensor embed_slice(const at::Tensor& x, const Parameter& slice, const Tokens& tokens) {
  const auto index_of = [&](int64_t id) {
    return std::ranges::lower_bound(tokens.host_ids, id) - tokens.host_ids.begin();
  };
  const int64_t begin = index_of(first_token(slice));
  const int64_t count = index_of(first_token(slice) + slice.shape[0]) - begin;
  if (count == 0) return x;
  const at::Tensor ids = tokens.ids.narrow(0, begin, count) - first_token(slice);
  const at::Tensor rows = tokens.rows.narrow(0, begin, count);
  const Backward backward = [=, &slice](const Tensors& dy) {
    if (slice.trainable)
      slice.gradient.index_add_(0, ids, cast(dy[0].index_select(0, rows), at::kFloat));
    return dy;
  };
  return differentiable({x, slice.value}, [&] {
    // Through an alias with its own version counter: the rows were placeholders that no op saved.
    x.variable_data().index_copy_(
        0, rows,
        slice.streamed ? read_rows(slice, std::span(tokens.host_ids).subspan(begin, count))
                       : slice.value.index_select(0, ids));
    return std::pair{Tensors{x}, backward};
  })[0];
}

/// What passes from one slice of the loss to the next.
///
/// The gradient of the hidden states is (the probability-weighted sum of the table's rows) minus
/// (the target's row). Both are built up on the way forward, as flash attention does with its
/// values, so a frozen table is neither gathered nor multiplied again on the way back.
enum Slot : std::uint8_t {
  kHidden,
  kLogSum,       // differentiable, when the table trains
  kTargetLogit,  // differentiable, when the table trains
  kMaxOtherLogit,
  kOtherRows,  // these two exist only if the hidden states need a gradient
  kTargetRow,
};

Tensors start_loss(const at::Tensor& hidden) {
  const at::TensorOptions fp32 = hidden.options().dtype(at::kFloat);
  const Tensors per_label =
      at::full({3, hidden.size(0)}, -std::numeric_limits<float>::infinity(), fp32).unbind();
  Tensors state{hidden, per_label[0], per_label[1], per_label[2]};
  if (hidden.requires_grad()) {
    state.push_back(at::empty(hidden.sizes(), fp32));
    state.push_back(at::empty(hidden.sizes(), hidden.options()));
  }
  return state;
}

/// Room for a kernel's output in `type`: the logits themselves if they have it.
at::Tensor in_place_if(const at::Tensor& logits, at::ScalarType type) {
  return type == at::kFloat ? logits : at::empty(logits.sizes(), logits.options().dtype(type));
}

const int64_t* ids_in(const at::Tensor& targets) {
  return targets.is_meta() ? nullptr : targets.const_data_ptr<int64_t>();
}

/// Adds to the gradient of a slice of the table. `log_sum` is that over all slices.
void slice_backward(const Parameter& slice, const at::Tensor& hidden, const at::Tensor& targets,
                    const at::Tensor& log_sum, const at::Tensor& dlog_sum,
                    const at::Tensor& dtarget_logit) {
  const BelowAutograd plain;
  const at::ScalarType wide = product_type(hidden);
  const at::Tensor wide_hidden = cast(hidden, wide);
  const at::Tensor logits = multiply(wide_hidden, cast(slice.value, wide).t(), at::kFloat);
  const at::Tensor dlogits = in_place_if(logits, wide);
  kernels::run(
      kernels::SoftmaxSliceBackward{device::floats(logits), ids_in(targets), first_token(slice),
                                    device::floats(log_sum), device::floats(dlog_sum),
                                    device::floats(dtarget_logit), device::buffer(dlogits),
                                    hidden.size(0), slice.shape[0]},
      device::stream_of(hidden));
  multiply_into(slice.gradient, 1, dlogits.t(), wide_hidden);
}

/// Updates the state in place.
void slice_forward(const Tensors& state, const Parameter& slice, const at::Tensor& targets) {
  const BelowAutograd plain;
  const at::Tensor& hidden = state[kHidden];
  const at::ScalarType wide = product_type(hidden);
  const at::Tensor table = cast(slice.value, wide);
  const at::Tensor logits = multiply(cast(hidden, wide), table.t(), at::kFloat);
  const at::Tensor others = in_place_if(logits, wide);
  kernels::SoftmaxSlice op{.logits = device::floats(logits),
                           .targets = ids_in(targets),
                           .first = first_token(slice),
                           .others = device::buffer(others),
                           .log_sum = device::floats(state[kLogSum]),
                           .picked = device::floats(state[kTargetLogit]),
                           .rival = device::floats(state[kMaxOtherLogit]),
                           .rows = hidden.size(0),
                           .width = slice.shape[0]};
  const bool needs_rows = state.size() > kOtherRows;
  const bool is_first = slice.first == 0;
  if (needs_rows) {
    op.other_rows = is_first ? nullptr : device::floats(state[kOtherRows]);
    op.target_rows = device::buffer(state[kTargetRow]);
    op.table = device::buffer(slice.value);
    op.hidden = hidden.size(1);
  }
  kernels::run(op, device::stream_of(hidden));
  if (needs_rows) multiply_into(state[kOtherRows], is_first ? 0 : 1, others, table);
}

Tensors fold_slice(Tensors state, const Parameter& slice, const at::Tensor& targets) {
  // Later slices overwrite `log_sum`, so by the backward pass it is final. The gradients of the
  // final sums therefore reach every slice unchanged.
  const Backward backward = [&slice, targets, hidden = state[kHidden].detach(),
                             log_sum = state[kLogSum].detach()](const Tensors& gradients) {
    slice_backward(slice, hidden, targets, log_sum, gradients[0].contiguous(),
                   gradients[1].contiguous());
    return gradients;
  };
  const Tensors sums = differentiable({state[kLogSum], state[kTargetLogit], slice.value}, [&] {
    slice_forward(state, slice, targets);
    return std::pair{Tensors{state[kLogSum], state[kTargetLogit]}, backward};
  });
  state[kLogSum] = sums[0];
  state[kTargetLogit] = sums[1];
  return state;
}

/// The chain is the hidden states and, after the first slice, the logits.
Tensors add_logits(Tensors chain, const Parameter& slice, int64_t vocabulary) {
  const BelowAutograd plain;
  if (slice.first == 0) {
    const at::Tensor hidden = cast(chain[0], product_type(chain[0]));
    chain = {hidden, hidden.new_empty({hidden.size(0), vocabulary}, at::kFloat)};
  }
  multiply_by_weight(chain[1].narrow(1, first_token(slice), slice.shape[0]), 0, chain[0],
                     slice.value);
  return chain;
}

Tensors finish_loss(const Tensors& state) {
  const at::Tensor predicted = (state[kTargetLogit] > state[kMaxOtherLogit]).sum(at::kFloat);
  const at::Tensor loss =
      differentiable({state[kHidden], state[kLogSum], state[kTargetLogit]}, [&] {
        const at::Tensor losses = state[kLogSum] - state[kTargetLogit];
        at::Tensor slope;
        if (state.size() > kOtherRows)
          slope = state[kOtherRows].addcmul_(at::expm1(-losses).unsqueeze(1), state[kTargetRow]);
        const Backward backward =
            [slope, labels = losses.size(0), type = state[kHidden].scalar_type(),
             table_trains = state[kLogSum].requires_grad()](const Tensors& scale) -> Tensors {
          const at::Tensor dhidden = slope.defined() ? cast(slope.mul_(scale[0]), type) : slope;
          if (!table_trains) return {dhidden};
          const at::Tensor dlog_sum = scale[0].expand({labels}).contiguous();
          return {dhidden, dlog_sum, -dlog_sum};
        };
        return std::pair{Tensors{losses.sum()}, backward};
      })[0];
  return {loss, predicted};
}

}  // namespace

Tokens::Tokens(std::vector<std::pair<int64_t, int64_t>> placed, at::Device device) {
  std::ranges::sort(placed);
  std::vector<int64_t> host_rows;
  for (const auto& [id, row] : placed) {
    host_ids.push_back(id);
    host_rows.push_back(row);
  }
  ids = upload(at::tensor(host_ids), device);
  rows = upload(at::tensor(host_rows), device);
}

Vocabulary::Vocabulary(Model& model, const std::string& name, int64_t size, int64_t width,
                       int64_t slice_elements)
    : size_(size) {
  const int64_t rows = std::max(kRowMultiple, slice_elements / width / kRowMultiple * kRowMultiple);
  const Weight initial = model.random(name, {size, width}, 0.035);  // a deviation of 0.02
  for (int64_t row = 0; row < size; row += slices_.back()->shape[0]) {
    Parameter& slice = model.add_parameter(name, initial);
    slice.shape[0] = without_unaligned_tail(std::min(rows, size - row));
    slice.first = row * width;
    slices_.push_back(&slice);
  }
}

void Vocabulary::add_embedding(Model& model,
                               const std::function<const Tokens&(const Batch&)>& tokens) const {
  for (Parameter* slice : slices_) {
    Unit& unit = model.add_unit(fmt::format("the embedding from token {}", first_token(*slice)));
    unit.uses.push_back({slice, Unit::Reread::never, /*rows_only=*/true});
    unit.repeatable = false;
    unit.forward = [=](const Tensors& x, const Batch& batch) {
      return Tensors{embed_slice(x[0], *slice, tokens(batch))};
    };
  }
}

void Vocabulary::add_loss(Model& model,
                          const std::function<const at::Tensor&(const Batch&)>& targets) const {
  for (Parameter* slice : slices_) {
    Unit& unit = model.add_unit(fmt::format("the output layer from token {}", first_token(*slice)));
    unit.uses.push_back({slice, Unit::Reread::if_trainable});
    unit.repeatable = false;
    unit.forward = [=, size = size_](Tensors state, const Batch& batch) {
      if (!targets(batch).defined()) return add_logits(std::move(state), *slice, size);
      return fold_slice(slice->first == 0 ? start_loss(state[0]) : std::move(state), *slice,
                        targets(batch));
    };
  }
  Unit& unit = model.add_unit("the loss");
  unit.repeatable = false;
  unit.forward = [](const Tensors& state, const Batch&) { return finish_loss(state); };
}

at::Tensor Vocabulary::label_losses(const Tensors& chain) {
  return chain.at(kLogSum) - chain.at(kTargetLogit);
}

}  // namespace shardvox::nn
