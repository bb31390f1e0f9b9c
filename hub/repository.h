#pragma once

#include "engine/base/settings.h"
#include "engine/base/weights.h"
#include "hub/hub.h"
#include "hub/modelscope.h"

namespace shardvox::hub {

/// The files of a pretrained model in Hugging Face's layout, wherever they are.
class Repository {
 public:
  /// `key` is the setting that named it, for messages. With `shapes_only`, weights on the hub that
  /// are not cached are not downloaded either, and read as 0.
  Repository(const std::string& key, const Location& location, bool shapes_only);

  /// A location that will give these same files later.
  const Location& pinned() const { return pinned_; }

  std::optional<fs::path> find(const std::string& file) const;
  /// Whether find() gave none only because a hub could not be asked.
  bool is_unanswered(const std::string& file) const { return hub_ && hub_->is_unanswered(file); }
  JsonObject json(const std::string& file) const;
  /// The tensors of `file`, or of the shards that its index lists. Empty if there is neither.
  Weights weights(const std::string& file) const;
  /// The tensors of model.safetensors, or else of pytorch_model.bin.
  Weights weights() const;

 private:
  /// Empty if there is no such file.
  Weights read(const std::string& file) const;

  std::string key_;
  Location pinned_;
  bool shapes_only_;
  fs::path folder_;
  std::shared_ptr<const HostedModel> hub_;
};

/// Whether a location names a model on Hugging Face or ModelScope.
bool is_on_hub(const Location& location);

/// A folder or file as it is, or a remote one's copy in the user's cache.
fs::path local_copy(const std::string& key, const Location& location);

}  // namespace shardvox::hub
