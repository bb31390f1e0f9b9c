#include "hub/repository.h"

#include <future>
#include <set>

#include "engine/base/await.h"
#include "engine/base/files/cache.h"
#include "engine/base/files/file_lock.h"
#include "engine/base/files/rclone.h"
#include "engine/base/hash.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "formats/pytorch/torch_file.h"
#include "hub/other_runtimes.h"

namespace shardvox::hub {
namespace {

constexpr const char* kAdapterConfig = "adapter_config.json";

/// Changes with any file's name, size or time.
std::string state_of(const fs::path& folder) {
  std::set<std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file())
      files.insert(entry.path().lexically_relative(folder).string() + " " + file_stamp(entry));
  }
  return to_hex(hash(fmt::format("{}", fmt::join(files, "\n"))));
}

fs::path sync_from(const std::string& key, const std::string& remote) {
  const fs::path folder = private_cache_folder("remote") / to_hex(hash(remote));
  fs::create_directories(folder);
  // The ranks of a host take turns, and later ones find it done.
  const FileLock lock(folder.string() + ".lock");
  const fs::path complete = folder.string() + ".complete";
  const RcloneResult result = rclone({"sync"}, {remote, folder});
  if (result.ok() && !fs::is_empty(folder)) {
    write_atomically(complete, state_of(folder));
  } else if (fs::exists(complete) && read_file(complete) == state_of(folder)) {
    // A sync that broke off would have left a mix of two versions, in another state.
    log::warn("cannot reach {}, so the cached copy is used: {}", remote, result.complaint);
  } else {
    throw InputError("{}: cannot fetch {}: {}", key, remote,
                     result.ok() ? "nothing is there" : result.complaint);
  }
  // If the remote names a file, rclone has put it into the folder.
  const fs::path file = folder / remote.substr(remote.find_last_of("/:") + 1);
  return fs::is_regular_file(file) ? file : folder;
}

}  // namespace

bool is_on_hub(const Location& location) {
  if (location.text.starts_with(kModelScope)) return true;
  return !location.text.empty() && !location.is_folder() && !location.is_remote();
}

fs::path local_copy(const std::string& key, const Location& location) {
  if (is_url(location.text))
    throw InputError(
        "{}: {:.200} is a URL; give a local path, an rclone remote such as store:bucket/folder, or "
        "for a model a hub name such as openai/whisper-tiny or ms://Qwen/Qwen3-0.6B",
        key, location.text);
  if (!location.is_remote()) return location.text;
  check_remote(key, location.text);
  heartbeat("fetching " + location.text);
  return await_with_heartbeats(std::async(std::launch::async, sync_from, key, location.text));
}

Repository::Repository(const std::string& key, const Location& location, bool shapes_only)
    : key_(key), pinned_(location), shapes_only_(shapes_only) {
  if (location.text.empty()) throw InputError("{} is not set; give a folder or a hub name", key);
  if (!is_on_hub(location)) {
    folder_ = local_copy(key, location);
    refuse_converted_model(key, folder_);
    if (fs::is_regular_file(folder_))
      throw InputError(
          "{}: {} is a file, and a model is a folder with a config.json. OpenAI's .pt files of "
          "Whisper have theirs on the hub, such as openai/whisper-small, and transformers' "
          "convert_openai_to_hf.py makes one. For weights to lay over a model, see model.init",
          key, folder_.string());
    if (!fs::is_directory(folder_))
      throw InputError("{}: there is no folder {}; give a model's folder or a hub name", key,
                       folder_.string());
    return;
  }
  if (location.text.starts_with(kModelScope)) {
    hub_ = open_on_modelscope(location.text);
  } else {
    hub_ = std::make_shared<HubModel>(location.text);
  }
  pinned_.text = hub_->pinned_name();
  folder_ = hub_->snapshot();
}

std::optional<fs::path> Repository::find(const std::string& file) const {
  if (hub_ ? hub_->fetch(file) : fs::exists(folder_ / file)) return folder_ / file;
  return std::nullopt;
}

JsonObject Repository::json(const std::string& file) const {
  if (const auto path = find(file)) return JsonObject::read(*path);
  if (file == "config.json" && find(kAdapterConfig))
    throw InputError("{}: {} is a PEFT adapter; give its base here", key_, pinned_.text);
  throw InputError("{}: {} has no {}; give a model as transformers' save_pretrained() writes it",
                   key_, pinned_.text, file);
}

Weights Repository::read(const std::string& file) const {
  if (hub_ && shapes_only_ && file.ends_with(".safetensors") && !fs::exists(folder_ / file))
    return hub_->fetch_header(file);
  const auto path = find(file);
  return path ? formats::read_weight_file(*path) : Weights();
}

Weights Repository::weights() const {
  Weights found = weights("model.safetensors");
  return found.empty() ? weights("pytorch_model.bin") : found;
}

Weights Repository::weights(const std::string& file) const {
  const std::string index_file = file + ".index.json";
  // A cached index settles it without asking the hub.
  const bool indexed = fs::exists(folder_ / index_file) && !fs::exists(folder_ / file);
  if (Weights single = indexed ? Weights() : read(file); !single.empty()) return single;
  if (!find(index_file)) return {};

  const JsonObject index = json(index_file);
  std::set<std::string> shards;
  for (const auto& [name, shard] : index.get<std::map<std::string, std::string>>("weight_map"))
    shards.insert(shard);
  Weights weights;
  for (const std::string& shard : shards) {
    Weights part = shard.find('/') == std::string::npos ? read(shard) : Weights();
    if (part.empty())
      throw InputError("{} lists {}, which is missing; fetch or copy the model again",
                       index.where(), shard);
    weights.merge(part);
  }
  return weights;
}

}  // namespace shardvox::hub
