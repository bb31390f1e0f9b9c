#pragma once

#include <optional>
#include <set>

#include "hub/download.h"
#include "hub/hosted_model.h"

namespace shardvox::hub {

/// Whether a revision names one commit for good, unlike a branch or a tag.
bool is_commit(std::string_view revision);

/// One commit of a model on the Hugging Face Hub, kept in the cache that huggingface_hub uses.
class HubModel final : public HostedModel {
 public:
  /// `name` is owner/model or owner/model@revision. A commit that is cached needs no network.
  HubModel(const std::string& name);

  /// owner/model@commit.
  std::string pinned_name() const override { return id_ + "@" + commit_; }
  fs::path snapshot() const override { return cache_ / "snapshots" / commit_; }
  bool fetch(const std::string& file) const override;
  bool is_unanswered(const std::string& file) const override { return unanswered_.contains(file); }
  Weights fetch_header(const std::string& file) const override;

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
  mutable std::set<std::string> unanswered_;
};

}  // namespace shardvox::hub
