#pragma once

#include <optional>

#include "engine/base/activity.h"
#include "engine/base/weights.h"
#include "hub/http.h"

namespace shardvox::hub {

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
  /// or if it is not cached and HF_HUB_OFFLINE is set.
  bool fetch(const std::string& file) const;

  /// The names and shapes in a safetensors file that is not cached, without downloading the rest.
  /// Every value reads as 0. Empty when fetch() would return false.
  Weights fetch_header(const std::string& file) const;

 private:
  struct Entry {
    std::string etag;
    int64_t size;  ///< 0 if the hub does not say
  };

  std::optional<Entry> look_up(const std::string& file) const;
  std::string url(const std::string& revision, const std::string& file) const;
  HttpResponse head(const std::string& revision, const std::string& file) const;
  void resolve(const std::string& revision);
  void download(const std::string& file, const fs::path& blob, int64_t size) const;
  /// Retries until `to` holds the file's first `bytes`, or with 0 all of it.
  void receive(const std::string& file, File& to, int64_t bytes,
               const std::function<void()>& progress) const;
  [[noreturn]] void refuse(const HttpResponse& response) const;

  std::string id_;
  fs::path cache_;
  std::string commit_;
  Activity& activity_;
};

}  // namespace shardvox::hub
