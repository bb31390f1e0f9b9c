// An utterance's identity: its recording and its span, whatever its row, speed or manifest.
#pragma once

#include <optional>

#include "data/manifests/utterance.h"

namespace shardvox::data {

/// Models store these, so neither the layout nor the hashes may change.
struct SpeechSpan {
  std::uint64_t recording = 0;  ///< a hash of its content or, if that was not read, of its path
  float start = 0;              ///< in seconds of the recording at its own speed
  float end = 0;

  /// A hash that is equal for copies of one utterance, even if their times were rounded.
  std::uint64_t key() const;
  /// Whether the two share more speech than the margins of neighbouring segments do.
  bool overlaps(const SpeechSpan& other) const;

  auto operator<=>(const SpeechSpan&) const = default;
};

/// A recording's identity, from a sample of its bytes, so that it survives a move, a new name and
/// packing into a shard. Throws InputError if they cannot be read.
std::uint64_t recording_by_content(const AudioSource& audio, const AudioReader& reader);
/// A recording's identity from its path, without opening it.
std::uint64_t recording_by_path(const AudioSource& audio);

SpeechSpan span_of(const Utterance& utterance, std::uint64_t recording);

/// An utterance's key or its file's name, without any mark of speed perturbation such as Kaldi's
/// "sp0.9-".
std::string name_of_original(const Utterance& utterance);
/// The factor in the mark of speed perturbation in an utterance's name, if it has one.
std::optional<double> speed_in_name(const Utterance& utterance);
std::string without_speed_mark(std::string_view name);

}  // namespace shardvox::data
