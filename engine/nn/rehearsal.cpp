#include "engine/nn/rehearsal.h"

#include <torch/library.h>

namespace shardvox::nn {
namespace {

// LibTorch knows the output shapes of most operators, and leaves these to Python.

at::Tensor relu(const at::Tensor& x) {
  return at::empty_like(x);
}

at::Tensor index_select(const at::Tensor& x, int64_t dimension, const at::Tensor& index) {
  std::vector<int64_t> shape = x.sizes().vec();
  shape.at(at::maybe_wrap_dim(dimension, x.dim())) = index.numel();
  return x.new_empty(shape);
}

at::Tensor unfold_backward(const at::Tensor& gradient, at::IntArrayRef input_shape,
                           int64_t /*dimension*/, int64_t /*size*/, int64_t /*step*/) {
  return gradient.new_empty(input_shape);
}

void count_convolution(const at::Tensor& output, const at::Tensor& weight) {
  Rehearsal::count({.product_flop = static_cast<double>(2 * output.numel() * weight[0].numel())});
}

at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight,
                       const std::optional<at::Tensor>& /*bias*/, at::IntArrayRef stride,
                       at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                       at::IntArrayRef /*output_padding*/, int64_t /*groups*/) {
  TORCH_CHECK(!transposed, "a transposed convolution has no shape rule");
  constexpr int64_t kFirstSpatial = 2;  // after the batch and the channels
  std::vector<int64_t> shape{x.size(0), weight.size(0)};
  for (int64_t axis = 0; axis < x.dim() - kFirstSpatial; ++axis) {
    const int64_t reach = dilation[axis] * (weight.size(kFirstSpatial + axis) - 1) + 1;
    const int64_t padded = x.size(kFirstSpatial + axis) + 2 * padding[axis];
    shape.push_back((padded - reach) / stride[axis] + 1);
  }
  const at::MemoryFormat order = x.suggest_memory_format() == at::MemoryFormat::Contiguous
                                     ? weight.suggest_memory_format()
                                     : x.suggest_memory_format();
  const at::Tensor output = at::empty(shape, x.options(), order);
  count_convolution(output, weight);
  return output;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> convolution_backward(
    const at::Tensor& gradient, const at::Tensor& x, const at::Tensor& weight,
    at::IntArrayRef /*stride*/, at::IntArrayRef /*padding*/, at::IntArrayRef /*dilation*/,
    bool /*transposed*/, at::IntArrayRef /*output_padding*/, int64_t /*groups*/,
    std::array<bool, 3> wanted) {
  const auto [wants_x, wants_weight, wants_bias] = wanted;
  if (wants_x) count_convolution(gradient, weight);
  if (wants_weight) count_convolution(gradient, weight);
  return {wants_x ? at::empty_like(x) : at::Tensor(),
          wants_weight ? at::empty_like(weight) : at::Tensor(),
          wants_bias ? weight.new_empty({weight.size(0)}) : at::Tensor()};
}

torch::Library add_shape_rules() {
  torch::Library rules(torch::Library::IMPL, "aten", c10::DispatchKey::Meta, __FILE__, __LINE__);
  rules.impl("relu", relu);
  rules.impl("index_select", index_select);
  rules.impl("unfold_backward", unfold_backward);
  rules.impl("convolution_overrideable", convolution);
  rules.impl("convolution_backward_overrideable", convolution_backward);
  return rules;
}

}  // namespace

/// LibTorch asks one allocator for all meta tensors, so it finds the tally by thread.
class Rehearsal::Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    const std::shared_ptr<Tally>& tally = current();
    if (!tally || bytes == 0) return {nullptr, at::kMeta};
    const std::size_t offset = tally->arena.take(bytes).value();
    auto loan = std::make_unique<Loan>(Loan{tally, offset, static_cast<int64_t>(bytes)});
    tally->live += loan->bytes;
    tally->work.bytes += static_cast<double>(bytes);
    const int64_t held = tally->for_gpu ? tally->live : static_cast<int64_t>(offset + bytes);
    tally->peak = std::max(tally->peak, held);
    return {nullptr, loan.release(), &repay, at::kMeta};
  }

  void copy_data(void* /*to*/, const void* /*from*/, std::size_t /*count*/) const override {}

 private:
  struct Loan {
    std::shared_ptr<Tally> tally;  ///< a tensor may outlive its rehearsal
    std::size_t offset;
    int64_t bytes;
  };

  static void repay(void* context) {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(context));
    loan->tally->live -= loan->bytes;
    loan->tally->arena.give_back(loan->offset, loan->bytes);
  }
};

std::shared_ptr<Rehearsal::Tally>& Rehearsal::current() {
  thread_local std::shared_ptr<Tally> tally;
  return tally;
}

Rehearsal::Rehearsal(bool for_gpu) : tally_(std::make_shared<Tally>(Tally{for_gpu})) {
  static Allocator allocator;
  static const torch::Library shape_rules = add_shape_rules();
  c10::SetAllocator(at::kMeta, &allocator, /*priority=*/1);
  current() = tally_;
}

Rehearsal::~Rehearsal() {
  current().reset();
}

void Rehearsal::count(const Work& work) {
  if (!current()) return;
  current()->work.product_flop += work.product_flop;
  current()->work.attention_flop += work.attention_flop;
}

bool is_gpu(at::Device device) {
  if (!device.is_meta()) return device.is_cuda();
  return Rehearsal::current() && Rehearsal::current()->for_gpu;
}

}  // namespace shardvox::nn
