#include "engine/base/log.h"
#include "engine/device/cuda.h"
#include "models/llm_asr/task/data_sets.h"
#include "models/llm_asr/task/open_model.h"
#include "models/llm_asr/task/planner.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {
namespace {

std::string size(int64_t bytes) {
  return log::bytes(static_cast<double>(bytes));
}

void print_stages(const std::vector<asr::Estimate>& stages, int64_t configured) {
  const auto row = [&](const char* name,
                       const std::function<int64_t(const asr::Estimate&)>& bytes) {
    fmt::print("{:<18}", name);
    for (const asr::Estimate& each : stages) fmt::print("{:>12}", size(bytes(each)));
    fmt::print("\n");
  };
  fmt::print("{:<18}", "per rank");
  for (int64_t stage = 0; stage < std::ssize(stages); ++stage)
    fmt::print("{:>12}", fmt::format("{}stage {}", stage == configured ? "* " : "", stage));
  fmt::print("\n");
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
  fmt::print("* as configured\n");
}

void print_fit(const asr::Fit& fit, int64_t memory) {
  if (!fit.fits) {
    fmt::print(
        "\nNothing fits in {}: the least is {}. Try train.precision=bf16, model.quantize=nf4, LoRA "
        "or more ranks.\n",
        size(memory), size(fit.peak));
  } else if (fit.settings.empty()) {
    fmt::print("\nThe config fits in {} as it is, with {}.\n", size(memory), size(fit.peak));
  } else {
    fmt::print("\nTo fit in {}, with {}, add: {}\n", size(memory), size(fit.peak),
               fmt::join(fit.settings, " "));
  }
}

/// `device = "cuda"` plans for a GPU on a machine that has none.
bool plans_for_gpu(device::Kind kind) {
  std::string reason;
  return kind == device::Kind::cuda ||
         (kind == device::Kind::automatic && device::cuda::count(reason) > 0);
}

/// Its memory only decides whether valid.decode gathers the whole model.
asr::Hardware hardware_for(const Arguments& arguments, bool cuda) {
  constexpr int64_t kUsualGpuMemory = int64_t{80} << 30;
  if (!cuda) return {cuda, arguments.ranks, device::host_memory_limit_bytes() / arguments.ranks};
  return {cuda, arguments.ranks, arguments.memory > 0 ? arguments.memory : kUsualGpuMemory};
}

}  // namespace

int plan(const Arguments& arguments, comm::Job& job) {
  asr::RunConfig config;
  Settings settings;
  config.read(settings, arguments.subject, arguments.overrides, arguments.ranks);
  config.architecture.shapes_only = true;
  const bool cuda = plans_for_gpu(config.runtime.device);
  const auto llm = asr::build_model(config, settings, cuda, job);
  const asr::RunData data(config.data, *llm, job);
  if (!job.leads()) return 0;

  const data::Corpus& corpus = data.train.corpus;
  const data::Epoch first_epoch(corpus.pool(), config.data, config.seed, 0);
  const asr::ExampleMaker examples(config, *llm, corpus, job.activity());
  const asr::Estimator estimator(config, *llm, examples, first_epoch, data.valid,
                                 hardware_for(arguments, cuda));
  const std::vector<asr::Estimate> stages = asr::estimate_stages(config, estimator);
  std::optional<asr::Fit> fit;
  if (arguments.memory > 0) fit = asr::cheapest_fit(config, estimator, arguments.memory);

  const char* const device = cuda ? "cuda" : "cpu";
  if (arguments.json) {
    Json result = asr::to_json(stages[config.train.zero.stage]);
    result.update({{"ranks", arguments.ranks}, {"device", device}});
    for (const asr::Estimate& each : stages) result["stages"].push_back(asr::to_json(each));
    if (fit) result["fit"] = asr::to_json(*fit);
    fmt::print("{}\n", dump_json(result));
  } else {
    fmt::print("ranks: {}, device: {}\n", arguments.ranks, device);
    print_stages(stages, config.train.zero.stage);
    if (fit) print_fit(*fit, arguments.memory);
  }
  return 0;
}

}  // namespace shardvox::cli
