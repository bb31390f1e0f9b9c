#include "models/llm_asr/data/config.h"

#include <algorithm>

namespace shardvox::asr {

void read_setting(const Given& given, NamedManifests& field) {
  field.sets.clear();
  const auto add = [&](std::string name, const Json& value) {
    fs::path path;
    shardvox::read_setting(given.with(value), path);
    if (path.empty()) return;
    const auto taken = [&] {
      return std::ranges::count(field.sets, name, &std::pair<std::string, fs::path>::first) > 0;
    };
    if (name.empty()) name = path.stem();
    if (taken()) name = path.parent_path().filename().string() + "_" + name;
    if (taken()) given.refuse("manifests with different names, or a table that names them");
    field.sets.emplace_back(name, path);
  };
  for (const Json& item : given.value.is_array() ? given.value : Json::array({given.value})) {
    if (!item.is_object()) {
      add("", item);
      continue;
    }
    for (const auto& entry : item.items()) add(entry.key(), entry.value());
  }
}

Json write_setting(const NamedManifests& field) {
  Json list = Json::array();  // a table would lose their order
  for (const auto& [name, path] : field.sets) list.push_back(Json::object({{name, path.string()}}));
  return list;
}

void DataConfig::describe_audio_root(Settings& settings) {
  settings.add("data.audio_root", audio_root,
               "Where relative audio paths start. By default the manifest's folder, its parent or "
               "the working folder, whichever has the first file.");
}

void DataConfig::describe(Settings& settings) {
  settings.add("data.train", train, "A manifest, or a list of them.");
  settings
      .add("data.valid", valid,
           "Validation sets: a manifest, a list, or a table of names and manifests.")
      .form = Settings::Form::paths;
  describe_audio_root(settings);
  settings.add("data.batch_size", batch_size, "Utterances in one step, over all ranks.")
      .at_least(0);
  settings
      .add("data.batch_seconds", batch_seconds, "Or the most audio in one step, over all ranks.")
      .at_least(0);
  settings
      .add("data.micro_batch_seconds", micro_batch_seconds,
           "The most audio that a rank holds at once, padding included, but at least one "
           "utterance; 0 for no limit.")
      .at_least(0);
  settings.add("data.shuffle", shuffle,
               "A new order each epoch, from the seed. Otherwise the manifests' own.");
  settings
      .add("data.length_window", length_window,
           "When shuffling, this many batches' utterances are regrouped by length, which keeps "
           "ranks evenly loaded; 1 for none.")
      .between(1, 1e6);
  settings.add("data.workers", workers, "Steps that background threads prepare ahead.")
      .between(1, 64);
}

void DataConfig::check() const {
  if (train.empty()) throw InputError("data.train is not set; name a manifest");
  if ((batch_size > 0) == (batch_seconds > 0))
    throw InputError("set one of data.batch_size and data.batch_seconds, and leave the other at 0");
}

}  // namespace shardvox::asr
