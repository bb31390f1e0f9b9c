#include "engine/plan/footprint.h"

#include "engine/base/log.h"
#include "engine/plan/step_walk.h"
#include "engine/zero/optimizer_store.h"

namespace shardvox::zero {
namespace {

void count_state(Footprint& sum, const Partition& partition) {
  const Config& config = partition.config;
  const auto in = [&](Offload offload) -> StateBytes& {
    if (offload == Offload::disk) return sum.disk;
    return offload == Offload::cpu && partition.cuda ? sum.host : sum.device;
  };
  for (std::size_t index = 0; index < partition.blocks.size(); ++index) {
    const Block& block = partition.blocks[index];
    if (!is_streamed(config, block))
      in(partition.parameter_offload(index)).parameters +=
          partition.parameter_format(index).bytes(partition.parameter_range(index).count);
    if (!block.trainable) continue;
    in(config.offload_gradients()).gradients += kFloatBytes * partition.gradient_range(index).count;
    const int64_t owned = partition.optimizer_range(index).count;
    in(config.offload_optimizer).optimizer +=
        2 * partition.moment_format(kernels::Quantisation::mean8).bytes(owned) +
        (partition.type == at::kFloat ? 0 : kFloatBytes * owned);
  }
}

/// Takes from a pool of tensors without memory what the stores will take, and adds up what they
/// send.
class BufferCounter final : public StepCounter {
 public:
  explicit BufferCounter(const Partition& partition)
      : partition_(partition), held_(partition.blocks.size()) {}

  int64_t pooled() const { return pool_.bytes(); }
  /// The traffic that each round repeats.
  const Traffic& sent() const { return sent_; }

  void fetch(std::size_t block, bool is_held) override {
    if (is_held) return;
    held_[block].gathered = take(partition_.parameter_format(block), block);
    sent_ += partition_.traffic_to_fetch(block);
  }

  void acquire(std::size_t block) override {
    if (partition_.parameter_format(block).is_quantised())
      held_[block].decoded = take({partition_.type}, block);
  }

  void release(std::size_t block, bool is_held) override {
    pool_.give(held_[block].decoded);
    if (!is_held) pool_.give(held_[block].gathered);
  }

  void open_bucket(std::size_t block, bool /*is_fresh*/) override {
    if (partition_.shards_gradients()) held_[block].bucket = take({at::kFloat}, block);
  }

  void start_reduction(std::size_t block, bool /*is_last*/) override {
    in_flight_.push_back({held_[block].bucket});
    if (partition_.config.offload_gradients() != Offload::none)
      in_flight_.back().sum = pool_.take(kFloatBytes * partition_.shard(block).count);
    if (partition_.shards_gradients()) sent_ += partition_.traffic_to_reduce(block);
  }

  void finish_reduction() override {
    pool_.give(in_flight_.front().bucket);
    pool_.give(in_flight_.front().sum);
    in_flight_.pop_front();
  }

 private:
  struct Held {
    at::Tensor gathered;
    at::Tensor decoded;
    at::Tensor bucket;
  };
  struct Reduction {
    at::Tensor bucket;
    at::Tensor sum;
  };

  at::Tensor take(Format format, std::size_t block) {
    return pool_.take(format.bytes(partition_.blocks[block].size));
  }

