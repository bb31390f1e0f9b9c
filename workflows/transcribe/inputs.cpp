#include "workflows/transcribe/inputs.h"

#include "data/audio/commands.h"
#include "data/manifests/folders.h"
#include "data/manifests/sources.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/base/text/printable.h"
#include "workflows/setup/data_sets.h"
#include "workflows/setup/output_files.h"

namespace shardvox::asr {

namespace {

void log_other_files(const fs::path& folder, const std::vector<fs::path>& recordings) {
  const auto is_other = [&](const fs::path& file) {
    return !std::ranges::binary_search(recordings, file) && !data::is_manifest(file);
  };
  const std::vector<fs::path> others = data::files_in(folder, is_other);
  if (!others.empty())
    log::info("{}: left out {} no audio that can be read, such as {}", folder.string(),
              count_of(others.size(), "file that holds", "files that hold"),
              printable(others.front().filename().string()));
}

/// The recordings in a folder that the manifest in it does not list.
std::vector<fs::path> unlisted_recordings(const std::string& given, const data::Corpus& corpus,
                                          const data::ManifestConfig& config) {
  if (!fs::is_directory(given)) return {};
  const fs::path folder = fs::absolute(given).lexically_normal();
  std::vector<fs::path> recordings = data::recordings_in(folder);
  log_other_files(folder, recordings);
  if (data::find_source(data::manifest_in(folder, config), config).kind ==
      data::Source::Kind::audio)
    return {};
  std::set<fs::path> listed;
  for (const data::Utterance& utterance : corpus.all()) {
    const data::AudioSource& audio = utterance.audio;
    if (!audio.command) listed.insert(fs::weakly_canonical(audio.path));
    if (!audio.command) continue;
    for (const fs::path& file : data::files_in_command(audio.path, fs::current_path()))
      listed.insert(fs::weakly_canonical(file));
  }
  std::erase_if(recordings,
                [&](const fs::path& file) { return listed.contains(fs::weakly_canonical(file)); });
  if (!recordings.empty())
    log::info("{}: also taking {} that its manifest does not list", given,
              count_of(recordings.size(), "recording"));
  return recordings;
}

}  // namespace

TranscriptionInputs::TranscriptionInputs(const std::vector<std::string>& names,
                                         const std::string& prompt, Recogniser& recogniser)
    : config_(recogniser.data().index), job_(recogniser.runtime().job) {
  config_.manifest.audio_only = true;
  config_.salvages = true;
  for (const std::string& given : names) {
    if (job_.leader_decides([&] { return data::is_manifest(given); })) {
      add_listed(given);
    } else {
      add_file(given);
    }
  }
  make_keys_unique();
  for (data::Utterance& utterance : utterances_) {
    if (!prompt.empty() && utterance.context().empty()) utterance.set_context(prompt);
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
  for (const std::string file : Json::parse(job_.from_leader(
           [&] { return dump_json(unlisted_recordings(given, corpus, config_.manifest)); })))
    add_file(file);
}

}  // namespace shardvox::asr
