#include "data/manifests/readers/shard.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "data/manifests/folders.h"
#include "data/manifests/readers/json_records.h"
#include "data/manifests/sources.h"
#include "engine/base/files/cache.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/text_decoder.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

using Reader = ArchiveReader;

constexpr int64_t kTarBlockBytes = 512;

fs::path unpacked(const fs::path& path, const fs::path& cache) {
  ArchiveReader stream(path, Reader::Kind::stream);
  if (!stream.compressed()) return path;
  return make_once(cache, path.string() + file_stamp(path), [&](const fs::path& to) {
    File plain(to, File::Mode::create);
    std::string block(1 << 20, '\0');
    while (const std::size_t count = stream.read(block))
      plain.write(std::string_view(block).substr(0, count));
  });
}

/// A whole tar ends in a block of zeros, and one that was cut between members does not.
bool ends_properly(const fs::path& path, int64_t end_of_last_member) {
  const File file(path, File::Mode::read);
  std::array<std::byte, kTarBlockBytes> last{};
  if (file.size() - end_of_last_member < kTarBlockBytes) return false;
  file.read_at(file.size() - kTarBlockBytes, last);
  return last == decltype(last){};
}

/// Without the companions that macOS adds. `name` is for messages.
std::vector<Reader::Member> members_of(const fs::path& plain, const fs::path& name) {
  Reader tar(plain, Reader::Kind::tar);
  const auto size = static_cast<int64_t>(fs::file_size(plain));
  const auto truncated = [&] {
    if (plain == name) return InputError("{} is truncated; fetch or copy it again", name.string());
    return InputError(
        "{}, which was unpacked from {}, is truncated. Remove it; if that does not help, the "
        "original is cut, so fetch or copy it again",
        plain.string(), name.string());
  };
  std::vector<Reader::Member> members;
  int64_t end = 0;
  while (const auto member = tar.next()) {
    if (member->size < 0 || member->size > size - member->offset) throw truncated();
    end = member->offset + member->size;
    if (!fs::path(member->name).filename().string().starts_with("._")) members.push_back(*member);
  }
  if (!ends_properly(plain, end)) throw truncated();
  return members;
}

void require_plain(const Reader::Member& member) {
  if (!member.plain)
    throw InputError("{} is a link or a sparse file; pack the file itself", member.name);
}

void place_audio(const Reader::Member& member, const fs::path& tar, AudioSource& audio) {
  require_plain(member);
  audio.path = tar;
  audio.offset = member.offset;
  audio.bytes = member.size;
}

std::string text_in(const File& tar, const Reader::Member& member) {
  require_plain(member);
  if (member.size > static_cast<int64_t>(kMaxRecordBytes))
    throw InputError("{} is longer than 1 MiB", member.name);
  std::string bytes(member.size, '\0');
  tar.read_at(member.offset, std::as_writable_bytes(std::span(bytes)));
  std::string text = TextDecoder(member.name).decode(std::move(bytes), /*is_last=*/true);
  require_utf8(text);
  return text;
}

/// The members of one key.
struct Sample {
  std::string key;
  std::vector<Reader::Member> audio;
  std::vector<Reader::Member> texts;
  std::vector<Reader::Member> records;

  bool is_whole() const { return !audio.empty() && !(texts.empty() && records.empty()); }
};

/// WeNet's keys end at a name's last dot, and WebDataset's at its first.
enum class KeyEnd : std::uint8_t { last_dot, first_dot };

std::vector<Sample> samples_of(const std::vector<Reader::Member>& members, KeyEnd key_end,
                               ParseReport& report) {
  std::vector<Sample> samples;
  std::unordered_map<std::string, std::size_t> index_by_key;
  for (const Reader::Member& member : members) {
    const std::string& name = member.name;
    const std::size_t first_dot = name.find('.', name.rfind('/') + 1);
    if (first_dot == std::string::npos) continue;
    const std::string suffix = lower_case(name.substr(name.rfind('.') + 1));
    if (suffix != "txt" && suffix != "json" && !is_audio_suffix(suffix)) {
      report.leave("*." + repair_utf8(suffix));
      continue;
    }
    const std::string key =
        name.substr(0, key_end == KeyEnd::last_dot ? name.rfind('.') : first_dot);
    const auto [entry, added] = index_by_key.emplace(key, samples.size());
    if (added) samples.push_back({key});
    Sample& sample = samples[entry->second];
    if (suffix == "txt") {
      sample.texts.push_back(member);
    } else if (suffix == "json") {
      sample.records.push_back(member);
    } else {
      sample.audio.push_back(member);
    }
  }
  std::erase_if(samples,
                [](const Sample& each) { return each.audio.empty() && each.texts.empty(); });
  return samples;
}

void read_sample(const Sample& sample, const File& tar, const ManifestConfig& config,
                 ParseReport& report, ParsedUtterance& utterance) {
  if (sample.audio.size() > 1 || sample.texts.size() > 1)
    throw InputError("the key {} is repeated; keep one", utterance.key);
  if (sample.audio.empty()) throw InputError("it has a transcript and no audio");
  place_audio(sample.audio.front(), tar.path(), utterance.audio);
  const std::string& name = sample.audio.front().name;
  report.take("*" + lower_case(name.substr(name.rfind('.'))), purpose_of(Role::audio));
  const bool text_is_named = !config.roles[Role::text].empty() && !sample.records.empty();
  if (!sample.texts.empty() && !text_is_named) {
    report.take("*.txt", purpose_of(Role::text));
    if (!sample.records.empty()) report.leave("*.json");
    utterance.text = trim(text_in(tar, sample.texts.front()));
    utterance.has_text = true;
  } else if (!sample.records.empty() && !config.audio_only) {
    const JsonObject record(parse_json(text_in(tar, sample.records.front()), ""), "");
    const auto read = [](Fields& fields, ParsedUtterance& own) {
      read_flat(fields, Origin::table, own);
    };
    read_fields(record, config, read, report, utterance);
  }
}

