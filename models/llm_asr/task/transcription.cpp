#include "models/llm_asr/task/transcription.h"

#include <numeric>

#include "data/audio/pauses.h"
#include "engine/base/log.h"
#include "io/unicode.h"
#include "models/llm_asr/decoding/by_timestamps.h"
#include "models/llm_asr/decoding/label_loss.h"
#include "models/llm_asr/task/prefetcher.h"

namespace shardvox::asr {
namespace {

/// Some utterances, read and ready to decode.
struct Work {
  struct Batch {
    std::vector<Example> pieces;
    std::unique_ptr<SpeechBatch> packed;
  };

  std::vector<Hypothesis> hypotheses;
  std::vector<Batch> batches;  ///< of the hypotheses' pieces, in order
  /// Those that are decoded by timestamps instead, and their places among the hypotheses.
  std::vector<Example> recordings;
  std::vector<std::size_t> recording_places;
};

std::vector<Example> cut_into_pieces(const Transcriber& with, const data::Utterance& utterance,
                                     const std::vector<float>& samples, Hypothesis& hypothesis) {
  const int64_t most =
      with.scores_labels
          ? std::ssize(samples)
          : std::min<int64_t>(with.llm.encoder().max_samples(),
                              std::llround(with.config.piece_seconds * data::kSampleRate));
  std::vector<Example> pieces;
  std::vector<Segment> times;
  int64_t start = 0;
  for (const int64_t end : data::cut_at_pauses(samples, most)) {
    Example& piece = pieces.emplace_back(Example{utterance,
                                                 with.llm.prompt().for_decoding(utterance),
                                                 {samples.begin() + start, samples.begin() + end}});
    piece.utterance.samples = end - start;
    with.llm.check(piece);
    times.push_back({static_cast<double>(start) / data::kSampleRate,
                     static_cast<double>(end) / data::kSampleRate});
    start = end;
  }
  hypothesis.pieces = times;
  return pieces;
}

/// For the last of the work's hypotheses. Throws InputError if it cannot be decoded.
void add_utterance(const Transcriber& with, const data::Utterance& utterance, Work& work) {
  std::vector<float> samples = with.reader.read(utterance.audio);
  const TimedPrompt* timestamps = with.llm.prompt().timestamps();
  const bool is_long = std::ssize(samples) > with.llm.encoder().max_samples();
  if (timestamps != nullptr && !with.scores_labels && (is_long || with.config.timestamps)) {
    Example recording{utterance, timestamps->for_timed_decoding(utterance), std::move(samples)};
    recording.utterance.samples =
        std::min(std::ssize(recording.samples), with.llm.encoder().max_samples());
    with.llm.check(recording);
    work.recordings.push_back(std::move(recording));
    work.recording_places.push_back(work.hypotheses.size() - 1);
    return;
  }
  for (Example& piece : cut_into_pieces(with, utterance, samples, work.hypotheses.back())) {
    if (work.batches.empty() || std::ssize(work.batches.back().pieces) == with.config.batch_size)
      work.batches.emplace_back();
    work.batches.back().pieces.push_back(std::move(piece));
  }
}

Work prepare(const Transcriber& with, std::vector<data::Utterance> utterances, at::Device device) {
  Work work;
  for (data::Utterance& utterance : utterances) {
    work.hypotheses.emplace_back();
    data::fill_or_note(utterance, [&] { add_utterance(with, utterance, work); });
    work.hypotheses.back().problem = utterance.problem;
    if (!utterance.problem.empty() && !with.skips) throw InputError("{}", utterance.complaint());
  }
  for (Work::Batch& batch : work.batches) batch.packed = with.llm.collate(batch.pieces, device);
  return work;
}

/// With a space between, except inside Chinese.
void append(std::string& text, const std::string& more) {
  if (!text.empty() && !more.empty()) {
    const std::string seam =
        fmt::format("{} {}", io::characters(text).back(), io::characters(more).front());
    if (data::Cleanup{{"chinese_spaces"}}(seam) == seam) text += ' ';
  }
  text += more;
}

/// A piece, decoded.
struct Heard {
  Transcript transcript;
  Decoded decoded;
  double label_loss = 0;
  std::string problem;
};

void add_label_losses(const SpeechLlm& llm, Work::Batch& batch, const nn::Activations& audio,
                      std::vector<Heard>& heard, Activity& activity) {
  for (std::size_t i = 0; i < heard.size(); ++i) {
    Example& piece = batch.pieces[i];
    data::Utterance& utterance = piece.utterance;
    if (llm.prompt().needs_language() && utterance.stated_language.empty())
      utterance.stated_language = heard[i].transcript.language;
    data::fill_or_note(utterance, [&] {
      piece.turn = llm.prompt().for_training(utterance);
      llm.check(piece);
    });
    heard[i].problem = utterance.problem;
    if (utterance.problem.empty()) continue;
    // Its audio is in the batch all the same, so it gets an answer that fits, of any one token.
    piece.turn = llm.prompt().for_decoding(utterance);
    piece.turn.answer = {0};
  }
  const std::vector<double> losses =
      label_losses(llm, batch.pieces, *batch.packed, audio, activity);
  for (std::size_t i = 0; i < heard.size(); ++i) heard[i].label_loss = losses[i];
}

std::vector<Heard> decode_batch(const Transcriber& with, Work::Batch& batch, Activity& activity) {
  const nn::Activations audio = with.llm.encode(*batch.packed, activity);
  const std::vector<Decoded> results =
      search(with.llm, batch.pieces, *batch.packed, audio, with.config, activity);
  std::vector<Heard> heard;
  heard.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i)
    heard.push_back({with.llm.prompt().read(batch.pieces[i].turn, results[i].tokens), results[i]});
  if (with.scores_labels) add_label_losses(with.llm, batch, audio, heard, activity);
  return heard;
}

void decode_pieces(const Transcriber& with, Work& work, Activity& activity) {
  std::deque<Heard> pending;
  for (Work::Batch& batch : work.batches)
    std::ranges::move(decode_batch(with, batch, activity), std::back_inserter(pending));
  for (Hypothesis& hypothesis : work.hypotheses) {
    Likelihood likelihood;
    for (Segment& piece : hypothesis.pieces) {
      const Heard& heard = pending.front();
      piece.text = heard.transcript.text;
      append(hypothesis.text, piece.text);
      if (hypothesis.language.empty()) hypothesis.language = heard.transcript.language;
      if (heard.decoded.cut) hypothesis.cut = true;
      hypothesis.problem = heard.problem;
      hypothesis.label_loss = heard.label_loss;
      likelihood.add(heard.decoded.likelihood);
      pending.pop_front();
    }
    hypothesis.confidence = likelihood.confidence();
  }
}

void decode_recordings(const Transcriber& with, Work& work, comm::Runtime& runtime) {
  std::vector<TimedTranscript> transcripts =
      decode_by_timestamps(with.llm, std::move(work.recordings), with.config,
                           runtime.device->torch(), runtime.job.activity());
  for (std::size_t i = 0; i < transcripts.size(); ++i) {
    Hypothesis& hypothesis = work.hypotheses[work.recording_places[i]];
    hypothesis = {.language = transcripts[i].language,
                  .pieces = std::move(transcripts[i].segments),
                  .cut = transcripts[i].cut,
                  .confidence = transcripts[i].likelihood.confidence()};
    for (const Segment& piece : hypothesis.pieces) append(hypothesis.text, piece.text);
  }
}

/// Every rank's hypotheses, in the utterances' order. The ranks took turns along `order`.
std::vector<Hypothesis> gather(const std::vector<Hypothesis>& own,
                               const std::vector<std::size_t>& order, comm::Job& job) {
  const std::vector<std::string> texts = job.all_gather(dump_json(own));
  std::vector<Hypothesis> all(order.size());
  for (std::size_t rank = 0; rank < texts.size(); ++rank) {
    std::size_t place = rank;
    for (const Json& item : Json::parse(texts[rank])) {
      all[order.at(place)] = item.get<Hypothesis>();
      place += texts.size();
    }
  }
  return all;
}

}  // namespace

