#include "workflows/recipes/config_builder.h"

#include "engine/base/files/rclone.h"
#include "hub/repository.h"
#include "workflows/setup/deepspeed_config.h"

namespace shardvox::asr {
namespace {

/// The config is printed, so it must hold no remote with its secrets in its name.
void check_remotes(const RunConfig& config) {
  const std::string& mirror = config.train.checkpoint.mirror;
  if (!mirror.empty()) check_remote_name("checkpoint.mirror", mirror);
  const std::map<std::string, Location> models{{"model.pretrained", config.architecture.pretrained},
                                               {"model.encoder", config.architecture.encoder},
                                               {"model.decoder", config.architecture.decoder},
                                               {"model.from", config.start.from},
                                               {"score.spellings", config.decode.spellings}};
  for (const auto& [key, location] : models) {
    if (location.is_remote() && !hub::is_on_hub(location)) check_remote_name(key, location.text);
  }
}

}  // namespace

ConfigBuilder::ConfigBuilder(const std::vector<std::string>& overrides, std::string origin)
    : origin_(std::move(origin)) {
  config_.describe(settings_);
  for (const std::string& assignment : overrides) settings_.read_override(assignment);
  check_remotes(config_);
  note_users_keys();
}

void ConfigBuilder::note_users_keys() {
  for (const Settings::Key& key : settings_.keys()) {
    if (!key.given_at.empty()) users_keys_.insert(key.name);
  }
}

void ConfigBuilder::choose(const std::string& key, const Json& value, const std::string& comment) {
  if (user_set(key)) return;
  settings_.read_table({{{key, value}}, origin_, fs::current_path()});
  comments_[key] = comment;
}

void ConfigBuilder::take_deepspeed_config(const JsonObject& file, const std::string& comment) {
  apply_deepspeed_config(file, settings_);
  for (const Settings::Key& key : settings_.keys()) {
    if (!key.given_at.empty() && !user_set(key.name)) comments_[key.name] = comment;
  }
  note_users_keys();
}

Json ConfigBuilder::values() const {
  Json values = settings_.to_json();
  for (const Settings::Key& key : settings_.keys()) {
    if (key.given_at.empty()) values.erase(key.name);
  }
  return values;
}

double to_two_digits(double value) {
  return std::stod(fmt::format("{:.2g}", value));
}

}  // namespace shardvox::asr
