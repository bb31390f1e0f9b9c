#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "tools/cli/options.h"
#include "workflows/plan/assumed_hardware.h"
#include "workflows/plan/planner.h"

namespace shardvox::cli {
namespace {

struct PlanOptions {
  ConfigOperands config;
  asr::JobSize size;
  bool json = false;

  void add_to(CLI::App& command) {
    config.add_to(command);
    add_json(command, json);
    command.add_option("--ranks", size.ranks, "How many ranks will train")
        ->check(CLI::Range(1, kMostRanks));
    command
        .add_option("--hosts", size.hosts,
                    "How many hosts they are on; by default one, or one for each 8 GPUs")
        ->check(CLI::Range(1, kMostRanks));
    command
        .add_option("--memory", size.memory,
                    "Name the fastest settings that fit in this much per rank")
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true));
  }
};

/// What takes most of the time that is not compute, or "compute" if that is little.
std::string limit_of(const asr::Estimate& estimate) {
  constexpr double kGoodEfficiency = 0.8;
  if (estimate.efficiency() >= kGoodEfficiency) return "compute";
  const zero::StepTime& time = estimate.time;
  const std::array losses{std::pair{time.between_hosts, "the network"},
                          std::pair{time.within_host, "the links within a host"},
                          std::pair{time.offload, "offload"},
                          std::pair{time.launches, "the host's launches"},
                          std::pair{time.compute * (1 - estimate.balance), "uneven work"}};
  return std::ranges::max(losses, {}, [](const auto& loss) { return loss.first; }).second;
}

Json estimate_json(const asr::Estimate& estimate) {
  const zero::StepTime& time = estimate.time;
  Json figures = estimate.state.to_json();
  figures.update(
      {{"peak_memory_bytes", estimate.peak()},
       {"buffer_bytes", estimate.state.buffers},
       {"activation_bytes", estimate.activations},
       {"decoding_bytes", estimate.decoding},
       {"program_bytes", estimate.program},
       {"loading_bytes", estimate.loading},
       {"gpu_library_bytes", estimate.gpu_libraries},
       {"bytes_sent_per_step", estimate.state.sent(estimate.rounds)},
       {"bytes_between_hosts_per_step", estimate.state.sent_between_hosts(estimate.rounds)},
       {"flop_per_step", estimate.flop},
       {"step_seconds", time.total()},
       {"seconds_by_cause",
        {{"compute", time.compute},
         {"launches", time.launches},
         {"within_host", time.within_host},
         {"between_hosts", time.between_hosts},
         {"offload", time.offload}}},
       {"efficiency", estimate.efficiency()},
       {"limited_by", limit_of(estimate)}});
  for (const zero::Level& level : estimate.levels) figures["ranks_by_level"].push_back(level.size);
  return figures;
}

Json plan_json(const asr::MemoryPlan& plan) {
  Json figures{{"fits", plan.fits}, {"peak_memory_bytes", plan.estimate.peak()}};
  if (plan.fits)
    figures.update({{"settings", plan.overrides}, {"step_seconds", plan.estimate.time.total()}});
  return figures;
}

using Cell = std::function<std::string(const asr::Estimate&)>;

void print_row(const std::vector<asr::Estimate>& stages, const char* name, const Cell& cell) {
  fmt::print("{:<18}", name);
  for (const asr::Estimate& each : stages) fmt::print("{:>12}", cell(each));
  fmt::print("\n");
}

void print_memory(const std::vector<asr::Estimate>& stages, bool has_hosts) {
  const auto row = [&](const char* name,
                       const std::function<int64_t(const asr::Estimate&)>& bytes) {
    print_row(stages, name, [&](const asr::Estimate& each) { return log::bytes(bytes(each)); });
  };
  row("parameters", [](const auto& each) { return each.state.device.parameters; });
  row("gradients", [](const auto& each) { return each.state.device.gradients; });
  row("optimizer", [](const auto& each) { return each.state.device.optimizer; });
  row("buffers", [](const auto& each) { return each.state.buffers; });
  row("activations", [](const auto& each) { return each.activations; });
  if (stages.front().decoding > 0)
    row("or for decoding", [](const auto& each) { return each.decoding; });
  row("program and data", [](const auto& each) { return each.program; });
  row("peak memory", [](const auto& each) { return each.peak(); });
  row("offloaded to host", [](const auto& each) { return each.state.host.total(); });
  row("offloaded to disk", [](const auto& each) { return each.state.disk.total(); });
  row("sent per step", [](const auto& each) { return each.state.sent(each.rounds); });
  if (has_hosts)
    row("  to other hosts",
        [](const auto& each) { return each.state.sent_between_hosts(each.rounds); });
}

