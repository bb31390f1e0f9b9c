#include "workflows/setup/data_sets.h"

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/comm/signals.h"

namespace shardvox::asr {
namespace {

void show(const DataSet& set, const Prompt& prompt) {
  const data::Corpus& corpus = set.corpus;
  const data::IndexTotals& totals = corpus.totals();
  log::info("{}: {}, {} of audio", set.key, count_of(corpus.size(), "utterance"),
            log::duration(corpus.seconds()));
  if (corpus.too_short() + corpus.too_long() > 0)
    log::info("{}: left out {} shorter than data.min_seconds and {} longer than data.max_seconds",
              set.key, corpus.too_short(), corpus.too_long());
  if (!corpus.problems().empty())
    log::warn("{}: skipped {}, such as {}", set.key,
              count_of(corpus.problems().size(), "bad utterance"),
              corpus.problems().front().message());
  if (totals.mixed > 0)
    log::info("{}: the channels of {} are mixed; data.channel takes one instead", set.key,
              count_of(totals.mixed, "utterance"));
  if (totals.moved_prompts > 0 && prompt.has_place_for("instruction"))
    log::warn("{}: {} text after the audio, which goes where model.prompt has {{prompt}}", set.key,
              count_of(totals.moved_prompts, "chat has", "chats have"));
  if (totals.instructions > 0 && !prompt.has_place_for("instruction"))
    log::info("{}: this model takes no instruction, so those of {} are left out", set.key,
              count_of(totals.instructions, "chat"));
  if (totals.unmeasured > 0)
    log::info("{}: {} the manifest's own, and that audio is first opened when it is used", set.key,
              count_of(totals.unmeasured, "duration is", "durations are"));
  for (const auto& [field, count] : {std::pair{"prompt", totals.prompts - totals.instructions},
                                     {"hotwords", totals.hotwords},
                                     {"system", totals.systems}}) {
    if (count > 0 && !prompt.has_place_for(field))
      log::warn(
          "{}: {} own {}, which is not used, since model.prompt has no "
          "{{{}}}",
          set.key, count_of(count, "utterance has its", "utterances have their"), field, field);
  }
}

void check_response(const data::Utterance& room) {
  constexpr double kSilenceDb = -120;
  if (room.loudest_db < kSilenceDb)
    throw InputError("{} is silent, so it is no impulse response; remove it", room.audio.path);
}

/// With a `check`, each is read whole and must pass it.
std::optional<data::Corpus> open_recordings(const std::string& key,
                                            const std::vector<fs::path>& paths,
                                            const data::ReadConfig& config, comm::Job& job,
                                            void (*check)(const data::Utterance&) = nullptr) {
  if (paths.empty()) return std::nullopt;
  std::vector<data::WeightedManifest> manifests;
  manifests.reserve(paths.size());
  for (const fs::path& path : paths) manifests.push_back({path});
  data::IndexConfig index = config.index.for_audio_alone();
  index.decode = check != nullptr;
  index.has_impulse_responses = check == check_response;
  const data::Limits limits{.surely_fits = [](int64_t, int64_t) { return false; }, .check = check};
  data::Corpus corpus = open_corpus(key, manifests, index, limits, job);
  data::SkipList skipped(config.max_bad_share);
  for (const data::Problem& problem : corpus.problems()) {
    skipped.add(key, corpus.totals().utterances, problem);
    log::warn("{}: skipped {}", key, problem.message());
  }
  log::info("{}: {}, {} of audio", key, count_of(corpus.size(), "recording"),
            log::duration(corpus.seconds()));
  return corpus;
}

}  // namespace

data::Corpus open_corpus(const std::string& key,
                         const std::vector<data::WeightedManifest>& manifests,
                         const data::IndexConfig& config, const data::Limits& limits,
                         comm::Job& job) {
  // Rank 0 goes first, so that one process builds an index even where files cannot be locked.
  data::IndexConfig own = config;
  own.rebuild = config.rebuild && job.leads();
  std::optional<data::Corpus> opened;
  job.leader_first([&] { opened.emplace(manifests, own, limits); });
  data::Corpus corpus = std::move(*opened);
  job.require_same({{key, corpus.fingerprint()}});
  for (const auto& [path, report] : corpus.parse_reports())
    log::info("{}: {}", path, report.sentence());
  // With no texts, there are none to put on the wrong audio.
  if (!corpus.misreadings().empty() && !config.manifest.audio_only)
    throw InputError("{}. To take the manifest as it is read, set data.trust_manifest=true",
                     corpus.misreadings().front().message());
  for (const data::Problem& warning : corpus.warnings()) log::warn("{}", warning.message());
  return corpus;
}

DataSet open_set(const std::string& key, const std::vector<data::WeightedManifest>& manifests,
                 const data::IndexConfig& config, const data::Limits& limits, const SpeechLlm& llm,
                 data::SkipList& skipped, comm::Job& job) {
  DataSet set{key, "", open_corpus(key, manifests, config, limits, job)};
  for (const data::Problem& problem : set.corpus.problems()) set.skip(problem, skipped);
  if (set.corpus.size() == 0)
    throw InputError("{}: data.min_seconds and data.max_seconds leave no utterances; widen them",
                     key);
  show(set, llm.prompt());
  return set;
}

void check_audio(const DataSet& set, const std::function<void(data::Utterance&)>& read,
                 data::SkipList& skipped, comm::Job& job) {
  heartbeat("reading the audio of " + set.key);
  const int64_t size = set.corpus.size();
  const int64_t end = size * (job.rank() + 1) / job.size();
  std::vector<data::Problem> own;
  for (int64_t i = size * job.rank() / job.size(); i < end; ++i) {
    if (comm::signals::stop_request() != 0) break;
    data::Utterance utterance = set.corpus.at(set.corpus.pool().items[i]);
    data::fill_or_note(utterance, [&] { read(utterance); });
    if (!utterance.problem.empty()) own.push_back(data::Problem::of(utterance));
    heartbeat();
  }
  for (const std::string& text : job.all_gather(dump_json(own))) {
    for (const data::Problem problem : Json::parse(text)) set.skip_aloud(problem, skipped);
  }
}

void DataSet::skip_aloud(const data::Problem& problem, data::SkipList& skipped) const {
  const std::size_t known = skipped.lines().size();
  skip(problem, skipped);
  if (skipped.lines().size() > known) log::warn("skipped {}", problem.message());
}

data::Acoustics open_acoustics(const data::Augmentation& augmentation,
                               const data::ReadConfig& config, comm::Job& job) {
  return {augmentation, config.index.for_audio_alone().audio_reader(),
          open_recordings("augment.noise", augmentation.noise, config, job),
          open_recordings("augment.rooms", augmentation.rooms, config, job, check_response)};
}

std::string fingerprint_of_recordings(const std::vector<fs::path>& paths,
                                      const data::ReadConfig& config, comm::Job& job) {
  if (paths.empty()) return "none";
  return job.from_leader([&] {
    std::vector<data::WeightedManifest> manifests;
    manifests.reserve(paths.size());
    for (const fs::path& path : paths) manifests.push_back({path});
    const data::Corpus corpus(manifests, config.index.for_audio_alone(), {});
    return fmt::format("{} {:x}", corpus.size(), corpus.totals().audio_checksum);
  });
}

}  // namespace shardvox::asr
