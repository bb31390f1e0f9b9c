#include "engine/base/log.h"
#include "engine/device/cuda.h"
#include "models/llm_asr/task/data_sets.h"
#include "models/llm_asr/task/estimate.h"
#include "models/llm_asr/task/open_model.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {
namespace {

std::string size(int64_t bytes) {
  return log::bytes(static_cast<double>(bytes));
}

Json to_json(const asr::Estimate& estimate) {
  Json figures = estimate.state.to_json();
  figures.update({{"peak_memory_bytes", estimate.peak()},
                  {"buffer_bytes", estimate.state.buffers},
                  {"activation_bytes", estimate.activations},
                  {"program_bytes", estimate.program},
                  {"bytes_sent_per_step", estimate.state.sent(estimate.rounds)}});
  return figures;
}

void print_stages(const std::vector<asr::Estimate>& stages, int64_t configured) {
  const auto row = [&](const char* name,
                       const std::function<int64_t(const asr::Estimate&)>& bytes) {
    fmt::print("{:<18}", name);
    for (const asr::Estimate& each : stages) fmt::print("{:>12}", size(bytes(each)));
    fmt::print("\n");
  };
  fmt::print("{:<18}", "per rank");
  for (int stage = 0; stage < 4; ++stage)
    fmt::print("{:>12}", fmt::format("{}stage {}", stage == configured ? "* " : "", stage));
  fmt::print("\n");
  row("parameters", [](const auto& each) { return each.state.device.parameters; });
  row("gradients", [](const auto& each) { return each.state.device.gradients; });
  row("optimizer", [](const auto& each) { return each.state.device.optimizer; });
  row("buffers", [](const auto& each) { return each.state.buffers; });
  row("activations", [](const auto& each) { return each.activations; });
  row("program and data", [](const auto& each) { return each.program; });
  row("peak memory", [](const auto& each) { return each.peak(); });
  row("offloaded to host", [](const auto& each) { return each.state.host.total(); });
  row("offloaded to disk", [](const auto& each) { return each.state.disk.total(); });
  row("sent per step", [](const auto& each) { return each.state.sent(each.rounds); });
  fmt::print("* as configured\n");
}

/// Settings that leave the losses as they are, each set slower and leaner than the one before.
std::vector<std::vector<std::string>> ladder(bool cuda, double seconds) {
  std::vector<std::vector<std::string>> states{{}, {"zero.stage=2"}, {"zero.stage=3"}};
  for (const std::string place : {"cpu", "disk"}) {
    if (place == "cpu" && !cuda) continue;
    states.push_back({"zero.stage=3", "zero.offload_optimizer=" + place});
    states.push_back(
        {"zero.stage=3", "zero.offload_optimizer=" + place, "zero.offload_parameters=" + place});
  }
  std::vector<std::vector<std::string>> rungs;
  // A micro-batch costs a round of collectives, and recomputation a forward pass.
  for (const auto& [parts, recompute] :
       {std::pair{1, false}, {2, false}, {4, false}, {1, true}, {4, true}, {1000, true}}) {
    for (std::vector<std::string> rung : states) {
      if (parts > 1)
        rung.push_back(fmt::format("data.micro_batch_seconds={}", std::ceil(seconds / parts)));
      if (recompute) rung.emplace_back("train.recompute=true");
      rungs.push_back(rung);
    }
  }
  // Offloading costs more than either.
  std::ranges::stable_sort(rungs, {}, [](const std::vector<std::string>& rung) {
    const auto count = [&](const char* word) {
      return std::ranges::count_if(rung,
                                   [&](const std::string& each) { return each.ends_with(word); });
    };
    return std::pair{count("=disk"), count("=cpu")};
  });
  return rungs;
}

Json cheapest_fit(const asr::RunConfig& config, const asr::Estimator& estimate, bool cuda,
                  int64_t memory) {
  const double cap = config.data.micro_batch_seconds;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (const auto& rung : ladder(cuda, cap > 0 ? std::min(cap, estimate.seconds_per_rank())
                                               : estimate.seconds_per_rank())) {
    asr::RunConfig changed = config;
    Settings settings;
    changed.describe(settings);
    for (const std::string& assignment : rung) settings.read_override(assignment);
    if (changed.train.zero.stage < config.train.zero.stage) continue;
    const int64_t peak = estimate(changed.train.zero, changed.data.micro_batch_seconds).peak();
    if (peak <= memory) return {{"fits", true}, {"settings", rung}, {"peak_memory_bytes", peak}};
    least = std::min(least, peak);
  }
  return {{"fits", false}, {"peak_memory_bytes", least}};
}

void print_fit(const Json& fit, int64_t memory) {
  const std::string peak = size(fit.at("peak_memory_bytes").get<int64_t>());
  if (!fit.at("fits")) {
    fmt::print(
        "\nNothing fits in {}: the least is {}. Try train.precision=bf16, model.quantize=nf4, LoRA "
        "or more ranks.\n",
        size(memory), peak);
  } else if (fit.at("settings").empty()) {
    fmt::print("\nThe config fits in {} as it is, with {}.\n", size(memory), peak);
  } else {
    fmt::print("\nTo fit in {}, with {}, add: {}\n", size(memory), peak,
               fmt::join(fit.at("settings").get<std::vector<std::string>>(), " "));
  }
}

}  // namespace

int plan(const Arguments& arguments, comm::Job& job) {
  asr::RunConfig config;
  Settings settings;
  config.read(settings, arguments.subject, arguments.overrides, arguments.ranks);
  config.architecture.shapes_only = true;
  std::string reason;
  const device::Kind kind = config.runtime.device;
  const bool cuda = kind == device::Kind::cuda ||
                    (kind == device::Kind::automatic && device::cuda::count(reason) > 0);
  const auto llm = asr::build_model(config, settings, cuda, job);
  const asr::RunData data(config.data, *llm, job);
  const data::Corpus& corpus = data.train.corpus;
  if (!job.leads()) return 0;

  const asr::Estimator estimate(
      config, *llm, corpus,
      {corpus.pool(), config.data, static_cast<std::uint64_t>(config.seed), 0}, cuda,
      arguments.ranks);
  std::vector<asr::Estimate> stages;
  for (zero::Config zero = config.train.zero; stages.size() < 4;) {
    zero.stage = std::ssize(stages);
    zero.offload_parameters =
        zero.shards_parameters() ? config.train.zero.offload_parameters : zero::Offload::none;
    stages.push_back(estimate(zero, config.data.micro_batch_seconds));
  }
  Json result = to_json(stages[config.train.zero.stage]);
  result.update({{"ranks", arguments.ranks}, {"device", cuda ? "cuda" : "cpu"}});
  for (const asr::Estimate& each : stages) result["stages"].push_back(to_json(each));
  if (arguments.memory > 0) result["fit"] = cheapest_fit(config, estimate, cuda, arguments.memory);
  if (arguments.json) {
    fmt::print("{}\n", dump_json(result));
    return 0;
  }
  fmt::print("ranks: {}, device: {}\n", arguments.ranks, cuda ? "cuda" : "cpu");
  print_stages(stages, config.train.zero.stage);
  if (arguments.memory > 0) print_fit(result["fit"], arguments.memory);
  return 0;
}

}  // namespace shardvox::cli
