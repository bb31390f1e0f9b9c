#include "models/llm_asr/encoders/whisper.h"

#include "models/llm_asr/encoders/convolution.h"
#include "models/llm_asr/encoders/layers.h"
#include "models/llm_asr/features/log_mel.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

constexpr int64_t kStemTaps = 3;  // of the stem's two convolutions
constexpr int64_t kFramesPerState = 2;
constexpr Conv1d kFirstStemLayer{.taps = kStemTaps, .stride = 1, .before = 1, .after = 1};
constexpr Conv1d kSecondStemLayer{
    .taps = kStemTaps, .stride = kFramesPerState, .before = 1, .after = 1};

/// The frames of a window's padding are all the same, and so are the stem's states for them, but
/// for the last. So the stem gets only the start of the padding, and one state is then repeated.
class PaddingCut {
 public:
  PaddingCut(const AudioInput& audio, int64_t window_frames) {
    // The spectrogram and both convolutions reach some frames past the audio, and the same from the
    // end. This leaves a state between that sees neither.
    constexpr int64_t kMargin = 12;
    for (std::size_t i = 0; i < audio.frames.size(); ++i) {
      for (int64_t first = 0; first < audio.frames[i]; first += window_frames) {
        const int64_t frames = std::min(window_frames, audio.frames[i] - first);
        const int64_t audible = std::max<int64_t>(0, LogMel::frames(audio.samples[i]) - first);
        const int64_t cut_states =
            std::max<int64_t>(0, frames - audible - kMargin) / kFramesPerState;
        frames_.push_back(frames);
        cut_states_.push_back(cut_states);
        kept_frames_.push_back(frames - kFramesPerState * cut_states);
      }
    }
  }

  /// The frames that the stem gets of each window.
  const std::vector<int64_t>& kept_frames() const { return kept_frames_; }

  at::Tensor shorten(const at::Tensor& features) const {
    if (kept_frames_ == frames_) return features;
    Tensors windows = features.split_with_sizes(frames_);
    for (std::size_t i = 0; i < windows.size(); ++i)
      windows[i] = windows[i].narrow(0, 0, kept_frames_[i]);
    return at::cat(windows);
  }

  at::Tensor restore(const at::Tensor& states) const {
    if (kept_frames_ == frames_) return states;
    // Each window's states in three parts, of which the middle is the one to repeat.
    std::vector<int64_t> sizes;
    for (const int64_t frames : kept_frames_) {
      const int64_t kept = (frames + kFramesPerState - 1) / kFramesPerState;
      const int64_t last = std::min<int64_t>(1, kept - 1);
      sizes.insert(sizes.end(), {kept - 1 - last, 1, last});
    }
    Tensors parts = states.split_with_sizes(sizes);
    for (std::size_t i = 0; i < cut_states_.size(); ++i) {
      at::Tensor& middle = parts[3 * i + 1];
      middle = middle.expand({1 + cut_states_[i], -1});
    }
    return at::cat(parts);
  }

 private:
  std::vector<int64_t> frames_;
  std::vector<int64_t> kept_frames_;
  std::vector<int64_t> cut_states_;
};

int64_t checked_bins(const JsonObject& config) {
  config.expect("activation_function", "gelu");
  config.expect("quantization_config", nullptr);

  return config.size("num_mel_bins");
}

class WhisperEncoder final : public Encoder {
 public:
  WhisperEncoder(const JsonObject& config, const JsonObject& front_end,
                 const WhisperFraming& framing)
      : bins_(checked_bins(config)),
        shape_(LayerShape::read(
            config, {"encoder_layers", "d_model", "encoder_attention_heads", "encoder_ffn_dim"})),
        positions_(config.size("max_source_positions")),
        framing_(framing),
        log_mel_(bins_, front_end) {}

  void add_units(nn::Model& model) const override {
    add_stem(model);
    add_whisper_layers(model, shape_, /*key_bias=*/false, "encoder.layer_norm", framing_.pooling);
  }

  int64_t width() const override { return shape_.width; }
  int64_t max_samples() const override { return framing_.most_windows * window_samples(); }

  int64_t held_samples(int64_t samples) const override {
    if (framing_.masks_padding) {
      // The stem reaches a frame past the last state's, whose own transform must see only silence.
      constexpr int64_t kSilentFrames = 4;
      const int64_t frames = kFramesPerState * audible_states(samples) + kSilentFrames;
      return std::min(frames * LogMel::kHop, window_samples());
    }
    return is_padded() ? whole_windows(samples) * window_samples() : samples;
  }