std::vector<Hypothesis> Transcriber::operator()(const std::vector<data::Utterance>& utterances,
                                                zero::Engine& engine,
                                                comm::Runtime& runtime) const {
  comm::Job& job = runtime.job;
  // Longest first: batch-mates then finish together, and too little memory shows at once.
  std::vector<std::size_t> order(utterances.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](std::size_t i) { return utterances[i].samples; });

  std::size_t next = job.rank();
  Prefetcher<Work> ahead(1, [&]() -> Prefetcher<Work>::Producer {
    const double most_seconds = config.piece_seconds * static_cast<double>(config.batch_size);
    std::vector<data::Utterance> some;
    double seconds = 0;
    while (next < order.size() && seconds < most_seconds && std::ssize(some) < config.batch_size) {
      some.push_back(utterances[order[next]]);
      seconds += some.back().seconds();
      next += job.size();
    }
    if (some.empty()) return {};
    return [&, some] { return prepare(*this, some, runtime.device->torch()); };
  });
  std::vector<Hypothesis> own;
  engine.with_all_parameters([&] {
    log::Progress bar("decoding", static_cast<double>(order.size()));
    while (!ahead.done()) {
      job.activity().set("decoding");
      Work work = ahead.take();
      decode_pieces(*this, work, job.activity());
      decode_recordings(*this, work, runtime);
      std::ranges::move(work.hypotheses, std::back_inserter(own));
      const std::size_t done = std::min(order.size(), own.size() * job.size());
      bar.update(static_cast<double>(done), fmt::format("{}/{}", done, order.size()));
    }
  });

  std::vector<Hypothesis> all = gather(own, order, job);
  if (const auto cut = std::ranges::count_if(all, &Hypothesis::cut); cut > 0)
    log::warn(
        "{} of {} transcripts did not end by themselves, and were cut by "
        "decode.max_tokens_per_second or decode.max_repeats",
        cut, all.size());
  return all;
}

}  // namespace shardvox::asr
