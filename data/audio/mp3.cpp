#include "data/audio/mp3.h"

#include <mpg123.h>

#include <cstdio>

namespace shardvox::data {
namespace {

bool bit_rate_varies(mpg123_handle* decoder) {
  constexpr int kFramesSeen = 2000;  // about a minute, so that a long recording opens at once
  const auto bit_rate = [decoder] {
    mpg123_frameinfo info{};
    mpg123_info(decoder, &info);
    return info.bitrate;
  };
  const int first_rate = bit_rate();  // asking for the length has read the first frame
  for (int frame = 1; frame < kFramesSeen; ++frame) {
    const int status = mpg123_framebyframe_next(decoder);
    if (status != MPG123_OK && status != MPG123_NEW_FORMAT) break;
    if (bit_rate() != first_rate) return true;
  }
  return false;
}

}  // namespace

bool mp3_length_is_unknown(ByteRange& bytes) {
  const std::unique_ptr<mpg123_handle, void (*)(mpg123_handle*)> decoder(
      mpg123_new(nullptr, nullptr), mpg123_delete);
  if (!decoder) throw std::bad_alloc();
  mpg123_param(decoder.get(), MPG123_ADD_FLAGS, MPG123_QUIET, 0);
  // With no way to seek, the decoder cannot guess a length from the file's size.
  const auto read = [](void* range, void* to, std::size_t count) -> ssize_t {
    return static_cast<ByteRange*>(range)->read_next(to, static_cast<int64_t>(count));
  };
  const auto refuse_to_seek = [](void* /*range*/, off_t /*offset*/, int /*whence*/) -> off_t {
    return -1;
  };
  mpg123_replace_reader_handle(decoder.get(), read, refuse_to_seek, nullptr);

  const int64_t position = bytes.seek(0, SEEK_CUR);
  bytes.seek(0, SEEK_SET);
  const bool unknown = mpg123_open_handle(decoder.get(), &bytes) == MPG123_OK &&
                       mpg123_length(decoder.get()) <= 0 && bit_rate_varies(decoder.get());
  bytes.seek(position, SEEK_SET);
  return unknown;
}

std::string encode_mp3(std::span<const float> samples) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::tmpfile(), std::fclose);
  if (!file)
    throw std::system_error(errno, std::generic_category(), "cannot make a temporary file");
  SF_INFO info{.samplerate = kSampleRate,
               .channels = 1,
               .format = SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III};
  SNDFILE* sound = sf_open_fd(fileno(file.get()), SFM_WRITE, &info, /*close_desc=*/SF_FALSE);
  if (sound == nullptr)
    throw std::runtime_error(std::string("cannot write MP3: ") + sf_strerror(nullptr));
  sf_writef_float(sound, samples.data(), std::ssize(samples));
  sf_close(sound);
  return read_file("/proc/self/fd/" + std::to_string(fileno(file.get())));
}

}  // namespace shardvox::data
