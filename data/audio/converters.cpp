#include "data/audio/converters.h"

#include <algorithm>
#include <array>

#include "data/audio/commands.h"
#include "engine/base/error.h"
#include "engine/base/process.h"
#include "io/cache.h"

namespace shardvox::data {
namespace {

constexpr std::array kContainers{Container{4, "ftyp", "M4A or MP4", "mov"},
                                 Container{0, "\x1A\x45\xDF\xA3", "WebM or Matroska", "matroska"},
                                 Container{0, "#!AMR", "AMR", "amr"},
                                 Container{0, "\x30\x26\xB2\x75", "WMA", "asf"},
                                 Container{0, "\xFF\xF1", "AAC", "aac"},
                                 Container{0, "\xFF\xF9", "AAC", "aac"},
                                 Container{0, "wvpk", "WavPack", "wv"},
                                 Container{0, "caff", "compressed CAF", "caf"},
                                 Container{0, "NIST_1A", "compressed SPHERE", "nistsphere"}};

}  // namespace

fs::path run_command(const AudioReader& reader, const std::string& command) {
  return io::make_once(reader.command_cache(), reader.command_folder.string() + "\n" + command + stamps_in_command(command, reader.command_folder),
                       [&](const fs::path& to) {
                         const File output(to, File::Mode::create);
                         const ProcessResult result =
                             run_process({"bash", "-o", "pipefail", "-c", "--", command},
                                         {&output, reader.command_folder});
                         if (!result.ok())
                           throw InputError("the command `{}` ended with status {}: {}", command,
                                            result.status, result.complaint);
                       });
}

const Container* find_container(ByteRange& bytes) {
  constexpr std::size_t kHeadBytes = 16;
  const std::string head = bytes.text(0, kHeadBytes);
  if (head.size() < kHeadBytes) return nullptr;
  const auto* found = std::ranges::find_if(kContainers, [&](const Container& each) {
    return head.substr(each.magic_offset).starts_with(each.magic);
  });
  return found == kContainers.end() ? nullptr : found;
}

fs::path convert_with_ffmpeg(const AudioReader& reader, const fs::path& path,
                             const AudioSource& source, const Container& container,
                             ByteRange& bytes) {
  const auto range_of = [&](const fs::path& file) {
    return fmt::format("subfile,,start,{},end,{},,:file:{}", source.offset,
                       source.offset + bytes.size(), fs::absolute(file).string());
  };
  const std::string cell =
      source.in_row_group() ? fmt::format("{} {} {}", source.column, source.row_group, source.row)
                            : "";
  return io::make_once(
      reader.cache, range_of(path) + io::stamp(path) + cell, [&](const fs::path& to) {
        // ffmpeg must be able to seek, so a cell becomes a file for the while.
        const fs::path copy = to.string() + ".input";
        if (source.in_row_group())
          File(copy, File::Mode::create).write(bytes.text(0, bytes.size()));
        const ProcessResult result = run_process(
            {"ffmpeg", "-nostdin", "-v", "error", "-xerror", "-protocol_whitelist", "file,subfile",
             "-f", container.demuxer, "-i", range_of(source.in_row_group() ? copy : path), "-map",
             "0:a:0", "-f", "flac", "file:" + to.string()});
        fs::remove(copy);
        if (result.status == ProcessResult::kNotInstalled)
          throw InputError(
              "cannot read the audio in {}: it is {}, which needs ffmpeg on PATH. Install that, or "
              "convert it to WAV or FLAC",
              source.path, container.name);
        if (!result.ok() || !result.complaint.empty())
          throw InputError("ffmpeg cannot read the audio in {}: {}", source.path, result.complaint);
      });
}

}  // namespace shardvox::data
