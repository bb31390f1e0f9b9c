#include "models/llm_asr/decoding/by_timestamps.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kShortestRest = data::kSampleRate / 10;  // a model would invent words for less

double to_seconds(int64_t samples) {
  return static_cast<double>(samples) / data::kSampleRate;
}

/// A recording, as far as it has been decoded.
class Recording {
 public:
  explicit Recording(Example whole) : whole_(std::move(whole)) {}

  bool done() const { return position_ > 0 && rest() < kShortestRest; }
  TimedTranscript& transcript() { return transcript_; }

  Example next_window(const SpeechLlm& llm) const {
    data::Utterance utterance = whole_.utterance;
    utterance.samples = std::min(rest(), llm.encoder().max_samples());
    const auto first = whole_.samples.begin() + position_;
    return {utterance,
            llm.prompt().timestamps()->for_timed_decoding(utterance),
            {first, first + utterance.samples}};
  }

  /// Takes what was heard in that window, which had `samples`.
  void advance(const Transcript& heard, int64_t samples, const DecodeConfig& config) {
    const double window_start = to_seconds(position_);
    const double length = to_seconds(samples);
    for (const Segment& segment : heard.timed.segments) {
      transcript_.segments.push_back({window_start + std::min(segment.start, length),
                                      window_start + std::min(segment.end, length), segment.text});
      std::string& earlier = whole_.utterance.prompt;
      if (config.earlier_text) earlier += (earlier.empty() ? "" : " ") + segment.text;
    }
    // A language that was detected holds for the whole recording.
    transcript_.language = heard.language;
    whole_.utterance.language = heard.language;

    const double heard_until = heard.timed.unfinished_from.value_or(length);
    const int64_t finished = std::llround(heard_until * data::kSampleRate);
    const bool would_stand_still = finished == 0;
    position_ += would_stand_still ? samples : std::min(finished, samples);
  }

 private:
  int64_t rest() const { return std::ssize(whole_.samples) - position_; }

  Example whole_;
  int64_t position_ = 0;
  TimedTranscript transcript_;
};

}  // namespace

std::vector<TimedTranscript> decode_by_timestamps(const SpeechLlm& llm,
                                                  std::vector<Example> recordings,
                                                  const DecodeConfig& config, at::Device device,
                                                  Activity& activity) {
  std::vector<Recording> all;
  all.reserve(recordings.size());
  for (Example& recording : recordings) all.emplace_back(std::move(recording));

  while (!std::ranges::all_of(all, &Recording::done)) {
    std::vector<Recording*> unfinished;
    std::vector<Example> windows;
    for (Recording& recording : all) {
      if (recording.done()) continue;
      unfinished.push_back(&recording);
      windows.push_back(recording.next_window(llm));
    }
    const std::unique_ptr<SpeechBatch> batch = llm.collate(windows, device);
    const std::vector<Decoded> results =
        search(llm, windows, *batch, llm.encode(*batch, activity), config, activity);
    for (std::size_t i = 0; i < windows.size(); ++i) {
      const Transcript heard = llm.prompt().read(windows[i].turn, results[i].tokens);
      unfinished[i]->advance(heard, windows[i].utterance.samples, config);
      if (results[i].cut) unfinished[i]->transcript().cut = true;
      unfinished[i]->transcript().likelihood.add(results[i].likelihood);
    }
  }

  std::vector<TimedTranscript> transcripts;
  transcripts.reserve(all.size());
  for (Recording& recording : all) transcripts.push_back(std::move(recording.transcript()));
  return transcripts;
}

}  // namespace shardvox::asr
