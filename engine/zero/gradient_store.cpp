#include "engine/zero/gradient_store.h"

#include <c10/util/strides.h>

#include "engine/base/heartbeat.h"
#include "engine/nn/product.h"
#include "kernels/pack.h"
#include "kernels/sum_chunks.h"

namespace shardvox::zero {
namespace {

/// Zeroes all of a bucket but the weights whose first product will write their whole gradient.
void start_bucket(const Block& layout, const at::Tensor& bucket) {
  nn::Tensors gaps;
  int64_t start = 0;
  for (const auto& [parameter, offset] : layout.members) {
    if (!parameter->writes_whole_gradient) continue;
    parameter->gradient_is_unset = true;
    if (offset > start) gaps.push_back(bucket.slice(0, start, offset));
    start = offset + parameter->count();
  }
  if (layout.size > start) gaps.push_back(bucket.slice(0, start, layout.size));
  if (!gaps.empty()) at::_foreach_zero_(gaps);
}

}  // namespace

GradientStore::GradientStore(Context& context) : context_(context), slots_(context.blocks.size()) {
  heartbeat("allocating the gradients");
  int64_t largest = 0;
  for (std::size_t block = 0; block < slots_.size(); ++block) {
    if (!context.blocks[block].trainable) continue;
    slots_[block].kept = context.allocate({}, context.gradient_range(block).count,
                                          context.config.offload_gradients());
    largest = std::max(largest, context.blocks[block].size);
  }
  if (context.placement.ranks == 1) largest = 0;  // nothing is sent or received
  const at::ScalarType comm_dtype = context.comm_format().type;
  const int64_t largest_part = largest / context.levels.front().size;
  received_ = at::empty({context.reduces_by_library() ? largest_part : largest},
                        context.device.options(comm_dtype));
  if (comm_dtype != at::kFloat) packed_ = at::empty({largest}, received_.options());
  partial_norms_ =
      at::zeros({kernels::SumChunks::kPartialSums}, context.device.options(at::kDouble));
}

void GradientStore::begin_step(kernels::NormTotals* norm) {
  norm_ = norm;
  for (Slot& slot : slots_) slot.stale = true;
}

void GradientStore::open(std::size_t block) {
  Slot& slot = slots_[block];
  const Block& layout = context_.blocks[block];
  const bool sharded = context_.shards_gradients();
  if (sharded) retire(kBucketsInFlight);
  // A sharded gradient goes through a borrowed bucket. A whole one is summed where it is kept.
  const at::Tensor bytes =
      sharded ? context_.pool.take(kFloatBytes * layout.size) : slot.kept.memory();
  slot.bucket = bytes.view(at::kFloat);
  const bool fresh = sharded || slot.stale;
  if (!sharded) slot.stale = false;
  context_.on_compute([&layout, bucket = slot.bucket, fresh] {
    const nn::BelowAutograd plain;
    if (fresh) start_bucket(layout, bucket);
    for (const auto& [parameter, offset] : layout.members) {
      parameter->gradient =
          bucket.as_strided(parameter->shape, c10::contiguous_strides(parameter->shape),
                            bucket.storage_offset() + offset);
    }
  });
}

void GradientStore::close(std::size_t block, bool last) {
  context_.on_compute([&layout = context_.blocks[block]] {
    for (const Block::Member& member : layout.members) {
      member.parameter->zero_unset_gradient();
      member.parameter->gradient.reset();
    }
  });
  Slot& slot = slots_[block];
  const at::Tensor bucket = std::move(slot.bucket);
  const bool sharded = context_.shards_gradients();
  if (!sharded && !last) return;

  const bool accumulate = sharded && !slot.stale;
  slot.stale = false;
  const bool offloaded = context_.config.offload_gradients() != Offload::none;
  const Stash shard = slot.kept.part(context_.shard(block).within(context_.gradient_range(block)));
  const at::Tensor bytes = offloaded ? context_.pool.take(shard.bytes()) : shard.memory();
  const at::Tensor sum = bytes.view(at::kFloat);
  if (offloaded && accumulate) {
    context_.io.follow(context_.compute);
    context_.load(shard, bytes);
    context_.comm_stream.follow(context_.io);
  } else {
    context_.comm_stream.follow(context_.compute);
  }
  const bool has_replicas = context_.replicas > 1;
  reduce_scatter(context_.sharding(), bucket, sum, accumulate, /*measure=*/last && !has_replicas);
  if (last && has_replicas) sum_replicas(sum);
  if (!context_.config.shards_optimizer())
    context_.all_gather(context_.sharding(), sum, bucket);  // an all-reduce
  if (offloaded) {
    context_.io.follow(context_.comm_stream);
    context_.store(bytes, shard);
  }
  in_flight_.push_back({bucket, sum, (offloaded ? context_.io : context_.comm_stream).record()});
}

void GradientStore::sum_replicas(const at::Tensor& sum) {
  const LevelRange among = context_.replication();
  const at::Tensor own = context_.own_part(among, sum);
  reduce_scatter(among, sum, own, /*accumulate=*/false, /*measure=*/true);
  context_.all_gather(among, own, sum);
}

void GradientStore::reduce_scatter(LevelRange among, const at::Tensor& bucket,
                                   const at::Tensor& sum, bool accumulate, bool measure) {
  const int last = among.end - 1;
  at::Tensor partial = bucket;
  for (int level = among.first; level < last; ++level) {
    const at::Tensor own = context_.own_part({level, level + 1}, partial);
    reduce_scatter(context_.communicator_of(level), partial, own, /*accumulate=*/false,
                   /*measure=*/false);
    partial = own;
  }
  reduce_scatter(context_.communicator_of(last), partial, sum, accumulate, measure);
}

void GradientStore::reduce_scatter(comm::Communicator& among, const at::Tensor& bucket,
                                   const at::Tensor& sum, bool accumulate, bool measure) {
  const int64_t count = sum.numel();
  if (measure) has_partial_norms_ = true;
  double* const squares = measure ? partial_norms_.data_ptr<double>() : nullptr;
  const kernels::Input received = device::buffer(received_);
  const int64_t bytes = count * received_.element_size();
  context_.bytes_sent += bytes * (among.size() - 1);
  if (context_.reduces_by_library() && among.size() > 1) {
    among.reduce_scatter(bucket.data_ptr<float>(), received_.data_ptr<float>(), count);
    context_.comm_stream.run(
        kernels::SumChunks{{}, received, 0, 1, sum.data_ptr<float>(), count, accumulate, squares});
    return;
  }
  const kernels::Input all = device::buffer(bucket);
  if (among.size() > 1) {
    if (packed_.defined())
      context_.comm_stream.run(kernels::Pack{all, device::buffer(packed_), bucket.numel()});
    among.all_to_all(packed_.defined() ? packed_.data_ptr() : all.data, received_.data_ptr(),
                     bytes);
  }
  context_.comm_stream.run(kernels::SumChunks{received, all + among.rank() * count, among.rank(),
                                              among.size(), sum.data_ptr<float>(), count,
                                              accumulate, squares});
}

void GradientStore::wait() {
  retire(0);
  if (!has_partial_norms_) return;
  has_partial_norms_ = false;
  context_.compute.run(
      kernels::TotalSquares{partial_norms_.data_ptr<double>(), partial_norms_.numel(), norm_});
}

void GradientStore::retire(std::size_t keep) {
  for (; in_flight_.size() > keep; in_flight_.pop_front()) {
    Reduction& oldest = in_flight_.front();
    context_.compute_after(oldest.done);
    context_.pool.give(oldest.bucket);  // the pool ignores a tensor that it did not lend
    context_.pool.give(oldest.sum);
  }
}

}  // namespace shardvox::zero
