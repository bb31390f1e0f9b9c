#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/device/cuda.h"
#include "tools/cli/commands.h"
#include "workflows/plan/planner.h"
#include "workflows/setup/open_model.h"
#include "workflows/setup/run_data.h"

namespace shardvox::cli {
namespace {

std::string size(int64_t bytes) {
  return log::bytes(static_cast<double>(bytes));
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
    print_row(stages, name, [&](const asr::Estimate& each) { return size(bytes(each)); });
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
  fmt::print("* as configured, which is limited by {}\n\n", asr::limit_of(stages[configured]));
  fmt::print("Times are estimates{}, without validation and saving. {}\n",
             estimator.hardware().cuda ? " that no GPU has checked" : "",
             config.rates == comm::Rates()
                 ? "They assume typical hardware; `shardvox doctor` measures yours."
                 : "They follow [rates], and assume typical values for any that it lacks.");
}

void print_fit(const asr::MemoryPlan& fit, int64_t memory, const std::string& advice) {
  const std::string peak = size(fit.estimate.peak());
  if (!fit.fits) {
    fmt::print("\nNothing fits in {}: the least is {}. {}.\n", size(memory), peak,
               advice.empty() ? "Try LoRA or more ranks" : advice);
    return;
  }
  if (fit.settings.empty()) {
    fmt::print("\nThe config fits in {} as it is, with {}.\n", size(memory), peak);
  } else {
    fmt::print("\nTo fit in {}, with {}, add: {}\n", size(memory), peak,
               fmt::join(fit.settings, " "));
  }
  if (!advice.empty()) fmt::print("{}.\n", advice);
}

bool sees_gpu() {
  std::string reason;
  return device::cuda::count(reason) > 0;
}

/// `device = "cuda"` plans for a GPU on a machine that has none.
bool plans_for_gpu(device::Kind kind) {
  return kind == device::Kind::cuda || (kind == device::Kind::automatic && sees_gpu());
}

comm::Placement placement_for(const Arguments& arguments, bool cuda) {
  constexpr int kUsualGpusPerHost = 8;
  int hosts = arguments.hosts;
  const bool fills_hosts = cuda && arguments.ranks % kUsualGpusPerHost == 0;
  if (hosts == 0) hosts = fills_hosts ? arguments.ranks / kUsualGpusPerHost : 1;
  if (arguments.ranks % hosts != 0)
    throw InputError("--hosts {} does not divide --ranks {}, which counts those of all hosts",
                     hosts, arguments.ranks);
  return {arguments.ranks, hosts};
}

/// This machine's, unless it has none that a run could use, as a login node may not.
std::optional<asr::Hardware> own_gpu() {
  if (!sees_gpu()) return std::nullopt;
  try {
    return asr::Hardware::of(*device::cuda::open(/*index=*/0));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// A CPU is taken to be like this machine's, and so is a GPU if it has one, but for --memory. An
/// unseen GPU is a recent one, on a host with twice the memory of its GPUs.
asr::Hardware hardware_for(const Arguments& arguments, const asr::RunConfig& config, bool cuda) {
  constexpr int64_t kUsualGpuMemory = int64_t{80} << 30;
  const comm::Placement placement = placement_for(arguments, cuda);
  const int64_t own_host_memory = device::host_memory_limit_bytes() / placement.ranks_per_host();
  asr::Hardware hardware{.memory = own_host_memory, .host_memory = own_host_memory};
  if (cuda) {
    const std::optional<asr::Hardware> own = own_gpu();
    hardware = own.value_or(asr::Hardware{.cuda = true, .memory = kUsualGpuMemory});
    if (arguments.memory > 0) hardware.memory = arguments.memory;
    hardware.host_memory = own ? own_host_memory : 2 * hardware.memory;
  }
  hardware.placement = placement;
  hardware.budget = config.budget_bytes();
  return hardware;
}

/// For --memory. A config that fits stays as it is, and any of another's keys may change.
/// `chosen` is what its train.memory makes of it, if it has that key.
asr::MemoryPlan fit_in(int64_t memory, const asr::RunConfig& config,
                       const std::optional<asr::MemoryPlan>& chosen,
                       const asr::Estimator& estimator) {
  const asr::Estimate estimate = chosen ? chosen->estimate : estimator(config);
  if (estimate.peak() <= memory) return {.fits = true, .estimate = estimate};
  return asr::fastest_fit(config, estimator, memory, /*fixed=*/{});
}

}  // namespace

int plan(const Arguments& arguments, comm::Job& job) {
  asr::RunConfig config;
  Settings settings;
  config.read(settings, arguments.subject, arguments.overrides, arguments.ranks);
  config.architecture.shapes_only = true;
  const bool cuda = plans_for_gpu(config.runtime.device);
  const asr::Hardware hardware = hardware_for(arguments, config, cuda);
  const auto llm = asr::build_model(config, settings, hardware, job);
  const asr::RunData data(config, *llm, job);
  if (!job.leads()) return 0;

  const data::Corpus& corpus = data.train.corpus;
  const asr::ExampleMaker examples(config, *llm, corpus);
  const asr::Estimator estimator(config, *llm, examples, corpus, data.valid, hardware);
  std::optional<asr::MemoryPlan> chosen;
  if (config.memory) chosen = asr::fit_to_budget(config, settings, estimator);
  std::optional<asr::MemoryPlan> fit;
  std::string advice;
  if (arguments.memory > 0) {
    fit = fit_in(arguments.memory, config, chosen, estimator);
    advice = asr::lossy_advice(config, *llm, estimator, arguments.memory, /*fixed=*/{}, *fit);
  }
  if (chosen) {
    for (const std::string& assignment : chosen->settings) settings.read_override(assignment);
  }
  config.decode.batch_size = asr::validation_batch_size(config, settings, estimator);
  const std::vector<asr::Estimate> stages = asr::estimate_stages(config, estimator);

  const char* const device = cuda ? "cuda" : "cpu";
  const std::string precision = settings.to_json().at("train.precision");
  if (arguments.json) {
    const asr::Estimate& own = stages[config.train.zero.stage];
    Json result = asr::to_json(own);
    result.update({{"ranks", arguments.ranks},
                   {"hosts", hardware.placement.hosts},
                   {"device", device},
                   {"precision", precision},
                   {"steps", estimator.steps()},
                   {"run_seconds", static_cast<double>(estimator.steps()) * own.time.total()}});
    for (const asr::Estimate& each : stages) result["stages"].push_back(asr::to_json(each));
    if (chosen) result["chosen"] = asr::to_json(*chosen);
    if (fit) result["fit"] = asr::to_json(*fit);
    fmt::print("{}\n", dump_json(result));
    return 0;
  }
  fmt::print("ranks: {}, device: {}, hosts: {}, precision: {}\n", arguments.ranks, device,
             hardware.placement.hosts, precision);
  if (chosen && !chosen->fits) fmt::print("Nothing fits in train.memory; this takes the least.\n");
  if (chosen && !chosen->settings.empty())
    fmt::print("train.memory chooses {}\n", fmt::join(chosen->settings, " "));
  print_stages(stages, config, estimator);
  if (fit) print_fit(*fit, arguments.memory, advice);
  if (fit && fit->fits && chosen && chosen->estimate.peak() > arguments.memory)
    fmt::print("This config has train.memory, so it is enough to give that key the size.\n");
  return 0;
}

}  // namespace shardvox::cli
