#pragma once

#include "data/audio/audio_file.h"
#include "data/text/cleanup.h"

namespace shardvox::asr {

struct DecodeConfig {
  int64_t batch_size = 16;
  int64_t beams = 1;
  double length_penalty = 1;
  double max_tokens_per_second = 25;
  int64_t max_repeats = 20;
  double piece_seconds = 120;
  bool timestamps = false;
  bool earlier_text = false;
  std::optional<bool> merge_adapters;
  std::optional<double> padding_seconds;
  data::Cleanup normalize{.for_scoring = true};
  Location spellings;

  int64_t piece_samples() const { return std::llround(piece_seconds * data::kSampleRate); }
  /// The value for Example::padding.
  std::optional<int64_t> padding_samples() const {
    if (!padding_seconds) return std::nullopt;
    return std::llround(*padding_seconds * data::kSampleRate);
  }
  /// How many examples join a running batch together. Alone, each would stall the others for a pass
  /// over all the weights, and a large group would leave the batch part empty for long.
  int64_t group_size() const {
    constexpr int64_t kGroupsInBatch = 4;
    return (batch_size + kGroupsInBatch - 1) / kGroupsInBatch;
  }

  void describe(Settings& settings) {
    settings
        .add("decode.batch_size", batch_size,
             "Utterances that a rank decodes at once. On a GPU, by default as many as fit, up to "
             "256.")
        .at_least(1);
    settings.add("decode.beams", beams, "The width of the beam search; 1 is greedy.")
        .between(1, 256);
    settings
        .add("decode.length_penalty", length_penalty,
             "A finished beam's log-probability is divided by its length to this power.")
        .between(-10, 10);
    settings
        .add("decode.max_tokens_per_second", max_tokens_per_second,
             "A transcript is cut at this many tokens per second of audio, plus 8.")
        .between(0, 1e4);
    settings
        .add("decode.max_repeats", max_repeats,
             "A phrase that comes more often than this in a row ends the transcript, and is kept "
             "once; 0 for no limit.")
        .at_least(0);
    settings
        .add("decode.piece_seconds", piece_seconds,
             "Audio longer than this, or than the encoder's window, is cut at pauses. Whisper "
             "follows its own timestamps instead.")
        .between(1, 7200);
    settings.add("decode.timestamps", timestamps,
                 "Ask Whisper for timestamps also in audio that fits its window.");
    settings.add("decode.earlier_text", earlier_text,
                 "In long audio, give Whisper the text so far with each window.");
    settings
        .add("decode.padding_seconds", padding_seconds,
             "Give Whisper only this much silence after the audio, rather than its whole 30 s. "
             "That is far faster, and suits only a model that was tuned at its clips' own length.")
        .between(0, 30);
    settings.add("decode.merge_adapters", merge_adapters,
                 "Outside training, add adapters to their weights first, which is faster. By "
                 "default only in fp32, since 16 bits round away part of what they learnt. Never "
                 "with quantised weights, or ones on disk.");
    settings
        .add("score.normalize", normalize,
             "Changes to both texts before scoring: any of `whisper_basic`, `whisper_english`, "
             "`tags`, `nfkc`, `lowercase`, "
             "`punctuation` and `chinese_spaces`.")
        .form = Settings::Form::words;
    settings.add("score.spellings", spellings,
                 "The Whisper model whose `normalizer.json` gives `whisper_english` its American "
                 "spellings. By default the model's own.");
    settings.declare(Effect::validation, {"decode.", "score."});
    settings.declare(Effect::none, {"decode.batch_size"});
    settings.declare(Effect::precision, {"decode.merge_adapters"});
  }
};

}  // namespace shardvox::asr
