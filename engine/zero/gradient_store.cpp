#include "engine/zero/gradient_store.h"

#include "kernels/pack.h"
#include "kernels/sum_chunks.h"

namespace shardvox::zero {
namespace {

/// Buckets that may still be on the wire while the next one fills.
constexpr std::size_t kInFlight = 2;

}  // namespace

GradientStore::GradientStore(Context& context) : context_(context), slots_(context.blocks.size()) {
  const Config& config = context.config;
  const bool fp32 = config.reduce_in_fp32 || context.type == at::kFloat;
  by_library_ = config.reduce == Config::Reduce::library ||
                (config.reduce == Config::Reduce::automatic && fp32 &&
                 context.runtime.device->torch().is_cuda());
  wire_ = fp32 || by_library_ ? at::kFloat : context.type;

  int64_t largest = 0;
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    const Block& block = context.blocks[index];
    if (!block.trainable) continue;
    slots_[index].kept = context.zeros(
        config.shards_gradients() ? context.shard(index).count : block.size, at::kFloat);
    largest = std::max(largest, block.size);
  }
  const at::TensorOptions options = context.runtime.device->options(wire_);
  received_ = at::empty({by_library_ ? largest / context.comm.size() : largest}, options);
  if (wire_ != at::kFloat) packed_ = at::empty({largest}, options);
}

at::Tensor GradientStore::reduced(std::size_t block, Range range) const {
  if (context_.config.shards_gradients()) range.begin -= context_.shard(block).begin;
  return part(slots_[block].kept, range);
}

void GradientStore::begin_step() {
  for (Slot& slot : slots_) slot.stale = true;
}

void GradientStore::open(std::size_t block) {
  Slot& slot = slots_[block];
  if (context_.config.shards_gradients()) {
    retire(kInFlight);
    slot.bucket = context_.pool.take(context_.blocks[block].size, at::kFloat).zero_();
  } else {
    slot.bucket = std::exchange(slot.stale, false) ? slot.kept.zero_() : slot.kept;
  }
  for (const auto& [parameter, offset] : context_.blocks[block].members) {
    parameter->gradient = part(slot.bucket, {offset, parameter->count()}).view(parameter->shape);
  }
}

void GradientStore::close(std::size_t block, bool last) {
  for (const Block::Member& member : context_.blocks[block].members)
    member.parameter->gradient.reset();
  Slot& slot = slots_[block];
  const at::Tensor bucket = std::move(slot.bucket);
  const bool sharded = context_.config.shards_gradients();
  if (!sharded && !last) return;

  const at::Tensor sum = reduced(block, context_.shard(block));
  context_.comm_after_compute();
  reduce_scatter(bucket, sum, sharded && !std::exchange(slot.stale, false));
  if (!context_.config.shards_optimizer()) context_.all_gather(sum, bucket);  // an all-reduce
  in_flight_.push_back({bucket, context_.comm.stream().record()});
}

void GradientStore::reduce_scatter(const at::Tensor& bucket, const at::Tensor& sum,
                                   bool accumulate) {
  comm::Communicator& comm = context_.comm;
  const int64_t count = sum.numel();
  const kernels::Input received = device::buffer(received_);
  const int64_t bytes = count * received_.element_size();
  context_.bytes_sent += bytes * (comm.size() - 1);
  if (by_library_) {
    comm.reduce_scatter(bucket.data_ptr<float>(), received_.data_ptr<float>(), count);
    comm.stream().run(
        kernels::SumChunks{{}, received, 0, 1, sum.data_ptr<float>(), count, accumulate});
    return;
  }
  const kernels::Input all = device::buffer(bucket);
  if (packed_.defined())
    comm.stream().run(kernels::Pack{all, device::buffer(packed_), bucket.numel()});
  comm.all_to_all(packed_.defined() ? packed_.data_ptr() : all.data, received_.data_ptr(), bytes);
  comm.stream().run(kernels::SumChunks{received, all + comm.rank() * count, comm.rank(),
                                       comm.size(), sum.data_ptr<float>(), count, accumulate});
}

void GradientStore::retire(std::size_t keep) {
  for (; in_flight_.size() > keep; in_flight_.pop_front())
    context_.compute_after(in_flight_.front().done);
}

int64_t GradientStore::bytes() const {
  int64_t total = 0;
  for (const Slot& slot : slots_)
    total += slot.kept.defined() ? static_cast<int64_t>(slot.kept.nbytes()) : 0;
  return total;
}

}  // namespace shardvox::zero
