// Whisper is served with every utterance padded to a window of 30 s, which for short clips is
// mostly wasted work. So training mixes three kinds of example: clips at their own length, clips in
// the whole window, and clips that are joined into windows with timestamps.
#pragma once

#include "models/llm_asr/example_builder.h"

namespace shardvox::asr {

struct WindowOptions {
  double whole_share = 0.02;
  int64_t finish_steps = 8;
  double finish_whole_share = 0.25;
  double joined_share = 0.1;
  double earlier_text_share = 0.6;

  void describe(Settings& settings);
};

/// A Family::ExampleBuilderMaker.
std::unique_ptr<ExampleBuilder> make_window_mix(const SpeechLlm& llm, const data::Corpus& corpus,
                                                const FamilyOptions& options);

}  // namespace shardvox::asr
