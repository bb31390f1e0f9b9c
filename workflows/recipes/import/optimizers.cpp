#include "workflows/recipes/import/trainers.h"

namespace shardvox::asr {
namespace {

// What PyTorch and the trainers take where a recipe is silent.
constexpr double kTorchRate = 1e-3;
constexpr double kAdamWDecay = 0.01;
constexpr int64_t kRecipeWarmupSteps = 25'000;

/// WeNet takes a list, with a rate for each of `modules` and then the rest's.
void translate_rates(Recipe& recipe) {
  if (!recipe.keys().get("optim_conf.lr", Json()).is_array())
    return recipe.set("optim.lr", recipe.take("optim_conf.lr", kTorchRate));
  const auto rates = recipe.take("optim_conf.lr", std::vector<double>());
  const auto modules = recipe.keys().get("optim_conf.modules", std::vector<std::string>());
  if (rates.size() != modules.size() + 1)
    recipe.refuse("optim_conf.lr", "it needs one rate more than optim_conf.modules has names");
  recipe.set("optim.lr", rates.back());
  Json groups = Json::array();
  for (std::size_t i = 0; i < modules.size(); ++i) {
    if (modules[i] != "encoder" && modules[i] != "decoder")
      return recipe.lacks("optim_conf.modules", "WeNet's names for layers; see optim.groups");
    groups.push_back({{"match", modules[i]}, {"lr", rates[i]}});
  }
  recipe.use("optim_conf.modules");
  recipe.set("optim.groups", groups);
}

double peak_rate(Recipe& recipe) {
  return recipe.builder().config().train.optim.lr;
}

/// For a scheduler that scales the optimizer's rate, or has one of its own.
void replace_peak_rate(Recipe& recipe, double rate) {
  recipe.use("optim_conf.lr");
  recipe.set("optim.lr", rate, "the schedule's peak");
}

void set_floor_from(Recipe& recipe, const std::string& key) {
  if (recipe.keys().has(key))
    recipe.set("schedule.floor", recipe.take(key, 0.0) / peak_rate(recipe));
}

/// PyTorch's own schedulers count from 0.
void start_torch_schedule(Recipe& recipe, const char* kind) {
  recipe.set("schedule.kind", kind);
  recipe.set("schedule.first_step", 0);
}

void translate_warmuplr(Recipe& recipe) {
  recipe.set("schedule.kind", "warmuplr");
  Json steps = recipe.keys().get("scheduler_conf.warmup_steps", Json(kRecipeWarmupSteps));
  if (steps.is_array() && !steps.empty()) {
    recipe.lacks_by_default("scheduler_conf.warmup_steps", "a warm-up for each module");
    steps = Json(steps.back());
  }
  recipe.use("scheduler_conf.warmup_steps");
  recipe.set("schedule.warmup_steps", steps == 0 ? Json(1) : steps);  // the same as WeNet's 0
}

void translate_noam(Recipe& recipe) {
  constexpr double kModelSize = 320;
  translate_warmuplr(recipe);
  const auto warmup = static_cast<double>(recipe.builder().config().train.schedule.warmup_steps);
  const double size = recipe.take("scheduler_conf.model_size", kModelSize);
  replace_peak_rate(recipe, peak_rate(recipe) / std::sqrt(size * warmup));
}

void translate_linear(Recipe& recipe) {
  constexpr int64_t kTotalSteps = 500'000;
  recipe.set("schedule.kind", "linear");
  recipe.set("schedule.warmup_steps",
             recipe.take("scheduler_conf.warmup_steps", kRecipeWarmupSteps));
  recipe.set("schedule.total_steps", recipe.take("scheduler_conf.total_steps", kTotalSteps));
}

void translate_cuts(Recipe& recipe) {
  start_torch_schedule(recipe, "step");
  recipe.copy("scheduler_conf.gamma", "schedule.gamma");
  if (recipe.keys().has("scheduler_conf.milestones"))
    return recipe.copy("scheduler_conf.milestones", "schedule.milestones");
  recipe.set("schedule.step_size", recipe.take<int64_t>("scheduler_conf.step_size", 1));
}

void translate_cosine(Recipe& recipe) {
  start_torch_schedule(recipe, "cosine");
  recipe.use("scheduler_conf.T_max");
  recipe.set("schedule.total_steps", recipe.keys().size("scheduler_conf.T_max"),
             "the rate then stays, where PyTorch's rises again");
  set_floor_from(recipe, "scheduler_conf.eta_min");
}

void translate_restarts(Recipe& recipe) {
  start_torch_schedule(recipe, "cosine");
  recipe.use("scheduler_conf.T_0");
  recipe.set("schedule.total_steps", recipe.keys().size("scheduler_conf.T_0"));
  recipe.set("schedule.restart_growth", recipe.take<int64_t>("scheduler_conf.T_mult", 1));
  set_floor_from(recipe, "scheduler_conf.eta_min");
}

void note_cycled_momentum(Recipe& recipe) {
  const std::string key = "scheduler_conf.cycle_momentum";
  if (recipe.keys().get(key, true)) recipe.lacks_by_default(key, "cycles of Adam's first beta");
  recipe.have_no_effect({"scheduler_conf.*_momentum"});
}

void translate_cyclic(Recipe& recipe) {
  constexpr int64_t kStepsUp = 2000;
  start_torch_schedule(recipe, "linear");
  replace_peak_rate(recipe, recipe.take("scheduler_conf.max_lr", peak_rate(recipe)));
  const double lowest = recipe.take("scheduler_conf.base_lr", 0.0) / peak_rate(recipe);
  recipe.set("schedule.warmup_from", lowest);
  recipe.set("schedule.floor", lowest);
  const int64_t up = recipe.take("scheduler_conf.step_size_up", kStepsUp);
  recipe.set("schedule.warmup_steps", up);
  recipe.set("schedule.total_steps", up + recipe.take("scheduler_conf.step_size_down", up));
  recipe.set("schedule.restart_growth", 1);
  if (recipe.keys().get<std::string>("scheduler_conf.mode", "triangular") != "triangular")
    recipe.lacks("scheduler_conf.mode", "cycles that shrink");
  recipe.have_no_effect({"scheduler_conf.mode", "scheduler_conf.gamma"});
  note_cycled_momentum(recipe);
}

void translate_one_cycle(Recipe& recipe) {
  constexpr double kRisingShare = 0.3;
  constexpr double kPeakOverFirst = 25;
  constexpr double kFirstOverLast = 1e4;
  const bool is_linear = recipe.take_text("scheduler_conf.anneal_strategy", "cos") == "linear";
  const char* shape = is_linear ? "linear" : "cosine";
  start_torch_schedule(recipe, shape);
  recipe.set("schedule.warmup_shape", shape);
  replace_peak_rate(recipe, recipe.take("scheduler_conf.max_lr", peak_rate(recipe)));
  const double first = 1 / recipe.take("scheduler_conf.div_factor", kPeakOverFirst);
  recipe.set("schedule.warmup_from", first);
  recipe.set("schedule.floor",
             first / recipe.take("scheduler_conf.final_div_factor", kFirstOverLast));
  const double by_epochs = recipe.take("scheduler_conf.epochs", 0.0) *
                           recipe.take("scheduler_conf.steps_per_epoch", 0.0);
  const double steps = recipe.take("scheduler_conf.total_steps", by_epochs);
  recipe.set("schedule.total_steps", std::llround(steps - 1));
  recipe.set("schedule.warmup_steps",
             std::llround(steps * recipe.take("scheduler_conf.pct_start", kRisingShare) - 1));
  recipe.lacks("scheduler_conf.three_phase", "a third phase");
  note_cycled_momentum(recipe);
}

void translate_noam_hold(Recipe& recipe) {
  start_torch_schedule(recipe, "warmuplr");
  const int64_t total = recipe.keys().size("scheduler_conf.max_steps");
  recipe.copy("scheduler_conf.max_steps", "schedule.total_steps");
  const auto length_of = [&](const std::string& phase) {
    const double share = recipe.take("scheduler_conf." + phase + "_ratio", 0.0);
    return recipe.take("scheduler_conf." + phase + "_steps",
                       static_cast<int64_t>(share * static_cast<double>(total)));
  };
  const int64_t warmup = length_of("warmup");
  recipe.set("schedule.warmup_steps", warmup);
  recipe.set("schedule.warmup_from", 1 / static_cast<double>(warmup + 1));
  recipe.set("schedule.hold_steps", length_of("hold"));
  recipe.copy("scheduler_conf.decay_rate", "schedule.power");
  set_floor_from(recipe, "scheduler_conf.min_lr");
}

}  // namespace

void translate_optimizer(Recipe& recipe) {
  if (recipe.deepspeed().has("optimizer")) return recipe.have_no_effect({"optim", "optim_conf"});
  const auto kind = recipe.keys().get<std::string>("optim", "adam");
  if (kind == "adam" || kind == "adamw") {
    recipe.set("optim.kind", recipe.take_text("optim", kind));
  } else if (kind == "fairseq_adam") {
    recipe.use("optim");
    recipe.set("optim.kind", "adamw");
  } else {
    recipe.lacks("optim", "optimizers other than Adam and AdamW");
  }
  translate_rates(recipe);
  recipe.copy("optim_conf.betas", "optim.betas");
  recipe.copy("optim_conf.adam_betas", "optim.betas");
  recipe.copy("optim_conf.eps", "optim.eps");
  recipe.set("optim.weight_decay",
             recipe.take("optim_conf.weight_decay", kind == "adamw" ? kAdamWDecay : 0));
  recipe.lacks("optim_conf.amsgrad", "AMSGrad");
  recipe.have_no_effect({"optim_conf.fused", "optim_conf.foreach"});
}

void translate_scheduler(Recipe& recipe) {
  const std::map<std::string, void (*)(Recipe&)> translators{
      {"warmuplr", translate_warmuplr},
      {"noamlr", translate_noam},
      {"custom_lambdalr", translate_linear},
      {"steplr", translate_cuts},
      {"multisteplr", translate_cuts},
      {"exponentiallr", translate_cuts},
      {"CosineAnnealingLR", translate_cosine},
      {"CosineAnnealingWarmRestarts", translate_restarts},
      {"cycliclr", translate_cyclic},
      {"onecyclelr", translate_one_cycle},
      {"NoamHoldAnnealing", translate_noam_hold}};
  if (recipe.builder().user_set("schedule.kind"))
    return recipe.have_no_effect({"scheduler", "scheduler_conf"});
  const auto found = translators.find(recipe.keys().get<std::string>("scheduler", "warmuplr"));
  if (found == translators.end())
    return recipe.lacks("scheduler*", "this schedule, so the rate is constant");
  recipe.use("scheduler");
  found->second(recipe);
}

}  // namespace shardvox::asr
