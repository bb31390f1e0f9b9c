#include "workflows/transcribe/transcription.h"

#include <numeric>

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"
#include "engine/comm/signals.h"
#include "engine/train/task.h"
#include "engine/zero/inference.h"
#include "workflows/transcribe/rank_decoder.h"

namespace shardvox::asr {
namespace {

std::vector<std::size_t> all_indices(const std::vector<data::Utterance>& utterances) {
  std::vector<std::size_t> indices(utterances.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

/// Along `order`, each utterance goes to the rank that has the least audio so far.
std::vector<std::size_t> own_indices(const std::vector<data::Utterance>& utterances,
                                     const std::vector<std::size_t>& order, const comm::Job& job) {
  std::vector<int64_t> loads(job.size());
  std::vector<std::size_t> own;
  for (const std::size_t index : order) {
    const auto least = std::ranges::min_element(loads);
    *least += utterances[index].samples + data::kSampleRate;  // the shortest has a cost too
    if (least - loads.begin() == job.rank()) own.push_back(index);
  }
  return own;
}

/// Decodes until it is time to exchange results. At that the ranks wait for each other, so they go
/// by the clock, and all arrive together however long their utterances are.
void decode_until_exchange(RankDecoder& decoder, const comm::Job& job, bool heeds_stop,
                           const std::function<void()>& show_progress) {
  constexpr double kSecondsBetweenExchanges = 15;
  const double due = job.seconds() + kSecondsBetweenExchanges;
  while (!decoder.done() && job.seconds() < due) {
    if (heeds_stop && comm::signals::stop_request() != 0) return;
    decoder.advance();
    show_progress();
    if (job.size() == 1 && !decoder.finished().empty()) return;
  }
}

void decode_in_order(const Transcriber& with, const std::vector<data::Utterance>& utterances,
                     const std::vector<std::size_t>& order, zero::Engine& engine,
                     comm::Runtime& runtime, const HypothesisSink& sink) {
  comm::Job& job = runtime.job;
  zero::Inference inference(engine, with.gathers_once);
  RankDecoder decoder(with, utterances, own_indices(utterances, order, job),
                      runtime.device->torch(),
                      std::bind_front(&zero::Inference::forward, &inference));
  log::ProgressBar bar("decoding", static_cast<double>(order.size()));
  std::size_t delivered = 0;
  std::size_t cut = 0;
  while (delivered < order.size()) {
    heartbeat("decoding");
    decode_until_exchange(decoder, job, with.heeds_stop, [&] {
      const std::size_t done =
          std::min(order.size(), delivered + decoder.finished().size() * job.size());
      bar.update(static_cast<double>(done), fmt::format("{}/{}", done, order.size()));
    });
    inference.wait_for_ranks();
    if (with.heeds_stop && job.any_asked_to_stop()) {
      inference.finish();
      throw train::Interrupted();
    }
    for (const std::string& text : job.all_gather(dump_json(decoder.finished()))) {
      for (auto& [index, hypothesis] : Json::parse(text).get<std::map<std::size_t, Hypothesis>>()) {
        delivered += 1;
        if (hypothesis.cut) cut += 1;
        sink(index, std::move(hypothesis));
      }
    }
    decoder.finished().clear();
  }
  inference.finish();
  if (cut > 0)
    log::warn(
        "{} of {} did not end, and had to be cut by "
        "decode.max_tokens_per_second or decode.max_repeats",
        cut, count_of(order.size(), "transcript"));
}

}  // namespace

std::vector<Hypothesis> Transcriber::operator()(const std::vector<data::Utterance>& utterances,
                                                zero::Engine& engine,
                                                comm::Runtime& runtime) const {
  // Longest first: the ranks then end together, and too little memory shows at once. But jumping
  // about would read a row group again for each of its rows.
  std::vector<std::size_t> order = all_indices(utterances);
  const auto in_row_group = [](const data::Utterance& each) { return each.audio.in_row_group(); };
  if (std::ranges::none_of(utterances, in_row_group))
    std::ranges::stable_sort(order, std::greater{},
                             [&](std::size_t i) { return utterances[i].samples; });
  std::vector<Hypothesis> all(utterances.size());
  decode_in_order(
      *this, utterances, order, engine, runtime,
      [&](std::size_t index, Hypothesis hypothesis) { all[index] = std::move(hypothesis); });
  return all;
}

void Transcriber::stream(const std::vector<data::Utterance>& utterances, zero::Engine& engine,
                         comm::Runtime& runtime, const HypothesisSink& sink) const {
  decode_in_order(*this, utterances, all_indices(utterances), engine, runtime, sink);
}

}  // namespace shardvox::asr
