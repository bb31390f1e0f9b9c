#pragma once

#include <sndfile.h>

#include <exception>
#include <optional>

#include "data/audio/audio_file.h"

namespace shardvox::data {

/// The bytes of one audio file, alone, inside an archive or in memory, as libsndfile reads them.
class ByteRange {
 public:
  /// A negative `bytes` means the whole file.
  ByteRange(const fs::path& path, int64_t offset, int64_t bytes);
  /// `memory` must outlive it.
  explicit ByteRange(std::string_view memory) : memory_(memory), size_(std::ssize(memory)) {}

  int64_t size() const { return size_; }
  /// Up to `count` bytes from `at`.
  std::string text(int64_t at, int64_t count);

  /// libsndfile takes a cut WAV, AIFF or SPHERE file for a short one, and a WAV written to a pipe
  /// for an empty one. This gives the piped one its length, and returns the share of its stated
  /// audio that a file lacks.
  double mend_header();

  // As read() and lseek(), for a library's callbacks. They do not throw.
  int64_t read_next(void* to, int64_t count);
  int64_t seek(int64_t offset, int whence);

  /// Null if libsndfile cannot read it.
  SNDFILE* open(SF_INFO& info);
  /// Throws what a read on a library's behalf could not.
  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  int64_t read(int64_t at, std::span<char> to);

  std::optional<File> file_;
  std::string_view memory_;
  int64_t offset_ = 0;
  int64_t size_;
  int64_t position_ = 0;
  std::string window_;
  int64_t window_start_ = 0;
  int64_t length_field_ = -1;  ///< where a WAV's header lacks its length
  std::exception_ptr failure_;
};

}  // namespace shardvox::data
