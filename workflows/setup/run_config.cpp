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

void RunConfig::read(Settings& settings, const fs::path& file,
                     const std::vector<std::string>& overrides, int ranks) {
  if (file.extension() == ".yaml" || file.extension() == ".yml")
    throw InputError(
        "{0} is YAML, and a config is TOML. For a recipe of FunASR, WeNet or OSUM, run `shardvox "
        "import {0} > run.toml`",
        file.string());
  train.output_dir = fs::absolute("runs") / file.stem();
  describe(settings);
  settings.read_file(file);
  for (const std::string& assignment : overrides) settings.read_override(assignment);
  complete(settings);
  check(ranks);
}

void RunConfig::complete(Settings& settings) {
  if (!deepspeed_config.empty()) {
    const fs::path deepspeed_file = deepspeed_config;
    deepspeed_config.clear();  // the resolved config holds what the file became, not its name
    apply_deepspeed_config(deepspeed_file, settings);
  }
  if (train.zero.offload_parameters != zero::Offload::none && !settings.given("zero.stage"))
    train.zero.stage = 3;
}

void RunConfig::check(int ranks) const {
  data.check();
  augmentation.check();
  train.check();
  train.zero.check(ranks);
}

}  // namespace shardvox::asr
