#include "hub/modelscope.h"

#include <utility>

#include "engine/base/files/digest.h"
#include "engine/base/files/shared_reads.h"
#include "engine/base/heartbeat.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/slow_notice.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"
#include "hub/download.h"

namespace shardvox::hub {
namespace {

constexpr const char* kDefaultRevision = "master";

std::string modelscope_endpoint() {
  std::string endpoint =
      variable("MODELSCOPE_ENDPOINT", variable("MODELSCOPE_DOMAIN", "modelscope.cn"));
  if (endpoint.ends_with('/')) endpoint.pop_back();
  return is_url(endpoint) ? endpoint : "https://" + endpoint;
}

Credentials modelscope_credentials() {
  const std::string token(trim(variable("MODELSCOPE_API_TOKEN")));
  return {.token = token, .cookie = token.empty() ? "" : "m_session_id=" + token};
}

fs::path modelscope_cache() {
  return fs::absolute(variable("MODELSCOPE_CACHE", variable("HOME") + "/.cache/modelscope"));
}

fs::path snapshot_folder(const std::string& id, const std::string& revision) {
  return modelscope_cache() / "models" / replace_all(id, "/", "--") / "snapshots" / revision;
}

/// The client's versions before 1.38 kept all revisions in one folder, and it goes on using that.
std::optional<fs::path> legacy_folder(const std::string& id) {
  const fs::path cache = modelscope_cache();
  const fs::path name(id);
  const fs::path old_name = name.parent_path() / replace_all(name.filename().string(), ".", "___");
  for (const fs::path& old : {cache / "models" / old_name, cache / "hub/models" / old_name}) {
    if (fs::is_directory(old) && !fs::is_empty(old)) return old;
  }
  return std::nullopt;
}

/// Such a folder's .mv reads "Revision:v1.0,CreatedAt:1700000000".
std::string revision_noted_in(const fs::path& legacy) {
  constexpr std::string_view kLead = "Revision:";
  const std::string note = fs::exists(legacy / ".mv") ? read_file(legacy / ".mv") : "";
  if (!note.starts_with(kLead)) return kDefaultRevision;
  return std::string(trim(note.substr(kLead.size(), note.find(',') - kLead.size())));
}

class ModelScopeModel final : public HostedModel {
 public:
  ModelScopeModel(std::string id, std::string revision)
      : id_(std::move(id)), revision_(std::move(revision)) {
    heartbeat("fetching " + id_);
    folder_ = choose_folder();  // all that is known if the hub does not answer
    read_listing(SharedReads::get(url("repo/files"), [this] { return remembered_listing(); }));
    folder_ = choose_folder();
  }

  std::string pinned_name() const override {
    return fmt::format("{}{}@{}", kModelScope, id_, revision_);
  }

  fs::path snapshot() const override { return folder_; }

  bool fetch(const std::string& file) const override {
    require_plain_file_name(id_, file);
    const fs::path path = folder_ / file;
    if (files_.empty()) return fs::exists(path);
    if (!files_.contains(file)) return false;
    const RemoteFile& remote = files_.at(file);
    if (is_copy_of(remote, path)) return true;
    if (const auto failure = download_once(remote, path, lock_of(file), CachedCopy::verified))
      refuse(*failure);
    return true;
  }

  Weights fetch_header(const std::string& file) const override {
    Weights weights;
    if (!files_.contains(file)) return weights;
    if (const auto failure = receive_header(files_.at(file), weights)) refuse(*failure);
    return weights;
  }

 private:
  fs::path choose_folder() const {
    const fs::path own = snapshot_folder(id_, revision_);
    const std::optional<fs::path> legacy = legacy_folder(id_);
    return legacy && !holds_weights(own) && holds_revision(*legacy) ? *legacy : own;
  }

  bool holds_revision(const fs::path& legacy) const {
    if (files_.empty()) return revision_noted_in(legacy) == revision_;
    return std::ranges::all_of(files_, [&](const auto& entry) {
      const auto& [file, remote] = entry;
      const bool is_unused = !is_plain_name(file) || file.ends_with(".md");
      return is_unused || !fs::exists(legacy / file) || is_copy_of(remote, legacy / file);
    });
  }

