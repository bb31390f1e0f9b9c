#include "data/corpus/warnings.h"

#include <unordered_map>

#include "data/augment/effects.h"
#include "engine/base/heartbeat.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

constexpr double kSilenceDb = -60;
constexpr double kBeyondFullScaleDb = 20;
// Talk runs at about 12 letters a second.
constexpr double kMostLettersPerSecond = 35;
constexpr double kFewestLettersPerSecond = 0.5;
constexpr double kShortestSlowSeconds = 10;  // a shorter one may be a word between pauses

/// A character that is a syllable counts as three.
double spoken_letters(std::string_view text) {
  static const Regex letter(R"([\p{L}\p{N}])");
  static const Regex syllable(R"((?=\p{L})[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}])");
  return static_cast<double>(letter.find_all(text).size() + 2 * syllable.find_all(text).size());
}

/// Empty if nothing is wrong.
std::string fault_of_level(double loudest_db, bool has_transcript) {
  if (loudest_db > kBeyondFullScaleDb)
    return fmt::format(
        "its samples are {:.0f} dB above full scale, as when a float WAV holds 16-bit integers. "
        "Divide them by 32768",
        loudest_db);
  if (loudest_db < kSilenceDb && has_transcript)
    return "the audio is silent, and has a transcript. If it has channels that cancel, take one "
           "with data.channel=0";
  return "";
}

/// Empty if nothing is wrong.
std::string warning_about(const Utterance& utterance) {
  if (utterance.channels_cancel)
    return "its channels cancel when they are mixed; take one with data.channel=0";
  std::string fault = fault_of_level(utterance.loudest_db, !utterance.text.empty());
  if (!fault.empty() || utterance.text.empty()) return fault;
  const double rate = spoken_letters(utterance.text) / utterance.seconds();
  const bool is_fast = rate > kMostLettersPerSecond;
  const bool is_slow = rate < kFewestLettersPerSecond && utterance.seconds() > kShortestSlowSeconds;
  if (!is_fast && !is_slow) return "";
  return fmt::format(
      "the transcript is too {} for its {:.1f} s of audio, at {:.1f} letters a second",
      is_fast ? "long" : "short", utterance.seconds(), rate);
}

}  // namespace

void check_level(Utterance& utterance, std::span<const float> samples) {
  // Ordinary audio is told by its extremes, which are quicker to find than its level.
  constexpr float kLeastSwing = 0.1F;
  constexpr float kMostSwing = 4;
  const auto [lowest, highest] = std::ranges::minmax(samples);
  if (highest - lowest > kLeastSwing && highest - lowest < kMostSwing) return;
  const std::string fault = fault_of_level(loudest_level(samples), !utterance.text.empty());
  if (fault.empty()) return;
  utterance.has_wrong_audio = true;
  throw InputError("{}", fault);
}

std::vector<Problem> find_warnings(const Corpus& corpus) {
  std::vector<Problem> warnings = corpus.warnings();
  std::unordered_map<std::uint64_t, Item> first_uses;  // by the hash of the samples
  for (const Item item : corpus.pool().items) {
    heartbeat();
    const Utterance utterance = corpus.at(item);
    const auto warn = [&](std::string reason) {
      warnings.push_back({utterance.key, utterance.where(), std::move(reason)});
    };
    if (std::string reason = warning_about(utterance); !reason.empty()) warn(std::move(reason));
    if (utterance.loudest_db < kSilenceDb) continue;  // silences are all alike

    const auto [first, is_new] = first_uses.emplace(utterance.audio_hash, item);
    if (is_new) continue;
    const Utterance earlier = corpus.at(first->second);
    if (plain_words(earlier.text) != plain_words(utterance.text))
      warn(fmt::format("{} has the same audio under another transcript", earlier.where()));
    if (corpus.manifest_of(first->second) != corpus.manifest_of(item))
      warn(
          fmt::format("{} has the same audio, so validating on one after training on the other "
                      "would flatter the model",
                      earlier.where()));
  }
  return warnings;
}

}  // namespace shardvox::data
