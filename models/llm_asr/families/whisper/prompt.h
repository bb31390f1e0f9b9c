// Whisper's sequence: [<|startofprev|> earlier text] <|startoftranscript|> <|language|> <|task|>
// [<|notimestamps|>] text <|endoftext|>. An English-only model has no language or task.
#pragma once

#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {

struct WhisperOptions {
  enum class Task : std::uint8_t { transcribe, translate };

  Choice<Task> task{{"transcribe", "translate"}};
  std::optional<bool> cut_hotwords;
  std::optional<std::vector<std::string>> symbols;

  void describe(Settings& settings);
};

/// Some of a transcript, with its times in seconds.
struct Segment {
  double start;
  double end;
  std::string text;
};

/// What is said in a window of a longer recording.
struct TimedText {
  std::vector<Segment> segments;
  /// Where the next window should start, if this one ends inside a segment.
  std::optional<double> unfinished_from;
};

/// Whisper's prompt, whose turns can have timestamps too.
class TimedPrompt : public Prompt {
 public:
  /// `llm` must be a Whisper.
  static const TimedPrompt& of(const SpeechLlm& llm) {
    return dynamic_cast<const TimedPrompt&>(llm.prompt());
  }

  /// `text` replaces the utterance's own. `earlier` follows its context, with timestamps, as other
  /// runtimes give the segments of the windows before.
  virtual Turn for_timed_training(const data::Utterance& utterance, const TimedText& text,
                                  std::span<const Segment> earlier) const = 0;
  virtual Turn for_timed_decoding(const data::Utterance& utterance) const = 0;
  /// The segments in the output for a timed turn. One that has no end is left for the next window,
  /// unless it is the only one.
  virtual TimedText segments_of(const formats::TokenIds& output) const = 0;
};

/// `generation` is the model's generation_config.json, or its config.json if it has none. The sizes
/// are its decoder's.
PromptMaker whisper_prompt(const JsonObject& generation, int64_t vocabulary, int64_t context);

}  // namespace shardvox::asr
