#pragma once

#include "models/llm_asr/families/whisper/prompt.h"

namespace shardvox::asr {

/// An utterance, after a pause of so many samples.
struct Spoken {
  data::Utterance utterance;
  int64_t pause;
  int64_t index = 0;  ///< its data::Item::index
};

/// The segments that come before a window that starts with this speech; none for a first window.
/// The key is the window's own.
using EarlierSegments = std::function<std::vector<Segment>(const Spoken&, std::uint64_t key)>;

/// What one window can hold.
struct WindowRoom {
  int64_t samples;
  int64_t tokens;
};

/// Lays `speech` end to end, a language at a time, and cuts that into windows as long audio is
/// decoded: each has timestamps, one that ends inside an utterance marks where that starts, and
/// of those that get no `earlier` segments, some are given the plain text of the window before.
std::vector<Example> cut_into_windows(std::vector<Spoken> speech, const TimedPrompt& prompt,
                                      WindowRoom room, const EarlierSegments& earlier,
                                      std::uint64_t key);

/// cut_into_windows() for a batch's utterances, with short pauses between them. If the first is a
/// segment of a recording, the segments that follow it there join it at their own times.
/// `earlier_share` of the windows get the utterances before their first as earlier segments.
std::vector<Example> join_into_windows(const SpeechLlm& llm, const data::Corpus& corpus,
                                       std::span<const data::Item> batch, double earlier_share,
                                       std::uint64_t key);

}  // namespace shardvox::asr
