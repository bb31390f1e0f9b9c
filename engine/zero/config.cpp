#include "engine/zero/config.h"

namespace shardvox::zero {

void Config::describe(Settings& settings) {
  settings
      .add("zero.stage", stage,
           "0 shards nothing, 1 the optimizer state, 2 also the gradients, 3 also the parameters.")
      .between(0, 3);
  settings
      .add("zero.shard_ranks", shard_ranks,
           "Shard within groups of this many consecutive ranks, such as a host's, and replicate "
           "across the groups; 0 for one group.")
      .at_least(0);
  settings.add("zero.by_host", by_host,
               "Reduce within each host and then between hosts, and gather the other way round, so "
               "that each byte crosses the network once.");
  settings.add("zero.frozen_within_host", frozen_within_host,
               "At stage 3, each host holds all the frozen weights, sharded among its own ranks.");
  settings
      .add("zero.resident_parameters", resident_parameters,
           "At stage 3, how much of its device a rank may fill with parameters, such as `6GiB`. "
           "That much stays gathered, and only the excess is offloaded.")
      .form = Settings::Form::text;
  settings
      .add("zero.bucket_elements", bucket_elements,
           "The most elements in one collective, unless one matrix, or Q, K and V together, or "
           "gate and up, are larger; 0 is 4 Mi on a CPU and 32 Mi on a GPU.")
      .at_least(0);
  settings.add("zero.prefetch", prefetch, "How many gathers stage 3 starts ahead of their use.")
      .at_least(0);
  settings.add(
      "zero.reduce", reduce, {"auto", "all_to_all", "library"},
      "The reduce-scatter: an exchange of chunks that are then summed in fp32, or MPI's or NCCL's "
      "own in fp32. `auto` takes NCCL's for fp32 gradients, and the exchange otherwise.");
  settings.add("zero.reduce_in_fp32", reduce_in_fp32,
               "Send gradients as fp32, and not as bf16, when computing in 16 bits.");
  settings.add("zero.unit_major", unit_major,
               "Run all of a step's micro-batches through each unit in turn, so that it is "
               "gathered and reduced once. It implies `train.recompute`.");
  settings.add("zero.offload_optimizer", offload_optimizer, {"none", "cpu", "disk"},
               "Where the master weights, the moments and, from stage 2, the gradient shards stay. "
               "The CPU then does the update.");
  settings.add("zero.offload_parameters", offload_parameters, {"none", "cpu", "disk"},
               "Where frozen weights stay, and trainable ones if the optimizer is offloaded too. "
               "It implies stage 3.");
  settings.add("zero.offload_dir", offload_dir,
               "A folder on a fast local disk for offloaded state. By default `output_dir`.");
  settings.add("optim.moments", moments, {"fp32", "int8"},
               "`int8` keeps each of Adam's moments in 8 bits, with a scale for each 256.");
  settings.add("train.recompute", recompute,
               "Keep only each unit's input, and run it again in the backward pass.");
  settings.add(
      "train.recompute_units", recompute_units,
      "Recompute only these units: prefixes or patterns, such as `decoder.model.layers.1?`.");
  settings.declare(Effect::none, {"zero.", "train.recompute"});
  settings.declare(Effect::precision, {"optim.moments"});
  describe_precision(settings);
}

void Config::describe_inference(Settings& settings) {
  settings.add("zero.stage", stage, "3 shards the parameters.").between(0, 3);
  settings.add("zero.offload_parameters", offload_parameters, {"none", "cpu", "disk"},
               "Where the parameters stay.");
  settings.add("zero.offload_dir", offload_dir,
               "A folder for quantised parameters that are offloaded.");
  settings.declare(Effect::none, {"zero."});
  describe_precision(settings);
}

void Config::describe_precision(Settings& settings) {
  std::vector<std::string> names{"fp32", "bf16", "fp16"};
  std::string meaning =
      "The type of the computation. Master weights, moments and gradient sums stay fp32.";
  if (precision == Precision::automatic) {
    names.emplace_back("auto");
    meaning +=
        " `auto` is bf16 on a GPU that has it, fp16 on an older one, and fp32 on a CPU or for a "
        "model that overflows fp16. With it, a resumed run keeps its type.";
  }
  settings.add("train.precision", precision, std::move(names), std::move(meaning));
  settings.declare(Effect::precision, {"train.precision"});
}

void Config::check(int ranks) const {
  if (shard_ranks > 0 && ranks % shard_ranks != 0)
    throw InputError(
        "zero.shard_ranks = {} does not divide the {} ranks; change it, or set it to 0",
        shard_ranks, ranks);
  if (frozen_within_host && !by_host)
    throw InputError("zero.frozen_within_host needs zero.by_host; change one of them");
  if (offload_parameters != Offload::none && !shards_parameters())
    throw InputError("zero.offload_parameters needs zero.stage = 3, not {}", stage);
}

}  // namespace shardvox::zero
