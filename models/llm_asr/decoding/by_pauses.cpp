#include "data/audio/pauses.h"
#include "models/llm_asr/decoding/recording.h"

namespace shardvox::asr {
namespace {

class CutAtPauses final : public Recording {
 public:
  CutAtPauses(const SpeechLlm& llm, const data::Utterance& utterance, std::vector<float> samples,
              int64_t most_samples)
      : whole_{utterance, llm.prompt().for_decoding(utterance), std::move(samples)},
        ends_(data::cut_at_pauses(whole_.samples, most_samples)),
        language_from_(ends_.size()) {
    for (std::size_t index = 0; index < ends_.size(); ++index) {
      llm.check(without_samples(index));
      hypothesis_.pieces.push_back({static_cast<double>(start_of(index)) / data::kSampleRate,
                                    static_cast<double>(ends_[index]) / data::kSampleRate});
    }
  }

  bool has_example() const override { return taken_ < ends_.size(); }

  Example take_example() override {
    Example piece = without_samples(taken_);
    piece.samples.assign(whole_.samples.begin() + start_of(taken_),
                         whole_.samples.begin() + ends_[taken_]);
    taken_ += 1;
    if (!has_example()) whole_.samples = std::vector<float>();  // which frees them
    return piece;
  }

  void add_result(std::size_t index, const Transcript& transcript,
                  const Decoded& decoded) override {
    Piece& piece = hypothesis_.pieces.at(index);
    piece.text = transcript.text;
    piece.confidence = decoded.likelihood.confidence();
    // Pieces end in any order, and the first that names a language counts.
    if (!transcript.language.empty() && index < language_from_) {
      hypothesis_.language = transcript.language;
      language_from_ = index;
    }
    count(decoded);
    results_ += 1;
  }

  bool done() const override { return results_ == ends_.size(); }

 private:
  int64_t start_of(std::size_t index) const { return index == 0 ? 0 : ends_[index - 1]; }

  Example without_samples(std::size_t index) const {
    Example piece{whole_.utterance, whole_.turn};
    piece.utterance.samples = ends_[index] - start_of(index);
    return piece;
  }

  Example whole_;
  std::vector<int64_t> ends_;
  std::size_t language_from_;
  std::size_t taken_ = 0;
  std::size_t results_ = 0;
};

}  // namespace

std::unique_ptr<Recording> decode_by_pauses(const SpeechLlm& llm, const data::Utterance& utterance,
                                            std::vector<float> samples, int64_t most_samples) {
  return std::make_unique<CutAtPauses>(llm, utterance, std::move(samples), most_samples);
}

}  // namespace shardvox::asr