  const Partition& partition_;
  device::Pool pool_{at::kMeta};
  std::vector<Held> held_;  ///< by block
  std::deque<Reduction> in_flight_;
  Traffic sent_;
};

BufferCounter count_buffers(const nn::Model& model, const Partition& partition, bool train,
                            std::size_t rounds) {
  BufferCounter counter(partition);
  walk_step(partition, plan_round(model, partition.blocks, partition.config, train), rounds,
            counter);
  return counter;
}

/// All the blocks as they are stored, and one decoded.
int64_t gathered_bytes(const Partition& partition) {
  int64_t stored = 0;
  int64_t decoded = 0;
  for (std::size_t index = 0; index < partition.blocks.size(); ++index) {
    const Format format = partition.parameter_format(index);
    const int64_t size = partition.blocks[index].size;
    if (partition.is_fetched(index)) stored += format.bytes(size);
    if (format.is_quantised()) decoded = std::max(decoded, Format{format.type}.bytes(size));
  }
  return stored + decoded;
}

/// What a GradientStore holds to reduce blocks of up to `elements`.
int64_t reduction_bytes(const Partition& partition, int64_t elements) {
  if (partition.placement.ranks == 1) return 0;
  if (partition.reduces_by_library()) return kFloatBytes * elements / partition.levels.front().size;
  const Format sent = partition.comm_format();
  const int64_t received = sent.bytes(elements);
  const int64_t packed = sent.type == at::kFloat ? 0 : sent.bytes(elements);
  return received + packed;
}

/// What an OptimizerStore holds to update state that is offloaded or quantised.
int64_t optimizer_window_bytes(const Partition& partition) {
  constexpr int64_t kWindows = 2;  // one is updated while the other is read or written
  constexpr int64_t kMoments = 2;
  constexpr int64_t kArrays = kMoments + 2;  // with the weights and the gradient
  const Config& config = partition.config;
  int64_t arrays = 0;
  if (config.offload_optimizer == Offload::disk && !partition.cuda) arrays += kWindows * kArrays;
  if (config.moments == Config::Moments::int8) arrays += kMoments;
  return arrays * kFloatBytes * OptimizerStore::window_elements(partition);
}

}  // namespace

Footprint::Footprint(const nn::Model& model, const Partition& partition, int64_t rounds)
    : unit_major(partition.config.unit_major) {
  count_state(*this, partition);
  const BufferCounter round = count_buffers(model, partition, /*train=*/true, /*rounds=*/1);
  per_round = round.sent();
  pooled = round.pooled();
  // A round starts while the last one's buckets are still in flight.
  if (rounds > 1 && !unit_major)
    pooled = count_buffers(model, partition, /*train=*/true, /*rounds=*/2).pooled();
  inference_buffers = count_buffers(model, partition, /*train=*/false, /*rounds=*/1).pooled();
  gathered_inference_buffers = gathered_bytes(partition);

  int64_t largest = 0;
  for (std::size_t index = 0; index < partition.blocks.size(); ++index) {
    if (!partition.blocks[index].trainable) continue;
    largest = std::max(largest, partition.blocks[index].size);
    if (!partition.shards_gradients()) per_step += partition.traffic_to_reduce(index);
    per_step += partition.traffic_to_replicate(index);
    per_step += partition.traffic_to_publish(index);
  }
  buffers = pooled + reduction_bytes(partition, largest) + optimizer_window_bytes(partition);
}

int64_t gpu_library_bytes(const Partition& partition) {
  // The sizes follow a report on eight H100s with NVLink, where NCCL takes the most. It connects 32
  // channels to each peer of an exchange within a host, whatever the message's size.
  constexpr int64_t kMiB = 1 << 20;
  constexpr int64_t kContext = 1024 * kMiB;
  constexpr int64_t kCommunicator = 512 * kMiB;
  constexpr int64_t kLocalPeer = 480 * kMiB;
  constexpr int64_t kRemotePeer = 48 * kMiB;
  if (!partition.cuda) return 0;
  if (partition.placement.ranks == 1) return kContext;
  const bool exchanges =
      !partition.reduces_by_library() && std::ranges::any_of(partition.blocks, &Block::trainable);
  int64_t bytes = kContext + kCommunicator;
  for (const Level& level : partition.levels) {
    if (level.size > 1 && level.size < partition.placement.ranks) bytes += kCommunicator;
    if (exchanges) bytes += (level.size - 1) * (level.between_hosts ? kRemotePeer : kLocalPeer);
  }
  return bytes;
}

Json Footprint::to_json() const {
  return {{"state_bytes",
           {{"parameters", device.parameters},
            {"gradients", device.gradients},
            {"optimizer", device.optimizer}}},
          {"offloaded_bytes", {{"host", host.total()}, {"disk", disk.total()}}}};
}

std::string Footprint::describe() const {
  const auto size = [](int64_t bytes) { return log::bytes(static_cast<double>(bytes)); };
  return fmt::format(
      "Parameters take {}, gradients {}, the optimizer {} and buffers {}; the rest is activations.",
      size(device.parameters), size(device.gradients), size(device.optimizer), size(buffers));
}

}  // namespace shardvox::zero
