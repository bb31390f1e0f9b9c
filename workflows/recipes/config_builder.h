#pragma once

#include <set>

#include "workflows/setup/run_config.h"

namespace shardvox::asr {

/// A config that is being written.
class ConfigBuilder {
 public:
  /// `origin` is what a message blames for a value that is chosen.
  ConfigBuilder(const std::vector<std::string>& overrides, std::string origin);
  ConfigBuilder(const ConfigBuilder&) = delete;
  ConfigBuilder& operator=(const ConfigBuilder&) = delete;
  ~ConfigBuilder() = default;

  RunConfig& config() { return config_; }
  bool user_set(const std::string& key) const { return users_keys_.contains(key); }
  /// Whether the user set, or an earlier step chose, this key or any key of this table.
  bool has(std::string_view table) const { return settings_.given(table); }

  /// Sets a key, unless the user has.
  void choose(const std::string& key, const Json& value, const std::string& comment = "");
  /// The file's keys then count as the user's. It comes before any choice.
  void take_deepspeed_config(const JsonObject& file, const std::string& comment);

  /// The keys that the user set or that were chosen.
  Json values() const;
  std::string text() const { return settings_.to_commented_toml(comments_); }

 private:
  void note_users_keys();

  std::string origin_;
  RunConfig config_;
  Settings settings_;
  std::set<std::string> users_keys_;
  std::map<std::string, std::string> comments_;
};

/// A chosen number, as a person would write it.
double to_two_digits(double value);

}  // namespace shardvox::asr
