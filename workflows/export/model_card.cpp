#include "workflows/export/model_card.h"

#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/base/text/printable.h"
#include "engine/checkpoint/ranking.h"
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

Json scores_of_final(const JsonObject& summary) {
  const bool is_an_average = summary.get("final_steps", std::vector<int64_t>()).size() != 1;
  if (is_an_average || !summary.has("after")) return Json::object();
  Json scores{{"after", summary.at("after")}};
  if (summary.has("before")) scores["before"] = summary.at("before");
  return scores;
}

Json all_scores_in_run(const fs::path& model) {
  if (!fs::is_directory(model)) return Json::object();
  const fs::path folder = fs::canonical(model);
  if (fs::exists(folder / checkpoint::kIndexFile)) return scores_of_checkpoint(folder);
  const fs::path summary = folder.parent_path() / "summary.json";
  if (folder.filename() != "final" || !fs::exists(summary)) return Json::object();
  return scores_of_final(JsonObject::read(summary));
}

/// A hub's name with its commit. Of a folder or a remote, the card shows only the last name.
std::string base_line(const std::string& key, const Json& base) {
  const Location location{base.at("location")};
  const std::optional<std::string> commit = base_commit(location);
  if (!commit)
    return fmt::format("- `{}`: the folder {}, whose weights have the checksum `{}`\n", key,
                       markdown_text(public_name(location)),
                       base.at("checksum").get<std::string>());
  return fmt::format("- `{}`: {} at commit `{}`\n", key, markdown_text(base_name(location)),
                     *commit);
}

std::string front_matter(const Json& history) {
  std::vector<std::string> on_hub;
  for (const Json& base : history.at("bases")) {
    const Location location{base.at("location")};
    if (base_commit(location)) on_hub.push_back(base_name(location));
  }
  return fmt::format("---\npipeline_tag: automatic-speech-recognition\ntags: [shardvox]\n{}---\n",
                     on_hub.empty() ? "" : fmt::format("base_model: {}\n", dump_json(on_hub)));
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

std::string model_card(const Json& history, const std::string& usage) {
  std::string card =
      front_matter(history) + "\n# A speech recogniser tuned with Shardvox\n\n## Base\n\n";
  for (const auto& item : history.at("bases").items()) card += base_line(item.key(), item.value());
  card += "\n## Training\n\n" + training_section(history);
  if (history.contains("blend"))
    card += fmt::format("\nThe weights were then moved {} of the way back to the base.\n",
                        history.at("blend").get<double>());
  card += "\n## Scores\n\n" + scores_section(history);
  return usage.empty() ? card : card + "\n## Use\n\n" + usage;
}

}  // namespace shardvox::asr