std::vector<ParsedUtterance> read_shard(const fs::path& path, const ManifestConfig& config,
                                        const fs::path& cache, ParseReport& report) {
  const File tar(unpacked(path, cache), File::Mode::read);
  const std::vector<Reader::Member> members = members_of(tar.path(), path);
  report.formats.insert("tars of audio and text");
  std::vector<Sample> samples = samples_of(members, KeyEnd::last_dot, report);
  if (std::ranges::none_of(samples, &Sample::is_whole)) {
    std::vector<Sample> others = samples_of(members, KeyEnd::first_dot, report);
    if (std::ranges::any_of(others, &Sample::is_whole)) samples = std::move(others);
  }
  if (samples.empty() || (!config.audio_only && std::ranges::none_of(samples, &Sample::is_whole)))
    throw InputError("{} holds no audio with transcripts. For NeMo's tars, name their manifest",
                     path.string());
  std::vector<ParsedUtterance> utterances;
  for (const Sample& sample : samples) {
    ParsedUtterance& utterance = utterances.emplace_back(
        ParsedUtterance{{.key = sample.key,
                         .audio = {tar.path()},
                         .file = fmt::format("{}({})", path.string(), sample.key),
                         .keyed = true}});
    fill_or_note(utterance, [&] { read_sample(sample, tar, config, report, utterance); });
  }
  return utterances;
}

/// The members of the tars that a chunk of NeMo's manifest names.
class NemoTars {
 public:
  explicit NemoTars(fs::path manifest) : manifest_(std::move(manifest)) {}

  /// Returns false if there is no such tar.
  bool locate(ParsedUtterance& utterance) {
    const fs::path tar = tar_of(utterance.shard_id);
    if (tar.empty()) return false;
    if (!members_.contains(tar)) {
      for (const Reader::Member& member : members_of(tar, tar))
        members_[tar].emplace(to_nfc(member.name), member);
    }
    // Further segments of a recording are listed as NAME-sub1.wav and so on.
    static const Regex segment_mark(R"(-sub\d+(?=\.\w+$))");
    const std::string name = to_nfc(utterance.audio.path);
    const auto& members = members_[tar];
    auto member = members.find(name);
    if (member == members.end()) member = members.find(segment_mark.replace(name, ""));
    if (member == members.end()) throw InputError("{} is not in {}", name, tar.string());
    if (utterance.key.empty()) utterance.key = name;
    place_audio(member->second, tar, utterance.audio);
    return true;
  }

 private:
  /// A manifest for each shard lies in a folder below the tars.
  fs::path tar_of(const std::string& shard_id) const {
    const fs::path folder = manifest_.parent_path();
    for (const fs::path& base : {folder, folder.parent_path()}) {
      fs::path tar = base / fmt::format("audio_{}.tar", shard_id);
      if (to_number(shard_id) && present(tar)) return tar;
    }
    return {};
  }

  fs::path manifest_;
  std::map<fs::path, std::unordered_map<std::string, Reader::Member>> members_;
};

}  // namespace

bool is_tar(const fs::path& path) {
  constexpr std::string_view kMagic = "ustar";
  constexpr std::size_t kMagicOffset = 257;
  std::string head(kMagicOffset + kMagic.size(), '\0');
  ArchiveReader(path, Reader::Kind::stream).read(head);
  // A header pads its fields with zeros, which a text that happens to have the word there does not.
  return head.ends_with(kMagic) && head.find('\0') < kMagicOffset;
}

ChunkReader read_shards(std::vector<fs::path> tars, const ManifestConfig& config,
                        const fs::path& cache) {
  return [tars = std::move(tars), config, cache, next = std::size_t{0}]() mutable -> Chunk {
    if (next == tars.size()) return {};
    next += 1;
    return [tar = tars[next - 1], config, cache](ParseReport& report) {
      return read_shard(tar, config, cache, report);
    };
  };
}

ChunkReader in_nemo_tars(ChunkReader reader, const fs::path& manifest,
                         const std::vector<fs::path>& bases) {
  return [reader = std::move(reader), manifest, bases]() -> Chunk {
    Chunk chunk = reader();
    if (!chunk) return {};
    return [chunk = std::move(chunk), manifest, bases](ParseReport& report) {
      std::vector<ParsedUtterance> utterances = chunk(report);
      NemoTars tars(manifest);
      for (ParsedUtterance& utterance : utterances) {
        const auto has_it = [&](const fs::path& base) {
          return present(as_on_disk(base / utterance.audio.path));
        };
        if (utterance.shard_id.empty() || std::ranges::any_of(bases, has_it)) continue;
        fill_or_note(utterance, [&] {
          if (tars.locate(utterance)) report.take("shard_id", "number of the tar");
        });
      }
      return utterances;
    };
  };
}

}  // namespace shardvox::data
