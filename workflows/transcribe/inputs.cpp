#include "workflows/transcribe/inputs.h"

#include "data/manifests/sources.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/printable.h"
#include "workflows/setup/data_sets.h"
#include "workflows/setup/output_files.h"

namespace shardvox::asr {

TranscriptionInputs::TranscriptionInputs(const std::vector<std::string>& names,
                                         const std::string& prompt, Recogniser& recogniser)
    : config_(recogniser.data().index), job_(recogniser.runtime().job) {
  config_.manifest.audio_only = true;
  for (const std::string& given : names) {
    if (job_.leader_decides([&] { return data::is_manifest(given); })) {
      add_listed(given);
    } else {
      add_file(given);
    }
  }
  make_keys_unique();
  for (data::Utterance& utterance : utterances_) {
    if (utterance.prompt.empty()) utterance.prompt = prompt;
  }
}

bool TranscriptionInputs::all_failed() const {
  return std::ranges::none_of(utterances_,
                              [](const data::Utterance& each) { return each.problem.empty(); });
}

void TranscriptionInputs::report(const data::Problem& problem) {
  failures_ += 1;
  if (job_.leads()) log::write(log::Level::error, printable(problem.message()));
}

void TranscriptionInputs::fail_some(
    const std::function<std::map<std::size_t, std::string>()>& find) {
  const Json found = Json::parse(job_.from_leader([&] { return dump_json(find()); }));
  std::set<std::string> reported;  // the segments of a recording share its problem
  for (const auto& [index, problem] : found.get<std::map<std::size_t, std::string>>()) {
    utterances_[index].problem = problem;
    if (reported.insert(problem).second) report({.reason = problem});
  }
}

void TranscriptionInputs::make_keys_unique() {
  const auto is_named_by_key = [](const data::Utterance& each) {
    return each.keyed || each.audio.in_row_group();
  };
  std::map<std::string, std::set<std::string>> files_by_key;
  for (const data::Utterance& each : utterances_ | std::views::filter(is_named_by_key))
    files_by_key[each.key].insert(each.file);
  std::set<std::string> taken;
  for (data::Utterance& each : utterances_ | std::views::filter(is_named_by_key)) {
    if (!each.keyed && files_by_key.at(each.key).size() > 1) each.key = each.where();
    while (!taken.insert(each.key).second) each.key += "'";
  }
}

void TranscriptionInputs::add_file(const std::string& file) {
  const data::ManifestConfig& config = config_.manifest;
  data::Utterance& utterance = utterances_.emplace_back(data::Utterance{
      .key = file,
      .audio = {.path = config.audio_root / file, .channel = config.channel.value_or(-1)}});
  heartbeat("reading the header of " + file);
  // The ranks share out the work by these lengths, so all must have the same.
  const Json measured = Json::parse(job_.from_leader([&] {
    data::fill_or_note(utterance, [&] {
      if (is_url(file)) throw InputError("{:.200} is a URL; download it first", file);
      utterance.samples = config_.audio_reader().measure(utterance.audio).samples;
    });
    return dump_json({{"samples", utterance.samples}, {"problem", utterance.problem}});
  }));
  utterance.samples = measured.at("samples");
  utterance.problem = measured.at("problem");
  if (!utterance.problem.empty()) report(data::Problem::of(utterance));
  files_.emplace_back(utterance.audio.path);
}

void TranscriptionInputs::add_listed(const std::string& given) {
  const data::Corpus corpus =
      open_corpus(given, {{fs::absolute(given)}}, config_, /*limits=*/{}, job_);
  for (const data::Problem& problem : corpus.problems()) report(problem);
  std::ranges::copy(files_of({given}, config_.manifest), std::back_inserter(files_));
  for (data::Utterance& utterance : corpus.all()) {
    if (!utterance.keyed && !utterance.audio.in_row_group()) utterance.key = utterance.audio.path;
    files_.emplace_back(utterance.audio.path);
    utterances_.push_back(std::move(utterance));
  }
}

}  // namespace shardvox::asr
