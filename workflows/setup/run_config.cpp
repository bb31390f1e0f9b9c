#include "workflows/setup/run_config.h"

#include "workflows/setup/deepspeed_config.h"

namespace shardvox::asr {

void read_setting(const Given& given, MemoryBudget& field) {
  field.size.reset();
  if (given.value == "auto") return;
  read_setting(given, field.size.emplace());
  if (field.size->bytes == 0) given.refuse(R"(a size such as "24GiB", or "auto")");
}

Json write_setting(const MemoryBudget& field) {
  return field.size ? write_setting(*field.size) : Json("auto");
}

void RunConfig::check(int ranks) const {
  data.check();
  augmentation.check();
  train.check();
  train.zero.check(ranks);
}

// The keys are bound before the values come, so that they keep the true defaults.
BoundConfig::BoundConfig(const BoundConfig& other) : BoundConfig() {
  config = other.config;
  settings.copy_origins(other.settings);
}

BoundConfig completed(BoundConfig given, int ranks) {
  // The resolved config holds what the file became, and not its name.
  const fs::path deepspeed_file = std::exchange(given.config.deepspeed_config, {});
  if (!deepspeed_file.empty())
    apply_deepspeed_config(read_deepspeed_config(deepspeed_file), given.settings);
  choose_stage_for_offload(given.config.train.zero, given.settings);
  given.config.check(ranks);
  return given;
}

BoundConfig read_run_config(const fs::path& file, const std::vector<std::string>& overrides,
                            int ranks) {
  if (file.extension() == ".yaml" || file.extension() == ".yml")
    throw InputError(
        "{0} is YAML, and a config is TOML. For a recipe of FunASR, WeNet or OSUM, run `shardvox "
        "import {0} > run.toml`",
        file.string());
  BoundConfig given;
  given.config.train.output_dir = fs::absolute("runs") / file.stem();
  given.settings.read_file(file);
  for (const std::string& assignment : overrides) given.settings.read_override(assignment);
  return completed(given, ranks);
}

void choose_stage_for_offload(zero::Config& zero, const Settings& settings) {
  if (zero.offload_parameters != zero::Offload::none && !settings.given("zero.stage"))
    zero.stage = 3;
}

Json public_settings(const RunConfig& config) {
  BoundConfig bound;
  bound.config = config;
  Json shown = Json::object();
  for (const Settings::Key& key : bound.settings.keys()) {
    if (key.effect == Effect::none || key.effect == Effect::input) continue;
    const Json value = key.write();
    const bool has_path = key.name == "score.spellings" && !hub::is_on_hub(config.decode.spellings);
    if (!has_path && !value.is_null() && value != key.default_value) shown[key.name] = value;
  }
  return shown;
}

}  // namespace shardvox::asr
