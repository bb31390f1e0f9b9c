// What the hubs have in common.
#pragma once

#include "engine/base/weights.h"

namespace shardvox::hub {

/// A model on a hub, kept in the cache of that hub's own client. Several processes may fetch the
/// same file at once.
class HostedModel {
 public:
  virtual ~HostedModel() = default;

  /// A name that will give these same files later.
  virtual std::string pinned_name() const = 0;
  virtual fs::path snapshot() const = 0;

  /// Downloads a file into snapshot() unless it is there. Returns false if the model has none, or
  /// if a cached model lacks it and the hub cannot be asked.
  virtual bool fetch(const std::string& file) const = 0;

  /// Whether fetch() gave false only because the hub could not be asked.
  virtual bool is_unanswered(const std::string& /*file*/) const { return false; }

  /// The names and shapes in a safetensors file that is not cached, without downloading the rest.
  /// Every value reads as 0. Empty when fetch() would return false.
  virtual Weights fetch_header(const std::string& file) const = 0;
};

// A mirror may fetch a file before it answers, so the wait is short only if the cache will do.
inline constexpr std::chrono::seconds kShortWait{10};
inline constexpr std::chrono::seconds kLongWait{60};

/// An environment variable. An empty one counts as unset.
std::string variable(const char* name, const std::string& fallback = "");

/// Names from a server or a user become paths in the cache, so they must be plain.
bool is_plain_name(std::string_view name);
/// Throws InputError unless the name of a file of `model` is plain.
void require_plain_file_name(const std::string& model, const std::string& file);

bool holds_weights(const fs::path& folder);

}  // namespace shardvox::hub
