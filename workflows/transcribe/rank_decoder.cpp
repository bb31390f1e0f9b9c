#include "workflows/transcribe/rank_decoder.h"

#include <malloc.h>

#include "models/llm_asr/decoding/label_loss.h"
#include "models/llm_asr/prompts/hotwords.h"

namespace shardvox::asr {
namespace {

// An hour of audio takes 220 MiB, so these bound the memory for long recordings.
constexpr double kMostSecondsInAReading = 600;
constexpr double kMostSecondsOpen = 3600;

std::unique_ptr<Recording> read_recording(const Transcriber& with, const data::Utterance& utterance,
                                          std::vector<float> samples) {
  const SpeechLlm& llm = with.llm;
  const int64_t length = std::ssize(samples);
  if (with.scores_labels) return decode_by_pauses(llm, utterance, std::move(samples), length);
  return llm.long_form().open(llm, utterance, std::move(samples), with.config);
}

/// By default glibc keeps freed audio in each reader thread's heap, where no plan can count it.
void return_large_blocks_when_freed() {
  constexpr int kLargeBlockBytes = 1 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargeBlockBytes);
}

}  // namespace

RankDecoder::RankDecoder(const Transcriber& with, const std::vector<data::Utterance>& utterances,
                         std::vector<std::size_t> indices, at::Device device,
                         const Forward& forward)
    : with_(with),
      utterances_(utterances),
      indices_(std::move(indices)),
      device_(device),
      forward_(forward),
      running_(with.llm, with.config, forward),
      reader_(with.readers, [this] { return next_reading(); }) {
  return_large_blocks_when_freed();
}

RankDecoder::Open RankDecoder::open(std::size_t index) const {
  Open opened{index};
  data::Utterance utterance = utterances_[index];
  add_hotwords(utterance, with_.hotwords);
  data::fill_or_note(utterance, [&] {
    std::vector<float> samples = with_.reader.read(utterance.audio);
    opened.seconds = static_cast<double>(samples.size()) / data::kSampleRate;
    opened.recording = read_recording(with_, utterance, std::move(samples));
  });
  if (!utterance.problem.empty() && !with_.skips) throw InputError("{}", utterance.complaint());
  opened.problem = utterance.problem;
  return opened;
}

Prefetcher<std::list<RankDecoder::Open>>::Producer RankDecoder::next_reading() {
  std::vector<std::size_t> some;
  double seconds = 0;
  while (indices_read_ < indices_.size() && seconds < kMostSecondsInAReading &&
         std::ssize(some) < with_.config.group_size()) {
    some.push_back(indices_[indices_read_]);
    seconds += utterances_[some.back()].seconds();
    indices_read_ += 1;
  }
  if (some.empty()) return {};
  return [this, some] {
    std::list<Open> opened;
    for (const std::size_t index : some) opened.push_back(open(index));
    return opened;
  };
}

RunningBatch::Receiver RankDecoder::receiver_for(Open& opened) const {
  return [this, &opened, example = opened.examples_taken](const Transcript& transcript,
                                                          const Decoded& decoded) {
    opened.recording->add_result(example, transcript, decoded);
    if (decoded.is_finite() || with_.takes_non_finite) return;
    data::Utterance utterance = utterances_[opened.index];
    utterance.problem =
        fmt::format("the model's output for {} is not finite; in fp16, set train.precision=fp32",
                    utterance.audio.path);
    if (!with_.skips) throw InputError("{}", utterance.complaint());
    opened.problem = utterance.problem;
  };
}

RankDecoder::Group RankDecoder::take_group(int64_t most) {
  Group group;
  while (true) {
    double seconds = 0;
    for (Open& each : open_) {
      seconds += each.seconds;
      while (each.recording && each.recording->has_example() && std::ssize(group.examples) < most) {
        group.examples.push_back(each.recording->take_example());
        group.examples.back().padding = with_.config.padding_samples();
        group.receivers.push_back(receiver_for(each));
        group.indices.push_back(each.index);
        each.examples_taken += 1;
      }
    }
    if (std::ssize(group.examples) == most || reader_.done() || seconds >= kMostSecondsOpen)
      return group;
    open_.splice(open_.end(), reader_.take());
  }
}

void RankDecoder::join(Group group) {
  const SpeechLlm& llm = with_.llm;
  const std::unique_ptr<SpeechBatch> batch = llm.collate(group.examples, device_);
  const nn::Activations audio = forward_(llm.audio_units(), *batch, {});
  running_.join(group.examples, std::move(group.receivers), *batch, audio);
  if (!with_.scores_labels) return;

  // A label is scored in the language that was decoded, so the group runs to its end first.
  while (running_.size() > 0) running_.step();
  close_finished();
  std::vector<Hypothesis*> hypotheses;
  hypotheses.reserve(group.indices.size());
  for (const std::size_t index : group.indices) hypotheses.push_back(&finished_.at(index));
  add_label_losses(llm, std::move(group.examples), *batch, audio, forward_, hypotheses);
}

void RankDecoder::close_finished() {
  const auto is_finished = [](const Open& each) {
    return !each.recording || each.recording->done();
  };
  for (const Open& each : open_) {
    if (!is_finished(each)) continue;
    finished_[each.index] =
        each.problem.empty() ? each.recording->hypothesis() : Hypothesis{.problem = each.problem};
  }
  open_.remove_if(is_finished);
}

void RankDecoder::advance() {
  const DecodeConfig& config = with_.config;
  const int64_t wanted = with_.scores_labels ? config.batch_size : config.group_size();
  Group group = running_.size() + wanted <= config.batch_size ? take_group(wanted) : Group();
  if (!group.examples.empty()) {
    join(std::move(group));
  } else if (running_.size() > 0) {
    running_.step();
  }
  close_finished();
}

}  // namespace shardvox::asr
