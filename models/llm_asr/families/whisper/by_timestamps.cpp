#include "models/llm_asr/families/whisper/by_timestamps.h"

#include "models/llm_asr/decoding/recording.h"
#include "models/llm_asr/families/whisper/prompt.h"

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
        prompt_(TimedPrompt::of(llm)),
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

  void add_result(std::size_t /*index*/, const Transcript& transcript,
                  const Decoded& decoded) override {
    const int64_t samples = window_samples();
    const double window_start = to_seconds(position_);
    const double length = to_seconds(samples);
    const TimedText timed = prompt_.segments_of(decoded.tokens);
    for (const Segment& segment : timed.segments) {
      hypothesis_.pieces.push_back({window_start + std::min(segment.start, length),
                                    window_start + std::min(segment.end, length), segment.text,
                                    decoded.likelihood.confidence()});
      const std::string earlier = utterance_.context();
      if (earlier_text_)
        utterance_.set_context(earlier + (earlier.empty() ? "" : " ") + segment.text);
    }
    // A language that was detected holds for the whole recording.
    hypothesis_.language = transcript.language;
    utterance_.language.from_prefix = transcript.language;
    count(decoded);

    const double finished_seconds = timed.unfinished_from.value_or(length);
    const int64_t finished = std::llround(finished_seconds * data::kSampleRate);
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
    return {utterance, prompt_.for_timed_decoding(utterance)};
  }

  const SpeechLlm& llm_;
  const TimedPrompt& prompt_;
  data::Utterance utterance_;
  std::vector<float> samples_;
  bool earlier_text_;
  int64_t position_ = 0;
  bool is_decoding_ = false;
};

class LongFormByTimestamps final : public LongForm {
 public:
  std::unique_ptr<Recording> open(const SpeechLlm& llm, const data::Utterance& utterance,
                                  std::vector<float> samples,
                                  const DecodeConfig& config) const override {
    const bool fits_window = std::ssize(samples) <= llm.encoder().max_samples();
    if (fits_window && !config.timestamps)
      return LongForm::open(llm, utterance, std::move(samples), config);
    return std::make_unique<FollowsTimestamps>(llm, utterance, std::move(samples),
                                               config.earlier_text);
  }

  int64_t longest_example(const SpeechLlm& llm, const DecodeConfig& /*config*/) const override {
    return llm.encoder().max_samples();
  }

  void check(const DecodeConfig& /*config*/) const override {}
  void ask_for_subtitles(DecodeConfig& config) const override { config.timestamps = true; }
};

}  // namespace

std::unique_ptr<LongForm> make_long_form_by_timestamps() {
  return std::make_unique<LongFormByTimestamps>();
}

}  // namespace shardvox::asr