  int64_t states(int64_t samples) const override {
    return is_padded() ? whole_windows(samples) * positions_ : audible_states(samples);
  }

  int64_t outputs(int64_t samples) const override { return states(samples) / framing_.pooling; }

  int64_t audible_states(int64_t samples) const override {
    // A mask keeps every frame that starts within the audio.
    const int64_t frames =
        LogMel::frames(framing_.masks_padding ? samples + LogMel::kHop - 1 : samples);
    return (frames + kFramesPerState - 1) / kFramesPerState;
  }

  std::vector<int64_t> windows(int64_t samples) const override {
    if (!is_padded()) return {states(samples)};
    std::vector<int64_t> spans(whole_windows(samples), positions_);
    return spans;
  }

  at::Tensor features(std::vector<float> samples, int64_t held_samples, at::Device device,
                      const Masker& mask) const override {
    const int64_t own = std::ssize(samples);
    at::Tensor mel = log_mel_(std::move(samples), held_samples, device);
    mask(mel.narrow(0, 0, LogMel::frames(own)));
    return mel;
  }

  Shape feature_shape(int64_t samples) const override {
    return {LogMel::frames(held_samples(samples)), bins_};
  }

  double cost(int64_t samples) const override {
    return cost_of_rows(states(samples), windows(samples).front());
  }

  EncodedSizes sizes_at_own_length(int64_t samples) const override {
    if (!is_padded()) return sizes(samples);
    const int64_t rows = audible_states(samples);
    return {.held_samples = samples,
            .states = rows,
            .windows = {rows},
            .features = {LogMel::frames(samples), bins_},
            .cost = cost_of_rows(rows, /*span=*/rows)};
  }

 private:
  /// For `rows` that each attend to `span` others.
  double cost_of_rows(int64_t rows, int64_t span) const {
    const int64_t stem_inputs =
        kStemTaps * (kFramesPerState * bins_ + shape_.width);  // for each state
    return shape_.cost(rows, span) + static_cast<double>(rows * shape_.width * stem_inputs);
  }

  bool is_padded() const { return framing_.least_windows > 0; }
  int64_t window_samples() const { return positions_ * kFramesPerState * LogMel::kHop; }
  int64_t whole_windows(int64_t samples) const {
    return std::max(framing_.least_windows, (samples + window_samples() - 1) / window_samples());
  }

  void add_stem(nn::Model& model) const {
    const int64_t width = shape_.width;
    nn::Unit& unit = model.add_unit("encoder.conv");
    const Linear& first =
        Linear::add(model, unit, {bins_, kStemTaps}, {{"encoder.conv1", width, true}});
    const Linear& second =
        Linear::add(model, unit, {width, kStemTaps}, {{"encoder.conv2", width, true}});
    nn::Parameter& positions =
        model.add_parameter(unit, "encoder.embed_positions.weight", sinusoids(positions_, width));
    positions.trainable = false;  // they are fixed sinusoids

    unit.forward = [&, this](const Tensors&, const nn::Batch& batch) {
      const AudioInput& audio = speech(batch).audio;
      const PaddingCut cut(audio, positions_ * kFramesPerState);
      at::Tensor x = cut.shorten(audio.features).to(positions.value.scalar_type());
      x = nn::linear_gelu(first, kFirstStemLayer.patches(x, cut.kept_frames()));
      x = cut.restore(nn::linear_gelu(second, kSecondStemLayer.patches(x, cut.kept_frames())));
      if (framing_.masks_padding)
        x = resize_each(x, kSecondStemLayer.outputs(audio.frames), audio.states);
      Tensors embeddings;
      for (const int64_t length : audio.packing.lengths)
        embeddings.push_back(positions.value.narrow(0, 0, length));
      return Tensors{x + at::cat(embeddings)};
    };
  }

  int64_t bins_;
  LayerShape shape_;
  int64_t positions_;
  WhisperFraming framing_;
  LogMel log_mel_;
};

}  // namespace

std::unique_ptr<Encoder> make_whisper_encoder(const JsonObject& config, const JsonObject& front_end,
                                              const WhisperFraming& framing) {
  return std::make_unique<WhisperEncoder>(config, front_end, framing);
}

std::vector<std::string> whisper_regularisers(const JsonObject& config) {
  std::vector<std::string> keys;
  for (const char* key :
       {"dropout", "attention_dropout", "activation_dropout", "encoder_layerdrop"}) {
    if (config.get(key, 0.0) != 0) keys.emplace_back(key);
  }
  if (config.get("apply_spec_augment", false)) keys.emplace_back("apply_spec_augment");
  return keys;
}

}  // namespace shardvox::asr
