#include "workflows/setup/deepspeed_config.h"

#include <algorithm>
#include <array>

#include "engine/base/log.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/text_decoder.h"
#include "engine/base/text/unicode.h"
#include "engine/nn/model.h"
#include "engine/zero/config.h"

namespace shardvox::asr {
namespace {

/// They steer DeepSpeed's own implementation or its logs, and change no result.
constexpr std::array kNoEffect{"bf16.*",
                               "fp16.*",
                               "activation_checkpointing",
                               "aio",
                               "checkpoint",
                               "comms_logger",
                               "csv_monitor",
                               "flops_profiler",
                               "tensorboard",
                               "wandb",
                               "dump_state",
                               "memory_breakdown",
                               "wall_clock_breakdown",
                               "prescale_gradients",
                               "gradient_predivide_factor",
                               "sparse_gradients",
                               "zero_allow_untested_optimizer",
                               "*zero_force_ds_cpu_optimizer",
                               "data_types.grad_accum_dtype",
                               "optimizer.params.torch_adam",
                               "optimizer.params.fused",
                               "zero_optimization.offload_*",
                               "zero_optimization.pin_memory",
                               "zero_optimization.cpu_offload_use_pin_memory",
                               "zero_optimization.stage3_*",
                               "zero_optimization.overlap_comm",
                               "zero_optimization.reduce_scatter",
                               "zero_optimization.contiguous_gradients",
                               "zero_optimization.allgather_partitions",
                               "zero_optimization.round_robin_gradients",
                               "zero_optimization.sub_group_size",
                               "zero_optimization.elastic_checkpoint",
                               "zero_optimization.ignore_unused_parameters",
                               "zero_optimization.memory_efficient_linear",
                               "zero_optimization.gather_16bit_weights_on_model_save",
                               "zero_optimization.zero_hpz_partition_size"};

constexpr const char* kOptimizerRate = "optimizer.params.lr";
constexpr const char* kPeakRate = "scheduler.params.warmup_max_lr";
constexpr const char* kLowestRate = "scheduler.params.warmup_min_lr";
constexpr const char* kTotalSteps = "scheduler.params.total_num_steps";
constexpr const char* kLowestRatio = "scheduler.params.warmup_min_ratio";
constexpr const char* kFinalRatio = "scheduler.params.cos_min_ratio";

/// The parameters that only DeepSpeed's other schedulers take.
std::vector<const char*> parameters_foreign_to(const std::string& scheduler) {
  if (scheduler == "warmupcosinelr") return {kPeakRate, kLowestRate};
  if (scheduler == "warmupdecaylr") return {kLowestRatio, kFinalRatio};
  return {kLowestRatio, kFinalRatio, kTotalSteps};
}

/// DeepSpeed's parser also takes comments, and a comma before a closing bracket.
std::string as_plain_json(std::string_view text) {
  const std::string skip_strings = R"re("(?:[^"\\]|\\.)*+"(*SKIP)(*FAIL)|)re";
  const Regex comment(skip_strings + R"(//.*|#.*|(?s:/\*.*?\*/))");
  const Regex last_comma(skip_strings + R"(,(?=\s*[\]}]))");
  std::string plain;
  for (const auto& [piece, is_comment] : comment.cut(text)) {
    // A comment leaves its line ends, so that an error names the right line.
    plain +=
        is_comment ? " " + std::string(std::ranges::count(piece, '\n'), '\n') : std::string(piece);
  }
  return last_comma.replace(plain, "");
}

/// JSON has no comments, so people write them as keys.
bool is_comment_key(const std::string& key) {
  return key.starts_with('_') || key.starts_with("//") || key.starts_with("comment");
}

class Translator {
 public:
  Translator(const JsonObject& config, Settings& settings)
      : path_(config.where()), settings_(settings) {
    flatten(config.json(), "");
  }

  void run() {
    log::info("{}:", path_.string());
    const bool has_stage = keys_.contains("zero_optimization.stage");
    const bool names_a_rate = keys_.contains(kOptimizerRate) || keys_.contains(kPeakRate);
    add_scheduler_defaults();
    std::erase_if(keys_, [&](const auto& entry) {
      if (entry.second != "auto") return false;
      left_open_ = left_open_ || entry.first.ends_with("16.enabled");
      note(entry.first, entry.second, "left to Shardvox's settings");
      return true;
    });
    if (!has_stage) set("zero_optimization.stage, being absent,", 0, "zero.stage", 0);
    copy("gradient_clipping", "train.clip_norm");
    copy("steps_per_print", "train.log_every");
    batches();
    precision();
    sharding();
    buckets();
    scheduler_kind(names_a_rate);
    optimizer();
    scheduler();
    rest();
  }

 private:
  void flatten(const Json& object, const std::string& start) {
    for (const auto& item : object.items()) {
      const std::string name = start + (item.key() == "bfloat16" ? "bf16" : item.key());
      if (is_comment_key(item.key())) continue;
      if (item.value().is_object()) {
        flatten(item.value(), name + ".");
      } else if (!item.value().is_null()) {
        keys_[name] = item.value();
      }
    }
  }

  /// In lower case; empty for none.
  std::string scheduler_type() const {
    const auto type = keys_.find("scheduler.type");
    if (type == keys_.end() || !type->second.is_string()) return "";
    return lower_case(type->second.get<std::string>());
  }

  /// All but WarmupDecayLR's peak of 0.001, which would replace the rate that the user wrote.
  void add_scheduler_defaults() {
    constexpr int64_t kWarmupSteps = 1000;
    constexpr double kCosineFloor = 1e-4;
    if (!keys_.contains("scheduler.type")) return;
    keys_.emplace("scheduler.params.warmup_type", "log");
    keys_.emplace("scheduler.params.warmup_num_steps", kWarmupSteps);
    if (scheduler_type() == "warmupcosinelr") keys_.emplace(kFinalRatio, kCosineFloor);
  }

  /// Null if it is absent.
  Json take(const std::string& name) {
    const auto node = keys_.extract(name);
    return node ? node.mapped() : Json();
  }

  double number(const std::string& name, const Json& value) const {
    if (!value.is_number()) Given{value, path_.string() + ": " + name, {}}.refuse("a number");
    return value.get<double>();
  }

  Json current(const std::string& key) const { return settings_.to_json().value(key, Json()); }

  static void note(const std::string& name, const Json& value, const std::string& result) {
    log::info("  {} = {} -> {}", name, dump_json(value), result);
  }

  [[noreturn]] void refuse(const std::string& name, const Json& value,
                           std::string_view advice) const {
    throw InputError("{}: {} = {:.100} is not supported; {}", path_.string(), name,
                     dump_json(value), advice);
  }

  void set(const std::string& name, const Json& value, const std::string& key, const Json& result) {
    const Settings::Key& own = *std::ranges::find(settings_.keys(), key, &Settings::Key::name);
    if (own.is_from_command_line) return note(name, value, "the command line sets " + key);
    const std::string where = own.given_at;
    if (!where.empty() && current(key) != result)
      throw InputError("{}: {} means {} = {}, and {} makes it {}; remove one of them",
                       path_.string(), name, key, dump_json(result), where,
                       dump_json(current(key)));
    settings_.read_defaults(
        {{{key, result}}, fmt::format("{} ({})", path_.string(), name), path_.parent_path()});
    note(name, value, fmt::format("{} = {}", key, dump_json(result)));
  }

  void copy(const std::string& name, const std::string& key) {
    if (const Json value = take(name); !value.is_null()) set(name, value, key, value);
  }

  /// For a key whose value is one of some words, in any case.
  void choose(const std::string& name, const std::string& key,
              const std::map<std::string, Json>& results) {
    const Json value = take(name);
    if (value.is_null()) return;
    const auto found =
        results.find(value.is_string() ? lower_case(value.get<std::string>()) : value.dump());
    std::vector<std::string> names;
    names.reserve(results.size());
    for (const auto& entry : results) names.push_back(entry.first);
    if (found == results.end()) refuse(name, value, "it can be " + list_some(names));
    set(name, value, key, found->second);
  }

  void batches() {
    const bool decided =
        settings_.given("data.batch_size") || settings_.given("data.batch_seconds");
    if (!decided) copy("train_batch_size", "data.batch_size");
    for (const char* name :
         {"train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"}) {
      if (const Json value = take(name); !value.is_null())
        note(name, value,
             "no effect: [data] sets a whole step over all ranks, and data.micro_batch_seconds "
             "splits it");
    }
  }

  void precision() {
    const Json bf16 = take("bf16.enabled");
    const Json fp16 = take("fp16.enabled");
    if (bf16 == true && fp16 == true) refuse("fp16.enabled", fp16, "bf16 is enabled too");
    for (const auto& [type, enabled] :
         {std::pair<std::string, Json>{"bf16", bf16}, {"fp16", fp16}}) {
      if (enabled.is_null()) continue;
      if (!enabled.is_boolean()) refuse(type + ".enabled", enabled, "it can be true or false");
      if (enabled == true || (bf16 != true && fp16 != true && !left_open_)) {
        set(type + ".enabled", enabled, "train.precision", enabled == true ? type : "fp32");
      } else {
        note(type + ".enabled", enabled, "not " + type);
      }
    }
    choose("communication_data_type", "zero.reduce_in_fp32",
           {{"fp32", true}, {"bf16", false}, {"fp16", false}});
    if (current("train.precision") != "fp16") return;
    for (const std::string name : {"loss_scale", "initial_scale_power", "loss_scale_window",
                                   "hysteresis", "consecutive_hysteresis", "min_loss_scale"})
      copy("fp16." + name, "fp16." + name);
  }

  void sharding() {
    const std::map<std::string, Json> places{{"none", "none"}, {"cpu", "cpu"}, {"nvme", "disk"}};
    copy("zero_optimization.stage", "zero.stage");
    choose("zero_optimization.offload_optimizer.device", "zero.offload_optimizer", places);
    choose("zero_optimization.cpu_offload", "zero.offload_optimizer",
           {{"true", "cpu"}, {"false", "none"}});
    // DeepSpeed ignores it below stage 3.
    if (current("zero.stage") == 3)
      choose("zero_optimization.offload_param.device", "zero.offload_parameters", places);
    for (const char* name : {"zero_optimization.offload_optimizer.nvme_path",
                             "zero_optimization.offload_param.nvme_path"}) {
      if (!settings_.given("zero.offload_dir")) copy(name, "zero.offload_dir");
    }
  }

  /// DeepSpeed's sizes are limits, and usually far above what suits this engine.
  void buckets() {
    const auto own = static_cast<double>(zero::Config().bucket(/*cuda=*/true));
    std::multimap<double, std::string> limits;
    for (const std::string name :
         {"zero_optimization.reduce_bucket_size", "zero_optimization.allgather_bucket_size"}) {
      if (keys_.contains(name)) limits.emplace(number(name, keys_.at(name)), name);
    }
    for (const auto& [limit, name] : limits) {
      if (limit < own && name == limits.begin()->second) {
        copy(name, "zero.bucket_elements");
      } else {
        note(name, take(name), "a limit that zero.bucket_elements already keeps");
      }
    }
    const std::string prefetch = "zero_optimization.stage3_prefetch_bucket_size";
    if (keys_.contains(prefetch) && keys_.at(prefetch) == 0)
      set(prefetch, take(prefetch), "zero.prefetch", 0);
  }

  void optimizer() {
    if (keys_.contains("optimizer.type")) {
      const Json decoupled = take("optimizer.params.adam_w_mode");
      const char* adam = decoupled == false ? "adam" : "adamw";
      choose("optimizer.type", "optim.kind",
             {{"adam", adam}, {"fusedadam", adam}, {"adamw", "adamw"}});
      if (!decoupled.is_null())
        note("optimizer.params.adam_w_mode", decoupled, "part of optim.kind");
    }
    // A warm-up's own peak replaces the optimizer's rate.
    if (keys_.contains(kPeakRate) && keys_.contains(kOptimizerRate)) {
      replaced_rate_ = take(kOptimizerRate);
      note(kOptimizerRate, replaced_rate_, "replaced by warmup_max_lr");
    }
    for (const std::string name : {"lr", "betas", "eps", "weight_decay"})
      copy("optimizer.params." + name, "optim." + name);
    if (keys_.contains("optimizer.params.bias_correction") &&
        keys_.at("optimizer.params.bias_correction") == true)
      note("optimizer.params.bias_correction", take("optimizer.params.bias_correction"),
           "always so");
  }

  void scheduler_kind(bool names_a_rate) {
    if (!keys_.contains("scheduler.type")) return;
    has_scheduler_ = true;
    const Json type = keys_.at("scheduler.type");
    const std::vector<const char*> foreign = parameters_foreign_to(scheduler_type());
    choose("scheduler.type", "schedule.kind",
           {{"warmuplr", "constant"}, {"warmupdecaylr", "linear"}, {"warmupcosinelr", "cosine"}});
    set("scheduler.type", type, "schedule.timing", "deepspeed");
    for (const char* name : foreign) {
      if (keys_.contains(name))
        refuse(name, keys_.at(name), fmt::format("{} has no such parameter", dump_json(type)));
    }
    if (!names_a_rate && !settings_.given("optim.lr"))
      throw InputError("{}: its scheduler has no learning rate to rise to; set optim.lr, or {}",
                       path_.string(), kOptimizerRate);
  }

  /// DeepSpeed also takes a list, with a rate for each of the trainer's groups of parameters.
  void take_one_rate_from_list(const char* name) {
    if (!keys_.contains(name) || !keys_.at(name).is_array()) return;
    const Json rates = keys_.at(name);
    const auto is_first = [&](const Json& rate) { return rate == rates.front(); };
    if (rates.empty() || !std::ranges::all_of(rates, is_first))
      refuse(name, rates, "give one rate, and those of other parameters in optim.groups");
    keys_.at(name) = rates.front();
  }

  double share_of_peak(const std::string& name, const Json& rate) const {
    const double own = number(name, rate);
    const auto peak = current("optim.lr").get<double>();
    return peak == 0 ? 0 : own / peak;
  }

  void scheduler() {
    if (!has_scheduler_) return;
    take_one_rate_from_list(kPeakRate);
    take_one_rate_from_list(kLowestRate);
    copy(kPeakRate, "optim.lr");
    warmup();
    decay();
    first_step();
  }

  void warmup() {
    // DeepSpeed takes any other word for "log", even "Linear".
    const std::string shape = "scheduler.params.warmup_type";
    if (keys_.contains(shape) && keys_.at(shape) != "log" && keys_.at(shape) != "linear")
      refuse(shape, keys_.at(shape), "it can be linear or log");
    copy(shape, "schedule.warmup_shape");
    copy("scheduler.params.warmup_num_steps", "schedule.warmup_steps");
    copy(kLowestRatio, "schedule.warmup_from");
    const Json lowest = take(kLowestRate);
    if (lowest.is_null()) return;
    const double share = share_of_peak(kLowestRate, lowest);
    if (share > 1) refuse(kLowestRate, lowest, "it is above the peak rate");
    set(kLowestRate, lowest, "schedule.warmup_from", share);
    if (share > 0 && current("schedule.kind") == "linear")
      set(kLowestRate, lowest, "schedule.floor", share);
  }

  /// As in DeepSpeed, the decay keeps its length however long the run is.
  void decay() {
    const Json kind = current("schedule.kind");
    const bool decays = kind != "constant" && kind != "step";  // the command line may set it
    if (decays) copy(kFinalRatio, "schedule.floor");
    if (const Json floor = take(kFinalRatio); !floor.is_null())
      note(kFinalRatio, floor, "the command line sets schedule.kind");
    const Json total = take(kTotalSteps);
    if (total.is_null()) return;
    if (number(kTotalSteps, total) < 1) refuse(kTotalSteps, total, "it must be positive");
    if (decays) set(kTotalSteps, total, "schedule.total_steps", total);
    if (!settings_.given("train.max_steps") && !settings_.given("train.epochs"))
      set(kTotalSteps, total, "train.max_steps", total);
  }

  void first_step() {
    constexpr int64_t kAtStart = -1;
    const std::string name = "scheduler.params.last_batch_iteration";
    const Json last = take(name);
    if (last.is_null()) return;
    if (!integers_fit<int32_t>(last) || last < kAtStart)
      refuse(name, last, "it can be a whole number from -1");
    if (last == kAtStart) return note(name, last, "the schedule's start");
    set(name, last, "schedule.first_step", last.get<int64_t>() - kAtStart + 1);
    // Such a scheduler leaves the optimizer's own rate in place until after the first step.
    const double share =
        replaced_rate_.is_null() ? 1 : share_of_peak(kOptimizerRate, replaced_rate_);
    set(name, last, "schedule.first_share", share);
  }

  void rest() const {
    for (const auto& [name, value] : keys_) {
      const auto covers = [&key = name](const char* pattern) { return nn::matches(pattern, key); };
      const auto section = keys_.find(name.substr(0, name.find('.')) + ".enabled");
      const bool off = value == false || (section != keys_.end() && section->second == false);
      const bool changes = name == "optimizer.params.bias_correction" ||
                           (name.ends_with("fp16_master_weights_and_grads") && !off);
      if (changes || (!off && std::ranges::none_of(kNoEffect, covers)))
        refuse(name, value, "Shardvox lacks it, and it may change the result. Remove it");
      note(name, value, "no effect");
    }
  }

  fs::path path_;
  Settings& settings_;
  std::map<std::string, Json> keys_;  ///< those not yet dealt with, by their dotted names
  bool left_open_ = false;            ///< the precision is "auto"
  bool has_scheduler_ = false;
  Json replaced_rate_;  ///< the optimizer's, if the scheduler has a peak of its own
};

}  // namespace

JsonObject read_deepspeed_config(const fs::path& path) {
  return {parse_json(as_plain_json(read_text(path)), path.string(), Repeats::refused), path};
}

void apply_deepspeed_config(const JsonObject& config, Settings& settings) {
  Translator(config, settings).run();
}

}  // namespace shardvox::asr
