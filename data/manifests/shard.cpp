#include "data/manifests/shard.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "data/manifests/audio_list.h"
#include "engine/base/ascii.h"
#include "engine/base/text_decoder.h"
#include "io/cache.h"

namespace shardvox::data {
namespace {

using Kind = io::ArchiveReader::Kind;

constexpr int64_t kTarBlockBytes = 512;

fs::path unpacked(const fs::path& path, const fs::path& cache) {
  io::ArchiveReader stream(path, Kind::stream);
  if (!stream.compressed()) return path;
  return io::make_once(cache, path.string() + io::stamp(path), [&](const fs::path& to) {
    File plain(to, File::Mode::create);
    std::string block(1 << 20, '\0');
    while (const std::size_t count = stream.read(block))
      plain.write(std::string_view(block).substr(0, count));
  });
}

void take_member(io::ArchiveReader& tar, const io::ArchiveReader::Member& member, bool is_text,
                 Utterance& utterance) {
  if (!member.plain)
    throw InputError("{} is a link or a sparse file; pack the file itself", member.name);
  if (is_text ? utterance.has_text : utterance.audio.packed())
    throw InputError("the key {} is repeated; keep one", utterance.key);
  if (!is_text) {
    utterance.audio.offset = member.offset;
    utterance.audio.bytes = member.size;
    return;
  }
  if (member.size > static_cast<int64_t>(io::kMaxRecordBytes))
    throw InputError("{} is longer than 1 MiB", member.name);
  std::string bytes(member.size, '\0');
  bytes.resize(tar.read(bytes));
  const std::string text = TextDecoder(member.name).decode(std::move(bytes), /*is_last=*/true);
  require_utf8(text);
  utterance.text = trim(text);
  utterance.has_text = true;
}

/// A whole tar ends in a block of zeros, and one that was cut between members does not.
bool ends_properly(const fs::path& path, int64_t end_of_last_member) {
  const File file(path, File::Mode::read);
  std::array<std::byte, kTarBlockBytes> last{};
  if (file.size() - end_of_last_member < kTarBlockBytes) return false;
  file.read_at(file.size() - kTarBlockBytes, last);
  return last == decltype(last){};
}

}  // namespace

bool is_tar(const fs::path& path) {
  constexpr std::string_view kMagic = "ustar";
  constexpr std::size_t kMagicOffset = 257;
  std::string head(kMagicOffset + kMagic.size(), '\0');
  io::ArchiveReader(path, Kind::stream).read(head);
  // A header pads its fields with zeros, which a text that happens to have the word there does not.
  return head.ends_with(kMagic) && head.find('\0') < kMagicOffset;
}

std::vector<Utterance> read_shard(const fs::path& path, const fs::path& cache) {
  const fs::path plain = unpacked(path, cache);
  io::ArchiveReader tar(plain, Kind::tar);
  const auto size = static_cast<int64_t>(fs::file_size(plain));
  std::vector<Utterance> utterances;
  std::unordered_map<std::string, std::size_t> places;
  int64_t end = 0;
  const auto truncated = [&] {
    return InputError("{} is truncated; fetch or copy it again", path.string());
  };
  while (const auto member = tar.next()) {
    if (member->size < 0 || member->size > size - member->offset) throw truncated();
    end = member->offset + member->size;
    const std::size_t dot = member->name.rfind('.');
    const std::string suffix = lower_case(member->name.substr(dot + 1));
    const bool from_macos = fs::path(member->name).filename().string().starts_with("._");
    if (dot == std::string::npos || from_macos || (suffix != "txt" && !is_audio_suffix(suffix)))
      continue;
    const auto [place, added] = places.emplace(member->name.substr(0, dot), utterances.size());
    if (added)
      utterances.push_back({.key = place->first,
                            .audio = {plain},
                            .file = fmt::format("{}({})", path.string(), place->first),
                            .keyed = true});
    Utterance& utterance = utterances[place->second];
    fill_or_note(utterance, [&] { take_member(tar, *member, suffix == "txt", utterance); });
  }
  if (!ends_properly(plain, end)) throw truncated();
  if (utterances.empty()) throw InputError("{} holds no audio with transcripts", path.string());
  for (Utterance& utterance : utterances) {
    if (utterance.problem.empty() && !utterance.audio.packed())
      utterance.problem = "it has a transcript and no audio";
  }
  return utterances;
}

}  // namespace shardvox::data
