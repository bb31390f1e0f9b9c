#include "models/llm_asr/decoding/recording.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kShortestRest = data::kSampleRate / 10;  // a model would invent words for less

double to_seconds(int64_t samples) {
  return static_cast<double>(samples) / data::kSampleRate;
}

class FollowsTimestamps final : public Recording {
 public:
  FollowsTimestamps(const SpeechLlm& llm, data::Utterance utterance, std::vector<float> samples,
                    bool earlier_text)
      : llm_(llm),
        utterance_(std::move(utterance)),
        samples_(std::move(samples)),
        earlier_text_(earlier_text) {
    llm.check(window_without_samples());
  }

  bool has_example() const override { return !is_decoding_ && !done(); }

  Example take_example() override {
    Example window = window_without_samples();
    const auto first = samples_.begin() + position_;
    window.samples.assign(first, first + window_samples());
    is_decoding_ = true;
    return window;
  }

  void hear(std::size_t /*index*/, const Transcript& transcript, const Decoded& decoded) override {
    const int64_t samples = window_samples();
    const double window_start = to_seconds(position_);
    const double length = to_seconds(samples);
    for (const Segment& segment : transcript.timed.segments) {
      hypothesis_.pieces.push_back({window_start + std::min(segment.start, length),
                                    window_start + std::min(segment.end, length), segment.text,
                                    decoded.likelihood.confidence()});
      std::string& earlier = utterance_.prompt;
      if (earlier_text_) earlier += (earlier.empty() ? "" : " ") + segment.text;
    }
    // A language that was detected holds for the whole recording.
    hypothesis_.language = transcript.language;
    utterance_.language.from_prefix = transcript.language;
    count(decoded);

    const double heard_until = transcript.timed.unfinished_from.value_or(length);
    const int64_t finished = std::llround(heard_until * data::kSampleRate);
    const bool would_stand_still = finished == 0;
    position_ += would_stand_still ? samples : std::min(finished, samples);
    is_decoding_ = false;
  }

  bool done() const override { return position_ > 0 && rest() < kShortestRest; }

 private:
  int64_t rest() const { return std::ssize(samples_) - position_; }
  int64_t window_samples() const { return std::min(rest(), llm_.encoder().max_samples()); }

  Example window_without_samples() const {
    data::Utterance utterance = utterance_;
    utterance.samples = window_samples();
    return {utterance, llm_.prompt().timestamps()->for_timed_decoding(utterance)};
  }

  const SpeechLlm& llm_;
  data::Utterance utterance_;
  std::vector<float> samples_;
  bool earlier_text_;
  int64_t position_ = 0;
  bool is_decoding_ = false;
};

}  // namespace

std::unique_ptr<Recording> decode_by_timestamps(const SpeechLlm& llm,
                                                const data::Utterance& utterance,
                                                std::vector<float> samples, bool earlier_text) {
  return std::make_unique<FollowsTimestamps>(llm, utterance, std::move(samples), earlier_text);
}

}  // namespace shardvox::asr
