#pragma once

#include <vector>

#include "data/arrow/row_group_cache.h"
#include "engine/base/files/file.h"

namespace shardvox::data {

inline constexpr int64_t kSampleRate = 16000;
/// The longest audio that is read at once. A recording that segments are cut from may be longer.
inline constexpr double kMaxAudioSeconds = 7200;

/// Where some audio is.
struct AudioSource {
  std::string path;  ///< or a shell command that prints the file
  bool command = false;
  int64_t offset = 0;  ///< with `bytes`, where it lies in an archive
  int64_t bytes = -1;
  std::string column;  ///< with `row_group` and `row`, its cell in Parquet or Arrow
  int64_t row_group = 0;
  int64_t row = 0;
  double start = 0;      ///< in seconds of the file
  double end = -1;       ///< negative for the recording's end
  int64_t channel = -1;  ///< negative for the mean of all
  double speed = 1;      ///< at which it is played

  bool in_row_group() const { return !column.empty(); }
  bool packed() const { return bytes >= 0 || in_row_group(); }
};

struct AudioFacts {
  int64_t samples;  ///< at kSampleRate
  int64_t rate;
  int64_t channels;
  /// The segment is as long as the file and ends past it, so all of the file is taken.
  bool was_cut_already = false;
};

/// Reads whatever libsndfile can, and other formats through ffmpeg. The methods suit any thread,
/// and throw InputError with the cause.
struct AudioReader {
  fs::path cache;           ///< for what ffmpeg and commands make
  fs::path command_folder;  ///< where commands run
  std::shared_ptr<RowGroupCache> row_groups = std::make_shared<RowGroupCache>();
  /// Whether audio that is cut short or damaged gives what is there, with a warning. That suits
  /// only audio with no transcript to fit.
  bool salvages = false;

  fs::path command_cache() const { return cache / "commands"; }

  /// Measures the audio from its header alone.
  AudioFacts measure(const AudioSource& source) const;
  /// The file's own rate, whatever its length and the segment.
  int64_t sample_rate(const AudioSource& source) const;
  /// The samples, in mono at kSampleRate. It refuses audio that is not finite.
  std::vector<float> read(const AudioSource& source) const;
  /// About `count` of read()'s samples from `first` on, which must all be there.
  std::vector<float> read_piece(AudioSource source, int64_t first, int64_t count) const;
};

/// `samples` played `speed` times as fast, which also shifts their pitch.
std::vector<float> change_speed(const std::vector<float>& samples, double speed);
/// How many samples change_speed() gives.
int64_t samples_at_speed(int64_t samples, double speed);

}  // namespace shardvox::data
