#include "data/corpus/config.h"

#include <algorithm>

namespace shardvox::data {

void read_setting(const Given& given, NamedManifests& field) {
  field.sets.clear();
  const auto add = [&](std::string name, const Json& value) {
    WeightedManifest manifest;
    shardvox::read_setting(given.with(value), manifest);
    if (manifest.weight != 1) given.refuse("manifests with no weight");
    const fs::path& path = manifest.path;
    if (path.empty()) return;
    const auto taken = [&] {
      return std::ranges::count(field.sets, name,
                                &std::pair<std::string, WeightedManifest>::first) > 0;
    };
    if (name.empty()) name = path.stem();
    if (taken()) name = path.parent_path().filename().string() + "_" + name;
    if (taken()) given.refuse("manifests with different names, or a table that names them");
    field.sets.emplace_back(name, manifest);
  };
  for (const Json& item : given.value.is_array() ? given.value : Json::array({given.value})) {
    if (!item.is_object() || (item.contains("path") && item.contains("language"))) {
      add("", item);
      continue;
    }
    for (const auto& entry : item.items()) add(entry.key(), entry.value());
  }
}

Json write_setting(const NamedManifests& field) {
  Json list = Json::array();  // a table would lose their order
  for (const auto& [name, manifest] : field.sets) {
    Json entry = manifest.path.string();
    if (manifest.language)
      entry = {{"path", manifest.path.string()}, {"language", *manifest.language}};
    list.push_back(Json::object({{name, entry}}));
  }
  return list;
}

void WeightedManifest::describe(Settings& settings) {
  settings.add("path", path, "The manifest.");
  settings.add("weight", weight, "How often an epoch uses each of its utterances.")
      .between(1e-9, 1000);
  settings.add("language", language, "The language of its utterances that state none.");
}

void ReadConfig::describe(Settings& settings) {
  index.describe(settings);
  settings
      .add("data.max_bad_share", max_bad_share,
           "Skip and list bad utterances up to this share of a set. With 0, the first stops the "
           "run.")
      .fraction()
      .effect = Effect::none;
}

void DataConfig::describe(Settings& settings) {
  settings.add("data.train", train,
               "A manifest, or a list of them. `{ path = \"a.jsonl\", weight = 2 }` uses one twice "
               "an epoch, and a weight of 0.5 another half each time. A `language` beside `path` "
               "is that of the utterances which state none.");
  settings
      .add("data.valid", valid,
           "Validation sets: a manifest, a list, or a table of names and manifests. A manifest may "
           "be `{ path = \"a.jsonl\", language = \"nl\" }`.")
      .form = Settings::Form::paths;
  settings
      .add("data.valid_fraction", valid_fraction,
           "Hold out about this share of `data.train` for validation, and write it to "
           "`held_out.jsonl`.")
      .fraction();
  settings.add(
      "data.valid_by_speaker", valid_by_speaker,
      "Hold out whole speakers for `data.valid_fraction`, so that validation hears new voices.");
  settings.add("data.allow_overlap", allow_overlap,
               "Validate even on speech that the model is or was trained on, as in a test of "
               "overfitting. Such scores stay off the model card.");
  read.describe(settings);
  settings.add("data.min_seconds", min_seconds, "Leave shorter utterances out of training.")
      .at_least(0);
  settings
      .add("data.max_seconds", max_seconds,
           "Leave longer utterances out of training; 0 for no limit.")
      .at_least(0);
  settings.add("data.batch_size", batch_size, "Utterances in one step, over all ranks.")
      .at_least(0);
  settings
      .add("data.batch_seconds", batch_seconds,
           "The most audio in one step, over all ranks, in place of `data.batch_size`.")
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
  settings
      .add("data.workers", workers,
           "Steps that background threads prepare ahead. On a GPU, by default one for each of the "
           "rank's cores, from 2 to 8.")
      .between(1, 64);
  settings.declare(Effect::input, {"data.train", "data.valid"});
  settings.declare(Effect::result, {"data.valid_"});
  settings.declare(Effect::resolved,
                   {"data.allow_overlap", "data.min_seconds", "data.max_seconds"});
  settings.declare(Effect::none, {"data.micro_batch_seconds", "data.workers"});
}

void DataConfig::check() const {
  if (train.empty() || std::ranges::count(train, fs::path(), &WeightedManifest::path) > 0)
    throw InputError("data.train is not set; name a manifest");
  if (valid_by_speaker && valid_fraction == 0)
    throw InputError("data.valid_by_speaker needs data.valid_fraction");
  if ((batch_size > 0) == (batch_seconds > 0))
    throw InputError("set one of data.batch_size and data.batch_seconds, and leave the other at 0");
}

}  // namespace shardvox::data
