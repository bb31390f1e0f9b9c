// PEFT's adapter_config.json. A module goes by its name in the model that PEFT wrapped.
#pragma once

#include <functional>
#include <optional>

#include "lora/spec.h"

namespace shardvox::lora {

inline constexpr const char* kPeftConfigFile = "adapter_config.json";

/// Whether PEFT takes `key`, a name with no pattern in it but its dots, to mean `module` in a
/// `rank_pattern` or an `alpha_pattern`.
bool plain_key_matches(std::string_view key, std::string_view module);

class PeftConfig {
 public:
  /// Throws InputError naming any field that could change the result and is not implemented.
  explicit PeftConfig(const fs::path& folder);

  /// Adds our `layer`, which is PEFT's `module`, with the rank and the alpha that PEFT gives it.
  void add_layer(Specs& specs, const std::string& layer, const std::string& module) const;

  /// Whether PEFT is known to put an adapter on `module`.
  bool targets(const std::string& module) const;
  /// Throws InputError naming the field, if PEFT is known to put no adapter on `module`.
  void require_target(const std::string& module) const;

  /// Whether PEFT trains this tensor as a part of one of the `modules_to_save`.
  bool trains_whole(const std::string& tensor) const;
  /// Whether an embedding and an output layer that the base ties stay tied when they train.
  bool ties_tables() const { return file_.get("ensure_weight_tying", false); }

 private:
  using Matcher = std::function<bool(const std::string& module)>;
  /// Patterns and their values, in the file's order, since the first that matches wins.
  using Patterns = std::vector<std::pair<Matcher, double>>;

  Patterns read_patterns(const char* field) const;
  /// A matcher for a field that names modules; none if the field cannot be evaluated here.
  std::optional<Matcher> read_modules(const char* field) const;
  std::optional<Matcher> read_layers() const;
  /// The field that keeps adapters off `module`, if one does.
  std::optional<std::string> field_against(const std::string& module) const;

  JsonObject file_;
  Spec common_;
  Patterns ranks_;
  Patterns alphas_;
  std::vector<std::string> modules_to_save_;
  std::optional<Matcher> targeted_;
  std::optional<Matcher> excluded_;
  std::optional<Matcher> in_layers_;
};

}  // namespace shardvox::lora
