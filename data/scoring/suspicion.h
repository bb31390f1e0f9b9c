#pragma once

#include <string>
#include <string_view>

namespace shardvox::data {

/// How likely a label is wrong.
struct Suspicion {
  double score;  ///< 0 for a label that the model is sure of, and about 1 or more for a wrong one
  std::string reason;
};

/// Judges a label by a model's own transcript of the audio, and its loss per token on the label.
Suspicion suspect_label(std::string_view label, std::string_view transcript, double loss,
                        bool transcript_was_cut);

}  // namespace shardvox::data