  std::string url(std::string_view resource) const {
    return fmt::format("{}/api/v1/models/{}/{}?Revision={}", modelscope_endpoint(), id_, resource,
                       url_escape(revision_));
  }

  /// The lock that ModelScope's own client takes for a file.
  fs::path lock_of(const std::string& file) const {
    const std::array<std::string_view, 5> fields{"modelscope-hub-download-lock-v2", "file", "model",
                                                 id_, file};
    const std::string key = fmt::format("{}", fmt::join(fields, std::string_view("\0", 1)));
    return modelscope_cache() / ".lock" / fmt::format("file_{}.lock", sha256_of(key));
  }

  /// A process opens a model several times, and waits for a silent hub only once.
  std::string remembered_listing() const {
    thread_local std::map<std::string, std::string> listings;
    const std::string name = pinned_name();
    if (!listings.contains(name)) listings.emplace(name, ask_for_listing());
    return listings.at(name);
  }

  /// Empty if the cache has to do.
  std::string ask_for_listing() const {
    const bool is_cached = holds_weights(folder_);
    const std::chrono::seconds patience = is_cached ? kShortWait : kLongWait;
    SlowNotice notice(
        fmt::format("waiting up to {} s for ModelScope to answer about {}", patience.count(), id_));
    Retries retries(id_);
    while (true) {
      TemporaryFile body;
      const HttpResponse response = send({.url = url("repo/files") + "&Recursive=True",
                                          .credentials = modelscope_credentials(),
                                          .patience = patience,
                                          .progress = [&] { notice.beat(); },
                                          .body = &body.file});
      if (response.error.empty()) return read_file(body.file.path());
      if (is_cached) {
        log::warn("cannot reach {} on ModelScope ({}), so the cached copy is used", id_,
                  response.error);
        return "";
      }
      if (!retries.wait_after(response)) refuse(response);
    }
  }

  void read_listing(const std::string& text) {
    if (text.empty()) return;
    const std::string where = "ModelScope's list of the files of " + id_;
    const JsonObject listing(parse_json(text, where), where);
    for (const JsonObject& entry : listing.object("Data").objects("Files")) {
      if (entry.get<std::string>("Type", "blob") != "blob") continue;
      const auto file = entry.get<std::string>("Path");
      files_[file] = {.url = url("repo") + "&FilePath=" + url_escape(file),
                      .credentials = modelscope_credentials(),
                      .label = fmt::format("{} of {}", file, id_),
                      .size = entry.get<int64_t>("Size", 0),
                      .hash = entry.get<std::string>("Sha256", ""),
                      .patience = kLongWait};
    }
  }

  [[noreturn]] void refuse(const HttpResponse& response) const {
    if (response.status == kUnauthorized || response.status == kForbidden ||
        response.status == kNotFound)
      throw InputError(
          "ModelScope does not offer {} at {} (HTTP {}). Check the name; a private model needs "
          "MODELSCOPE_API_TOKEN",
          id_, revision_, response.status);
    throw InputError(
        "{} is not in ModelScope's cache, and that hub cannot be reached ({}). Check the network, "
        "MODELSCOPE_ENDPOINT and the proxy",
        id_, response.error);
  }

  std::string id_;
  std::string revision_;
  fs::path folder_;
  std::map<std::string, RemoteFile> files_;  ///< empty if the hub does not answer
};

}  // namespace

std::unique_ptr<HostedModel> open_on_modelscope(const std::string& name) {
  const std::string rest = name.substr(kModelScope.size());
  const std::string id = rest.substr(0, rest.find('@'));
  const std::string revision =
      id.size() < rest.size() ? rest.substr(id.size() + 1) : kDefaultRevision;
  if (!is_plain_name(id) || std::ranges::count(id, '/') != 1 || !is_plain_name(revision))
    throw InputError("{:.200} is not a name on ModelScope, such as ms://Qwen/Qwen3-0.6B", name);
  return std::make_unique<ModelScopeModel>(id, revision);
}

}  // namespace shardvox::hub
