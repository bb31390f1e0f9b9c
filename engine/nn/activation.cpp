#include "engine/nn/activation.h"

#include "engine/nn/product.h"

namespace shardvox::nn {

at::Tensor WaitingWork::prepare(const at::Tensor& dy) {
  if (work.empty()) return {};
  if (dropout) dropout->dx = dy;
  return at::empty(dy.sizes(), dy.options());
}

void WaitingWork::finish(const at::Tensor& output) {
  const BelowAutograd plain;
  for (const InputWork& each : std::exchange(work, {})) each(output);
  dropout.reset();
}

SavedInput::SavedInput(const Activation& x, bool may_wait)
    : value_(x.rebuild ? at::Tensor() : x.value), rebuild_(x.rebuild) {
  const bool is_widened = product_type(x.value) != x.value.scalar_type();
  if (may_wait && !is_widened) waiting_ = x.waiting;
}

const at::Tensor& SavedInput::value() {
  if (!value_.defined()) value_ = rebuild_();
  value_ = cast(value_, product_type(value_));
  return value_;
}

void SavedInput::use(InputWork work) {
  if (waiting_) return waiting_->work.push_back(std::move(work));
  const BelowAutograd plain;
  work(value());
}

void SavedInput::use(Dropout dropout, InputWork work) {
  if (waiting_ && !waiting_->dropout) {
    waiting_->dropout = std::move(dropout);
  } else {
    dropout.apply(value());
  }
  use(std::move(work));
}

}  // namespace shardvox::nn