void print_time(const std::vector<asr::Estimate>& stages, int64_t steps) {
  print_row(stages, "step",
            [](const auto& each) { return fmt::format("{:.3g} s", each.time.total()); });
  print_row(stages, count_of(steps, "step").c_str(), [&](const auto& each) {
    return log::duration(static_cast<double>(steps) * each.time.total());
  });
  print_row(stages, "efficiency",
            [](const auto& each) { return fmt::format("{:.0f}%", 100 * each.efficiency()); });
}

void print_stages(const std::vector<asr::Estimate>& stages, const asr::RunConfig& config,
                  const asr::Estimator& estimator) {
  const int64_t configured = config.train.zero.stage;
  fmt::print("{:<18}", "per rank");
  for (int64_t stage = 0; stage < std::ssize(stages); ++stage)
    fmt::print("{:>12}", fmt::format("{}stage {}", stage == configured ? "* " : "", stage));
  fmt::print("\n");
  print_memory(stages, /*has_hosts=*/estimator.hardware().placement.hosts > 1);
  print_time(stages, estimator.steps());
  fmt::print("* as configured, which is limited by {}\n\n", limit_of(stages[configured]));
  fmt::print("Times are estimates{}, without validation and saving. {}\n",
             estimator.hardware().cuda ? ", and rough ones for a GPU" : "",
             config.rates == comm::Rates()
                 ? "They assume typical hardware; `shardvox doctor` measures yours."
                 : "They follow [rates], and assume typical values for any that it lacks.");
}

void print_plan_for(const asr::MemoryPlan& plan, int64_t memory, const std::string& advice) {
  const std::string peak = log::bytes(plan.estimate.peak());
  if (!plan.fits) {
    fmt::print("\nNothing fits in {} with room to spare: the least is {}. {}.\n",
               log::bytes(memory), peak, advice.empty() ? "Try LoRA or more ranks" : advice);
    return;
  }
  if (plan.overrides.empty()) {
    fmt::print("\nThe config fits in {} as it is, with {}.\n", log::bytes(memory), peak);
  } else {
    fmt::print("\nTo fit in {}, with {}, add: {}\n", log::bytes(memory), peak,
               fmt::join(plan.overrides, " "));
  }
  if (!advice.empty()) fmt::print("{}.\n", advice);
}

int run_plan(const PlanOptions& options, comm::Job& job) {
  asr::BoundConfig given =
      asr::read_run_config(options.config.file, options.config.overrides, options.size.ranks);
  given.config.architecture.shapes_only = true;
  const asr::Hardware hardware = asr::assume_hardware(options.size, given.config);
  const asr::OpenRun run(given, hardware, job);
  if (!job.leads()) return 0;
  const asr::Planner planner(run, hardware);
  const asr::Estimator& estimator = planner.estimator();
  const asr::MemoryPlan chosen = planner.plan();
  const asr::RunConfig& config = chosen.config;
  const std::vector<asr::Estimate> stages = planner.estimate_stages(config);
  const int64_t memory = options.size.memory;
  const char* const device = hardware.cuda ? "cuda" : "cpu";
  const std::string precision = run.bound.settings.to_json().at("train.precision");
  if (options.json) {
    const double step_seconds = chosen.estimate.time.total();
    Json result = estimate_json(chosen.estimate);
    result.update({{"ranks", hardware.placement.ranks},
                   {"hosts", hardware.placement.hosts},
                   {"device", device},
                   {"precision", precision},
                   {"steps", estimator.steps()},
                   {"run_seconds", static_cast<double>(estimator.steps()) * step_seconds}});
    for (const asr::Estimate& each : stages) result["stages"].push_back(estimate_json(each));
    if (config.memory) result["chosen"] = plan_json(chosen);
    if (memory > 0) result["fit"] = plan_json(planner.plan_for(memory));
    fmt::print("{}\n", dump_json(result));
    return 0;
  }
  fmt::print("ranks: {}, device: {}, hosts: {}, precision: {}\n", hardware.placement.ranks, device,
             hardware.placement.hosts, precision);
  if (config.memory && !chosen.fits)
    fmt::print("Nothing fits in train.memory; this takes the least.\n");
  if (!chosen.overrides.empty())
    fmt::print("train.memory chooses {}\n", fmt::join(chosen.overrides, " "));
  print_stages(stages, config, estimator);
  if (memory == 0) return 0;
  const asr::MemoryPlan within = planner.plan_for(memory);
  print_plan_for(within, memory, planner.lossy_advice(within, /*fixed=*/{}));
  if (config.memory && !within.overrides.empty() && planner.fits_by_budget(memory))
    fmt::print("This config has train.memory, so it is enough to give that key the size.\n");
  return 0;
}

}  // namespace

Command add_plan(CLI::App& program) {
  return add_command(program,
                     {"plan", "Estimate a run's memory, traffic and time at each stage",
                      "shardvox plan run.toml --ranks 8 --memory 24GiB device=cuda"},
                     run_plan);
}

}  // namespace shardvox::cli
