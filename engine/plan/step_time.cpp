#include "engine/plan/step_time.h"

#include "engine/plan/step_walk.h"

namespace shardvox::zero {
namespace {

// These three were fitted to runs on a CPU.
constexpr double kProductEfficiency = 0.9;  // a model's products over a large square one
constexpr double kAttentionEfficiency = 0.6;
constexpr double kPassesOverAnActivation = 2;  // it is written and read

constexpr double kPassesToCopy = 2;
constexpr double kPassesThroughAFile = 5;  // the page cache's copy, and converting or checking it

/// Each walk charges for one more of these than the last, which shows what each adds.
enum class Cost : std::uint8_t { compute, launches, within_host, between_hosts, offload };

/// The times at which each stream will be free, as steps are queued.
class Clocks final : public StepCounter {
 public:
  Clocks(const nn::Model& model, const Partition& partition, const StepWork& work,
         const comm::Rates& rates, Cost last_charged)
      : model_(model),
        partition_(partition),
        work_(work),
        rates_(rates),
        last_charged_(last_charged),
        ready_(partition.blocks.size()) {}

  /// Walks one step, and returns its seconds.
  double step(const std::vector<Action>& schedule) {
    const double start = compute_;
    walk_step(partition_, schedule, work_.rounds.size(), *this);
    if (partition_.placement.ranks > 1 && charges(Cost::within_host)) compute_ += rates_.latency;
    for (std::size_t block = 0; block < partition_.blocks.size(); ++block) {
      if (partition_.blocks[block].trainable) update(block);
    }
    return compute_ - start;
  }

 private:
  bool charges(Cost cost) const { return cost <= last_charged_; }

  void touch(double bytes) { compute_ += bytes / rates_.memory; }

  static double bytes_of(Format format, int64_t count) {
    return static_cast<double>(format.bytes(count));
  }

  void run_unit(const Action& action, std::size_t visit, std::size_t round) override {
    const nn::Unit& unit = model_.units()[action.index];
    const nn::Work& counted = work_.visits[visit];
    const double scale = work_.rounds[round];
    const double start = compute_;
    const double flop =
        counted.product_flop / kProductEfficiency + counted.attention_flop / kAttentionEfficiency;
    compute_ += scale * flop / rates_.flops;
    touch(scale * kPassesOverAnActivation * counted.bytes);
    for (const nn::Unit::Use& use : unit.uses) {
      if (!use.rows_only) touch(bytes_of({partition_.type}, use.parameter->count()));
    }
    if (partition_.cuda && charges(Cost::launches))
      compute_ = std::max(compute_, start + kSecondsToLaunchAVisit);
  }

  /// Queues some collectives, and returns the time at which they end.
  double send(const Traffic& traffic, double after) {
    if (!charges(Cost::within_host)) return after;
    const double local = static_cast<double>(traffic.within_host) / rates_.within_host +
                         static_cast<double>(traffic.collectives) * rates_.latency;
    const double own_link = rates_.between_hosts / partition_.placement.ranks_per_host();
    const double remote =
        charges(Cost::between_hosts) ? static_cast<double>(traffic.between_hosts) / own_link : 0;
    comm_stream_ = std::max(comm_stream_, after) + local + remote;
    if (!partition_.cuda) compute_ += local;  // the same cores do the copying
    return comm_stream_;
  }

  /// Queues a transfer to or from offloaded state, and returns the time at which it ends.
  double move(double bytes, Offload offload) {
    if (offload == Offload::none || !charges(Cost::offload)) return compute_;
    io_ = std::max(io_, compute_);
    if (offload == Offload::disk) io_ += work_.uncached_share * bytes / rates_.disk;
    if (partition_.cuda) {
      io_ += bytes / rates_.host_memory;
    } else {
      touch(bytes * (offload == Offload::disk ? kPassesThroughAFile : kPassesToCopy));
    }
    return io_;
  }

  void fetch(std::size_t block, bool is_held) override {
    if (is_held) return;
    const double own =
        bytes_of(partition_.parameter_format(block), partition_.parameter_range(block).count);
    const double loaded = move(own, partition_.parameter_offload(block));
    if (partition_.blocks[block].resident) touch(kPassesToCopy * own);
    ready_[block] = send(partition_.traffic_to_fetch(block), loaded);
  }

  void acquire(std::size_t block) override {
    compute_ = std::max(compute_, ready_[block]);
    if (partition_.parameter_format(block).is_quantised())
      touch(kPassesToCopy * bytes_of({partition_.type}, partition_.blocks[block].size));
  }

  void open_bucket(std::size_t block, bool is_fresh) override {
    const double bucket = bytes_of({}, partition_.blocks[block].size);
    if (is_fresh) touch(bucket);    // zeros
    touch(kPassesToCopy * bucket);  // the backward pass adds to it
  }

  void start_reduction(std::size_t block, bool is_last) override {
    Traffic traffic = partition_.traffic_to_reduce(block);
    if (is_last) traffic += partition_.traffic_to_replicate(block);
    const double shard = bytes_of({}, partition_.shard(block).count);
    touch(bytes_of({}, partition_.blocks[block].size) + shard);  // the sum of the chunks
    const double sent = send(traffic, compute_);
    in_flight_.push_back(std::max(sent, move(shard, partition_.config.offload_gradients())));
  }

  void finish_reduction() override {
    compute_ = std::max(compute_, in_flight_.front());
    in_flight_.pop_front();
  }

  void update(std::size_t block) {
    constexpr double kArraysRead = 4;  // the weights, the gradient and two moments
    constexpr double kArraysWritten = 3;
    const double bytes =
        (kArraysRead + kArraysWritten) * bytes_of({}, partition_.optimizer_range(block).count);
    touch(bytes);
    const double moved = move(bytes, partition_.config.offload_optimizer);
    compute_ = std::max(compute_, moved);
    ready_[block] = send(partition_.traffic_to_publish(block), compute_);
  }

  const nn::Model& model_;
  const Partition& partition_;
  const StepWork& work_;
  const comm::Rates& rates_;
  Cost last_charged_;

  double compute_ = 0;
  double comm_stream_ = 0;
  double io_ = 0;
  std::vector<double> ready_;  ///< each block's values
  std::deque<double> in_flight_;
};

}  // namespace

StepTime estimate_step_time(const nn::Model& model, const Partition& partition,
                            const StepWork& work, const comm::Rates& rates) {
  const std::vector<Action> schedule =
      plan_round(model, partition.blocks, partition.config, /*train=*/true);
  StepTime time;
  for (const auto& [cost, part] : {std::pair{Cost::compute, &StepTime::compute},
                                   {Cost::launches, &StepTime::launches},
                                   {Cost::within_host, &StepTime::within_host},
                                   {Cost::between_hosts, &StepTime::between_hosts},
                                   {Cost::offload, &StepTime::offload}}) {
    Clocks clocks(model, partition, work, rates, cost);
    clocks.step(schedule);  // the next one waits for the weights that this one publishes
    const double seconds = clocks.step(schedule);
    time.*part = std::max(0.0, seconds - time.total());
  }
  return time;
}

}  // namespace shardvox::zero
