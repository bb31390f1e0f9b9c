#include "workflows/export/model_card.h"

#include "data/text/languages.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/base/text/printable.h"
#include "engine/base/text/unicode.h"
#include "engine/checkpoint/ranking.h"
#include "formats/yaml.h"
#include "models/llm_asr/serving.h"
#include "models/llm_asr/weights/saved_model.h"
#include "workflows/setup/lineage.h"

namespace shardvox::asr {
namespace {

Json scores_of_checkpoint(const fs::path& folder) {
  const checkpoint::Checkpoint saved(folder);
  Json scores = Json::object();
  for (const auto& [when, key] : {std::pair{"before", "start_scores"}, {"after", "scores"}}) {
    for (const auto& score : saved.index().get(key, std::vector<checkpoint::Score>()))
      scores[when][score.set] = score.values;
  }
  return scores;
}

/// Empty unless `model` is the `final/` of a run.
Json summary_of_run(const fs::path& model) {
  if (!fs::is_directory(model)) return Json::object();
  const fs::path folder = fs::canonical(model);
  const fs::path summary = folder.parent_path() / "summary.json";
  if (folder.filename() != "final" || !fs::exists(summary)) return Json::object();
  return JsonObject::read(summary).json();
}

Json scores_of_final(const JsonObject& summary) {
  // An earlier release gave an average the scores of the last step.
  const bool has_other_scores =
      !summary.has("final_blend") && summary.get("final_steps", std::vector<int64_t>()).size() != 1;
  if (has_other_scores || !summary.has("after")) return Json::object();
  Json scores{{"after", summary.at("after")}};
  if (summary.has("before")) scores["before"] = summary.at("before");
  return scores;
}

Json all_scores_in_run(const fs::path& model) {
  if (fs::is_directory(model) && fs::exists(model / checkpoint::kIndexFile))
    return scores_of_checkpoint(model);
  return scores_of_final(JsonObject(summary_of_run(model), "summary.json"));
}

std::string blends_section(const Json& history) {
  std::string text;
  const double to_start = history.value("blend_to_start", 0.0);
  if (to_start == 1) {
    text = "\nValidation showed no gain, so these are the weights that the run began from.\n";
  } else if (to_start > 0) {
    text = fmt::format("\nThe run moved its result {} of the way back to its start.\n", to_start);
  }
  if (history.contains("blend"))
    text += fmt::format("\nThe weights were then moved {} of the way back to the base.\n",
                        history.at("blend").get<double>());
  return text;
}

/// A hub's name with its revision. Of a folder or a remote, the card shows only the last name.
std::string base_line(const std::string& key, const Json& base) {
  const Location location{base.at("location")};
  const std::string licence = base.value("/licence/license"_json_pointer, "");
  const std::string terms = licence.empty() ? "" : ", under the licence " + markdown_text(licence);
  if (const std::optional<std::string> commit = base_commit(location))
    return fmt::format("- `{}`: {} at commit `{}`{}\n", key, markdown_text(base_name(location)),
                       *commit, terms);
  const bool is_on_modelscope = location.text.starts_with(hub::kModelScope);
  const std::string name =
      is_on_modelscope
          ? markdown_text(location.text.substr(hub::kModelScope.size())) + " on ModelScope"
          : "the folder " + markdown_text(public_name(location));
  return fmt::format("- `{}`: {}, whose weights have the checksum `{}`{}\n", key, name,
                     base.at("checksum").get<std::string>(), terms);
}

/// That of the bases, if all are known to have the same.
Json common_licence(const Json& bases) {
  std::set<Json> licences;
  for (const Json& base : bases) licences.insert(base.value("licence", Json::object()));
  if (licences.contains(Json::object())) return Json::object();
  return licences.size() == 1 ? *licences.begin() : Json{{"license", "other"}};
}

/// Those that were trained on, unless the export is told one that is not among them.
Json languages_of(const SpeechLlm& llm, const Json& history) {
  Json trained = history.value("languages", Json::array());
  const data::KnownLanguage* told = data::find_language(llm.prompt().languages().fallback());
  const auto is_told_or_borrows = [&](const Json& code) {
    const std::string text = code.get<std::string>();
    return text == told->code || !llm.prompt().languages().has_own({.from_column = text});
  };
  if (told == nullptr || std::ranges::any_of(trained, is_told_or_borrows)) return trained;
  return Json::array({told->code});
}

std::string front_matter(const SpeechLlm& llm, const Json& history, const std::string& library) {
  Json keys = common_licence(history.at("bases"));
  for (const Json& base : history.at("bases")) {
    const Location location{base.at("location")};
    if (base_commit(location)) keys["base_model"].push_back(base_name(location));
  }
  if (const Json languages = languages_of(llm, history); !languages.empty())
    keys["language"] = languages;
  if (!library.empty()) keys["library_name"] = library;
  std::string text = "---\npipeline_tag: automatic-speech-recognition\ntags: [shardvox]\n";
  for (const auto& item : keys.items())
    text += fmt::format("{}: {}\n", item.key(), dump_json(item.value()));
  return text + "---\n";
}

std::string serving_section(const SpeechLlm& llm, Json serving) {
  const Json architecture = llm.architecture().to_json();
  for (const char* key : kRequestKeys) {
    if (architecture.contains(key)) serving[key] = architecture.at(key);
  }
  if (!llm.architecture().prompt.empty()) serving["model.prompt"] = llm.architecture().prompt;
  if (serving.contains("score.spellings"))
    serving["score.spellings"] = public_name({serving.at("score.spellings")});
  std::string text = "It is decoded and scored with these settings:\n\n";
  for (const auto& item : serving.items())
    text += fmt::format("    {} = {}\n", item.key(), dump_json(item.value()));
  return text;
}

std::string phase_text(const Json& phase) {
  std::string text =
      fmt::format("On {}, {} of speech. These settings differ from the defaults:\n\n",
                  count_of(phase.at("utterances").get<int64_t>(), "utterance"),
                  log::duration(phase.at("seconds").get<double>()));
  for (const auto& item : phase.at("settings").items())
    text += fmt::format("    {} = {}\n", item.key(), dump_json(item.value()));
  return text;
}

std::string training_section(const Json& history) {
  if (!history.contains("settings")) return "The model holds no record of its training.\n";
  std::string text;
  int phase = 1;
  for (const Json& earlier : history.value("earlier", Json::array())) {
    text += fmt::format("### Phase {}\n\n{}\n", phase, phase_text(earlier));
    phase += 1;
  }
  if (phase > 1) text += fmt::format("### Phase {}\n\n", phase);
  text += phase_text(history);
  for (const Json& change : history.value("changes", Json::array()))
    text += fmt::format("\nChanged after step {}: {}.\n", change.at("step").get<int64_t>(),
                        markdown_text(change.at("what").get<std::string>()));
  return text;
}

std::string score_row(const std::string& set, std::string_view model, const Json& values) {
  const auto cell = [&](const char* key, bool is_rate) -> std::string {
    const Json value = values.value(key, Json());
    if (!value.is_number()) return "";
    const auto number = value.get<double>();
    return is_rate ? fmt::format("{:.2f}%", 100 * number) : fmt::format("{:.4f}", number);
  };
  return fmt::format("| {} | {} | {} | {} | {} |\n", markdown_text(set), model, cell("loss", false),
                     cell("wer", true), cell("cer", true));
}

std::string scores_section(const Json& history) {
  const Json scores = history.value("scores", Json::object());
  if (scores.value("after", Json::object()).empty())
    return "These weights were not validated on speech that is known to be new to them. `shardvox "
           "eval` scores them.\n";
  const bool has_earlier_phases = !history.value("earlier", Json::array()).empty();
  const char* start = has_earlier_phases ? "Before the last phase" : "Before";
  std::string text = "| Validation set | Model | Loss | WER | CER |\n|---|---|---|---|---|\n";
  const Json before = scores.value("before", Json::object());
  for (const auto& set : scores.at("after").items()) {
    if (before.contains(set.key())) text += score_row(set.key(), start, before.at(set.key()));
    text += score_row(set.key(), "This one", set.value());
  }
  return text;
}

}  // namespace

Json scores_in_run(const fs::path& model, const Json& history, const data::IndexConfig& config) {
  const Json all = all_scores_in_run(model);
  if (all.empty()) return Json::object();
  // A model of an earlier release does not say which sets overlap, so its data must.
  const bool lists_them = history.contains("overlapping");
  const std::optional<RecoveredData> recovered =
      lists_them ? std::nullopt : recover_data(fs::canonical(model), config);
  const auto is_clean = [&](const std::string& set) {
    if (lists_them) return std::ranges::count(history.at("overlapping"), Json(set)) == 0;
    return recovered && recovered->clean_sets.contains(set);
  };
  Json clean = Json::object();
  for (const auto& when : all.items()) {
    for (const auto& set : when.value().items()) {
      if (is_clean(set.key())) clean[when.key()][set.key()] = set.value();
    }
  }
  return clean;
}

double blend_in_run(const fs::path& model) {
  return JsonObject(summary_of_run(model), "summary.json").get("final_blend", 0.0);
}

Json licence_of(const hub::Repository& files) {
  static const Regex between_rules(R"((?s)\A(\x{FEFF})?---\r?\n\K.*?(?=\r?\n---))");
  Json licence = Json::object();
  const std::optional<fs::path> card = files.find("README.md");
  const std::string text = card ? repair_utf8(read_file(*card)) : "";
  for (const std::string_view yaml : between_rules.find_all(text)) {
    Json keys;
    try {
      keys = formats::parse_yaml(std::string(yaml), card->string());
    } catch (const InputError& error) {
      log::warn("the card will name no licence: {}", error.what());
    }
    for (const char* key : {"license", "license_name", "license_link"}) {
      if (!keys.contains(key)) continue;
      const Json& value =
          keys.at(key).is_array() && keys.at(key).size() == 1 ? keys.at(key).front() : keys.at(key);
      if (value.is_string()) licence[key] = value;
    }
  }
  return licence;
}

std::string model_card(const SpeechLlm& llm, const ExportOptions& options,
                       const std::string& library, const std::string& usage) {
  const Json& history = options.history;
  std::string card = front_matter(llm, history, library) +
                     "\n# A speech recogniser tuned with Shardvox\n\n## Base\n\n";
  for (const auto& item : history.at("bases").items()) card += base_line(item.key(), item.value());
  card += "\n## Training\n\n" + training_section(history) + blends_section(history);
  card += "\n## Scores\n\n" + scores_section(history);
  return card + "\n## Use\n\n" + serving_section(llm, options.serving) + "\n" + usage;
}

}  // namespace shardvox::asr
