#pragma once

#include <optional>

#include "engine/base/activity.h"
#include "engine/base/weights.h"
#include "hub/download.h"

namespace shardvox::hub {

/// Whether a revision names one commit for good, unlike a branch or a tag.
bool is_commit(std::string_view revision);

/// One commit of a model on the Hugging Face Hub, kept in the cache that huggingface_hub uses.
/// Several processes may fetch the same file at once.
class HubModel {
 public:
  /// `name` is owner/model or owner/model@revision. A commit that is cached needs no network.
  HubModel(const std::string& name, Activity& activity);

  /// owner/model@commit.
  std::string pinned_name() const { return id_ + "@" + commit_; }
  fs::path snapshot() const { return cache_ / "snapshots" / commit_; }

  /// Downloads a file into snapshot() unless it is there. Returns false if the model has none,
  /// or if it is not cached and HF_HUB_OFFLINE is set, or a cached model's hub is silent.
  bool fetch(const std::string& file) const;

  /// The names and shapes in a safetensors file that is not cached, without downloading the rest.
  /// Every value reads as 0. Empty when fetch() would return false.
  Weights fetch_header(const std::string& file) const;

 private:
  std::optional<RemoteFile> look_up(const std::string& file) const;
  std::string url(const std::string& revision, const std::string& file) const;
  /// `has_fallback` says that the cache will do if the hub does not answer.
  HttpResponse head(const std::string& revision, const std::string& file, bool has_fallback) const;
  void resolve(const std::string& revision);
  [[noreturn]] void refuse(const HttpResponse& response) const;

  std::string id_;
  fs::path cache_;
  std::string commit_;
  bool was_cached_ = false;  ///< this commit's weights were there before
  Activity& activity_;
};

}  // namespace shardvox::hub
