#include "tools/app/corpus.h"

#include <numeric>

#include "engine/base/log.h"
#include "models/llm_asr/data/prefetcher.h"

namespace shardvox::app {
namespace {

/// Joins lists that the ranks made of every size()-th item.
template <class T>
std::vector<T> interleave(const std::vector<T>& own, std::size_t total, comm::Job& job) {
  std::vector<T> all(total);
  std::size_t rank = 0;
  for (const std::string& text : job.all_gather(dump_json(own))) {
    std::size_t place = rank++;
    for (const Json& item : Json::parse(text))
      all.at(std::exchange(place, place + job.size())) = item.get<T>();
  }
  return all;
}

}  // namespace

void measure(asr::Corpus& corpus, const asr::SpeechLlm& llm, comm::Job& job) {
  std::vector<int64_t> own;
  for (std::size_t i = job.rank(); i < corpus.size(); i += job.size()) {
    job.activity().set("reading the header of " + corpus[i].audio);
    corpus[i].measure();
    llm.check(corpus[i]);
    own.push_back(corpus[i].samples);
  }
  const std::vector<int64_t> samples = interleave(own, corpus.size(), job);
  for (std::size_t i = 0; i < corpus.size(); ++i) corpus[i].samples = samples[i];
}

asr::Corpus read_corpus(const std::string& key, const std::vector<fs::path>& manifests,
                        const fs::path& audio_root, const asr::SpeechLlm& llm, comm::Job& job) {
  asr::Corpus corpus;
  for (const fs::path& manifest : manifests) {
    job.activity().set("reading " + manifest.string());
    std::ranges::move(asr::read_manifest(manifest, audio_root), std::back_inserter(corpus));
  }
  job.require_same({{key, asr::fingerprint(corpus)}});
  measure(corpus, llm, job);
  double seconds = 0;
  for (const asr::Utterance& utterance : corpus) seconds += utterance.seconds();
  log::info("{}: {} utterances, {} of audio", key, corpus.size(), log::duration(seconds));
  return corpus;
}

std::vector<asr::Hypothesis> transcribe(const asr::Corpus& corpus, const asr::SpeechLlm& llm,
                                        const asr::DecodeConfig& config, zero::Engine& engine,
                                        comm::Runtime& runtime) {
  comm::Job& job = runtime.job;
  // Longest first: batch-mates then finish together, and too little memory shows at once.
  std::vector<std::size_t> order(corpus.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return corpus[i].samples; });

  using Work = std::pair<std::vector<asr::Example>, std::unique_ptr<asr::SpeechBatch>>;
  std::size_t next = job.rank();
  asr::Prefetcher<Work> batches(1, [&]() -> asr::Prefetcher<Work>::Job {
    std::vector<asr::Example> examples;
    for (; next < order.size() && std::ssize(examples) < config.batch_size; next += job.size())
      examples.push_back({&corpus[order[next]]});
    if (examples.empty()) return {};
    return [&, examples] { return Work{examples, llm.collate(examples, runtime.device->torch())}; };
  });
  std::vector<asr::Hypothesis> own;
  engine.with_all_parameters([&] {
    log::Progress bar("decoding", static_cast<double>(corpus.size()));
    while (!batches.done()) {
      job.activity().set("decoding");
      const auto [examples, batch] = batches.take();
      std::ranges::move(asr::decode_greedily(llm, examples, *batch, config, job.activity()),
                        std::back_inserter(own));
      const std::size_t done = std::min(corpus.size(), own.size() * job.size());
      bar.update(static_cast<double>(done), fmt::format("{}/{}", done, corpus.size()));
    }
  });

  std::vector<asr::Hypothesis> sorted = interleave(own, corpus.size(), job);
  std::vector<asr::Hypothesis> hypotheses(corpus.size());
  for (std::size_t i = 0; i < order.size(); ++i) hypotheses[order[i]] = std::move(sorted[i]);
  if (const auto cut = std::ranges::count_if(hypotheses, &asr::Hypothesis::cut); cut > 0) {
    log::warn(
        "{} of {} transcripts did not end by themselves, and were cut by "
        "decode.max_tokens_per_second",
        cut, corpus.size());
  }
  return hypotheses;
}

asr::ErrorCounts count_errors(const asr::Corpus& corpus,
                              const std::vector<asr::Hypothesis>& hypotheses) {
  asr::ErrorCounts counts;
  for (std::size_t i = 0; i < corpus.size(); ++i) counts.add(corpus[i].text, hypotheses[i].text);
  return counts;
}

}  // namespace shardvox::app
