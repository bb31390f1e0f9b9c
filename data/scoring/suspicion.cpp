#include "data/scoring/suspicion.h"

#include "data/scoring/levenshtein.h"
#include "data/text/cleanup.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

// Mishearing keeps the length, so a gap in it says more than other edits do.
constexpr double kWeightOfLengthGap = 3;
constexpr double kWeightOfLoss = 0.1;
constexpr double kWeightOfLossAlone = 0.25;
constexpr double kTellingLengthGap = 0.2;
constexpr double kTellingDistance = 0.5;

/// A model that mishears a word still gets most of its letters, though seldom its spaces.
std::string letters_of(std::string_view text) {
  return replace_all(plain_words(text), " ", "");
}

}  // namespace

Suspicion suspect_label(std::string_view label, std::string_view transcript, double loss,
                        bool transcript_was_cut) {
  // In these two cases a transcript says little: models loop, and invent words for no speech.
  if (transcript_was_cut)
    return {kWeightOfLossAlone * loss, "the model does not finish, so only its loss counts"};
  if (label.empty())
    return {kWeightOfLossAlone * loss, "the label says no speech, so only the model's loss counts"};

  const std::string label_letters = letters_of(label);
  const std::string transcript_letters = letters_of(transcript);
  const std::vector<std::string_view> reference = split_characters(label_letters);
  const std::vector<std::string_view> hypothesis = split_characters(transcript_letters);
  const auto longest =
      static_cast<double>(std::max({reference.size(), hypothesis.size(), std::size_t{1}}));
  const double distance =
      static_cast<double>(levenshtein_distance(reference, hypothesis)) / longest;
  const double length_gap =
      static_cast<double>(std::abs(std::ssize(reference) - std::ssize(hypothesis))) / longest;
  const double score = distance + kWeightOfLengthGap * length_gap + kWeightOfLoss * loss;

  if (distance == 0) return {score, "the model hears the label"};
  if (hypothesis.empty()) return {score, "the model hears no speech"};
  const bool is_another_text = distance - length_gap > kTellingDistance * (1 - length_gap);
  if (is_another_text) return {score, "the model hears something else"};
  if (length_gap < kTellingLengthGap) return {score, "the model hears some words otherwise"};
  return {score, reference.size() < hypothesis.size()
                     ? "the label lacks words that the model hears"
                     : "the label has words that the model does not hear"};
}

}  // namespace shardvox::data
