#include "tools/cli/commands.h"
#include "workflows/setup/run_config.h"

namespace shardvox::cli {
namespace {

std::string_view name_of(Effect effect) {
  switch (effect) {
    case Effect::none:
      return "nothing";
    case Effect::precision:
      return "precision";
    case Effect::length:
      return "length";
    case Effect::validation:
      return "scores";
    case Effect::input:
    case Effect::resolved:
      return "inputs";
    case Effect::result:
      break;
  }
  return "the model";
}

struct NoOptions {
  static void add_to(CLI::App& /*command*/) {}
};

int run_config(const NoOptions& /*options*/, comm::Job& job) {
  if (!job.leads()) return 0;
  const asr::BoundConfig defaults;
  std::vector<Settings::Key> keys = defaults.settings.keys();
  const auto table = [](const Settings::Key& key) {
    return key.name.substr(0, key.name.find('.') + 1);
  };
  std::ranges::stable_sort(keys, {}, table);
  fmt::print("| Key | Default | Meaning | Changes |\n|---|---|---|---|\n");
  for (const Settings::Key& key : keys) {
    const Json value = key.write();
    const std::string choices =
        key.choices.size() > 1 ? fmt::format(" One of `{}`.", fmt::join(key.choices, "`, `")) : "";
    fmt::print("| `{}` | {} | {}{} | {} |\n", key.name,
               value.empty() || value == Json("") ? "" : "`" + dump_json(value) + "`", key.meaning,
               choices, name_of(key.effect));
  }
  return 0;
}

}  // namespace

Command add_config(CLI::App& program) {
  return add_command(
      program,
      {"config", "List every setting with its default and meaning", "shardvox config | grep lora"},
      run_config);
}

}  // namespace shardvox::cli
