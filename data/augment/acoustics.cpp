#include "data/augment/acoustics.h"

#include "data/augment/effects.h"
#include "data/augment/impulse_response.h"
#include "data/augment/random.h"
#include "kernels/random.h"

namespace shardvox::data {
namespace {

constexpr double kNoiseShareOfNoSpeech = 0.8;
constexpr Range kLoneNoiseGainDb{-20, 0};
constexpr Range kHissLevelDb{-80, -45};

Utterance draw_from(const Corpus& corpus, std::string_view choice, std::uint64_t key) {
  return corpus.at(corpus.pool().items[below(choice, key, corpus.size())]);
}

std::vector<float> read_for(const char* setting, const std::function<std::vector<float>()>& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw InputError("{}: {}", setting, error.what());
  }
}

std::vector<float> white_noise(int64_t samples, std::uint64_t key) {
  std::vector<float> noise(samples);
  for (std::uint32_t i = 0; i < noise.size(); ++i) {
    const auto bits = static_cast<std::int32_t>(kernels::draw32(key, i));
    noise[i] = static_cast<float>(bits) / static_cast<float>(INT32_MAX);
  }
  return noise;
}

}  // namespace

std::vector<float> Acoustics::draw_noise(int64_t samples, std::uint64_t key) const {
  const Utterance recording = draw_from(*noise_, "noise file", key);
  const bool is_longer = recording.samples > samples;
  const std::vector<float> piece = read_for("augment.noise", [&] {
    if (!is_longer) return reader_.read(recording.audio);
    const int64_t skipped = below("noise start", key, recording.samples - samples + 1);
    return reader_.read_piece(recording.audio, skipped, samples);
  });
  const int64_t first = is_longer ? 0 : below("noise start", key, std::ssize(piece));
  std::vector<float> noise(samples);
  for (int64_t i = 0; i < samples; ++i) noise[i] = piece[(first + i) % piece.size()];
  return noise;
}

void Acoustics::apply(std::span<float> samples, std::uint64_t key) const {
  if (rooms_ && happens("room", key, config_.room_share)) {
    const Utterance room = draw_from(*rooms_, "room file", key);
    const std::vector<float> response = read_for(
        "augment.rooms", [&] { return read_impulse_response(reader_, room.audio, room.samples); });
    reverberate(samples, response);
  }
  if (noise_ && happens("noise", key, config_.noise_share))
    add_noise(samples, draw_noise(std::ssize(samples), key), config_.snr_db.draw("snr", key));
  pass_through_channel(samples, key);
}

void Acoustics::pass_through_channel(std::span<float> samples, std::uint64_t key) const {
  if (happens("telephone", key, config_.telephone_share)) pass_telephone_band(samples);
  if (config_.gain_db != Range()) amplify(samples, config_.gain_db.draw("gain", key));
}

std::vector<float> Acoustics::without_speech(int64_t samples, std::uint64_t key) const {
  std::vector<float> sound(samples);
  if (noise_ && happens("noise alone", key, kNoiseShareOfNoSpeech)) {
    sound = draw_noise(samples, key);
    amplify(sound, kLoneNoiseGainDb.draw("level", key));
  } else if (happens("hiss", key, /*probability=*/0.5)) {
    sound = white_noise(samples, key);
    amplify(sound, kHissLevelDb.draw("level", key));
  }
  pass_through_channel(sound, key);  // or its absence would tell that there is no speech
  return sound;
}

}  // namespace shardvox::data
