#pragma once

#include "data/augment/augmentation.h"
#include "data/corpus/config.h"
#include "engine/comm/rates.h"
#include "engine/comm/runtime.h"
#include "engine/train/config.h"
#include "lora/config.h"
#include "models/llm_asr/config.h"
#include "models/llm_asr/decoding/config.h"
#include "models/llm_asr/speech_llm.h"
#include "workflows/setup/key_hints.h"

namespace shardvox::asr {

inline constexpr const char* kMemoryAdvice =
    "Set train.memory=auto or a smaller size; or lower data.micro_batch_seconds, set "
    "train.recompute=true or raise zero.stage";

/// train.memory.
struct MemoryBudget {
  std::optional<ByteSize> size;  ///< none for what the rank has
};

void read_setting(const Given& given, MemoryBudget& field);
Json write_setting(const MemoryBudget& field);

/// Everything that `shardvox train` reads.
struct RunConfig {
  int64_t seed = 0;
  bool decode_validation = false;
  std::optional<bool> gather_for_validation;
  std::optional<MemoryBudget> memory;
  comm::Rates rates;
  fs::path deepspeed_config;
  comm::RuntimeConfig runtime;
  Architecture architecture;
  StartConfig start;
  lora::Config lora;
  data::DataConfig data;
  data::Augmentation augmentation;
  FamilyOptions family_options = FamilyOptions::of_training();
  DecodeConfig decode;
  /// No setting: how many of Parquet's row groups the memory plan lets a rank hold.
  int64_t row_groups_held = 0;
  train::Config train{.valid_at_start = true, .zero = {.precision = zero::Precision::automatic}};

  /// The size in train.memory; 0 if it has none.
  int64_t budget_bytes() const { return memory && memory->size ? memory->size->bytes : 0; }

  /// Throws InputError if keys are missing or contradict each other, on that many ranks or, with 0,
  /// on any.
  void check(int ranks) const;

  void describe(Settings& settings) {
    add_key_hints(settings);
    settings
        .add("seed", seed, "Decides new weights, the order of the data, augmentation and dropout.")
        .at_least(0);
    settings.add("deepspeed_config", deepspeed_config,
                 "A DeepSpeed JSON file, whose keys become settings.");
    runtime.describe(settings);
    architecture.describe(settings);
    start.describe(settings);
    lora.describe(settings);
    data.describe(settings);
    augmentation.describe(settings);
    family_options.describe(settings);
    train.describe(settings);
    settings.explain("checkpoint.best_by",
                     "`loss`, `accuracy`, `wer`, `cer` or `mer` on the first validation set, or "
                     "`SET/wer` for another. Early stopping follows it too.");
    settings
        .add("train.memory", memory,
             "A limit on each rank's peak, such as `24GiB`, or `auto` for what it has. The fastest "
             "stage, micro-batches, recomputation and offload that fit are then chosen, unless you "
             "set them.")
        .form = Settings::Form::text;
    rates.describe(settings);
    settings.add("valid.decode", decode_validation,
                 "Also decode the validation sets, for WER and CER.");
    settings.add("valid.gather", gather_for_validation,
                 "To decode the validation sets at stage 3, gather the whole model once, rather "
                 "than each layer for each token, "
                 "which is far slower. By default if it fits.");
    decode.describe(settings);
    settings.declare(Effect::resolved, {"deepspeed_config"});
    settings.declare(Effect::none, {"train.memory", "valid.gather"});
    settings.declare(Effect::validation, {"valid.decode"});
  }
};

/// A config with the keys that are bound to it, which know where each was set. It is a value, so
/// nothing that is done to a copy reaches the original.
struct BoundConfig {
  BoundConfig() { config.describe(settings); }
  BoundConfig(const BoundConfig& other);
  BoundConfig& operator=(const BoundConfig&) = delete;
  ~BoundConfig() = default;

  RunConfig config;
  Settings settings;
};

/// With what follows from the user's keys, such as those of a DeepSpeed file. It is checked as
/// RunConfig::check() does.
BoundConfig completed(BoundConfig given, int ranks);

/// The user's keys for a run on `ranks` ranks, completed. `overrides` are "table.key=value".
BoundConfig read_run_config(const fs::path& file, const std::vector<std::string>& overrides,
                            int ranks);

/// Only stage 3 can offload parameters, so that is then the default. `settings` are bound to
/// `zero`.
void choose_stage_for_offload(zero::Config& zero, const Settings& settings);

/// The settings that shape a run's result and differ from their defaults. No path is among them,
/// since they are made to be published.
Json public_settings(const RunConfig& config);

}  // namespace shardvox::asr
