#include "tests/fuzz/targets.h"

#include <cstring>

#include "data/index/index.h"
#include "data/manifests/manifest.h"
#include "engine/base/text/ascii.h"
#include "formats/tokenizer/tokenizer.h"
#include "tests/fuzz/weight_targets.h"

namespace shardvox::tests {
namespace {

constexpr std::string_view kSeparator = "\n----\n";
constexpr std::size_t kTarBlockBytes = 512;

/// Removes the bytes up to the next separator from `rest`.
std::string_view next_file(std::string_view& rest) {
  const std::string_view file = rest.substr(0, rest.find(kSeparator));
  rest.remove_prefix(std::min(rest.size(), file.size() + kSeparator.size()));
  return file;
}

/// A bare tar header. Its checksum counts its own field as spaces.
std::string tar_member(const std::string& name, std::string content) {
  enum Offset : std::uint16_t {
    kName = 0,
    kSize = 124,
    kChecksum = 148,
    kType = 156,
    kMagic = 257,
    kVersion = 263
  };
  std::string header(kTarBlockBytes, '\0');
  const auto set = [&](Offset at, const std::string& text) {
    header.replace(at, text.size(), text);
  };
  set(kName, name);
  set(kSize, fmt::format("{:011o}", content.size()));
  set(kChecksum, std::string(kType - kChecksum, ' '));
  set(kType, "0");
  set(kMagic, "ustar");
  set(kVersion, "00");
  int sum = 0;
  for (const char byte : header) sum += byte;
  set(kChecksum, fmt::format("{:06o}", sum));
  content.resize(kTarBlockBytes);
  return header + content;
}

Seeds manifest_seeds(const fs::path& /*folder*/) {
  return {
      R"({"key":"a","source":"a.wav","source_len":31,"target":"language English<asr_text>x [y]","hotwords":["p"]}
{"audio_filepath":"b.wav","offset":"1.5","duration":2,"text":"你 好","channel":1,"tar_member":[0,9]})",
      R"({"messages":[{"role":"user","content":"a<|startofspeech|>!a.wav<|endofspeech|>"},{"role":"assistant","content":"x"}]})",
      R"([{"id":"a","start":1,"duration":2,"channel":[0],"supervisions":[{"start":0,"text":"x"}],"recording":{"sources":[{"type":"file","channels":[0],"source":"a"}]}}])",
      "title\r\nfile_name;text;start\r\n\"a;\"\"b\";x;1,5\r\n",
      std::string("\xFF\xFEw\0a\0v\0,\0t\0x\0t\0\n\0a\0,\0b\0", 24),
      fmt::format("r a.wav\ns cat b |{0}u x\nv y{0}u r 0 -1\nv s 1 2 0", kSeparator),
      tar_member("../a.txt", "x") + tar_member("../a.wav", "RIFF") +
          std::string(2 * kTarBlockBytes, '\0')};
}

Seeds record_seeds(const fs::path& /*folder*/) {
  return {
      R"({"messages":[{"role":"user","content":"<audio>x"},{"role":"assistant","content":"y"}],"audios":["a.wav"]}
{"query":"<audio>a.wav</audio>","response":"y","system":"s","history":[]})",
      R"({"conversation":[{"role":"user","content":[{"type":"audio","path":"a"},{"type":"text","text":"x"}]},{"role":"assistant","content":[{"type":"text","text":"y"}]}]}
{"conversations":[{"from":"User","value":"a","type":"audio","offset":1,"duration":2},{"from":"gpt","value":"y"}]})",
      R"({"audio":{"path":"é.wav","bytes":null},"sentence":"a.txt","start_ms":5,"stop":"7","meta":{"begin":1},"played_at_speed":0.9,"arrow_row":[0,1],"arrow_column":"a.b"})",
      R"({"id":"a","start":1,"duration":2,"supervisions":[{"text":"x","custom":{"a":1}}],"recording":{"sources":[{"type":"file","source":"a"}],"transforms":[{"name":"Speed","kwargs":{"factor":1.1}}]}})",
      "audio|text|start_time|channel\na|\"x\" y|1|left\n"};
}

void read_all(const fs::path& path, const fs::path& folder) {
  const data::ManifestConfig config{
      .audio_root = folder,
      .cleanup = {{"tags", "nfkc", "lowercase", "punctuation", "chinese_spaces"}},
      .columns = {"a"}};
  data::Manifest manifest(path, config, folder / "cache");
  data::ParseReport report;
  while (const data::Chunk chunk = manifest.next()) chunk(report);
  data::unused_column_settings(report, config.roles);
  data::unused_times(report, config.roles);
}

/// A corpus of several files. The first byte picks one of these, and the rest is their content.
const std::vector<std::vector<std::string>> kCorpusFiles{
    {"a_wav.scp", "a_text.txt", "wav.ark"},
    {"supervisions.jsonl", "recordings.jsonl"},
    {"tarred_audio_manifest.json", "audio_0.tar"},
    {"0.tar"},
    {"metadata.csv", "wavs/a.wav"},
    {"a.wav", "b.wav", "1.trans.txt", "b.txt"}};

Seeds corpus_seeds(const fs::path& /*folder*/) {
  using namespace std::string_literals;
  const std::string end_of_tar(2 * kTarBlockBytes, '\0');
  const std::vector<Seeds> corpora{
      {"a wav.ark:2\nb wav.ark:24", "a\u3000x\nb y",
       "a RIFF\14\0\0\0WAVEfmt 0000b AUDIO\1\12fLaC000000"s},
      {R"({"id":"u","recording_id":"r","start":0,"duration":1,"text":"x"})",
       R"({"id":"r","sources":[{"type":"file","channels":[0],"source":"a"}]})"},
      {R"({"audio_filepath":"a-sub1.wav","duration":1,"text":"x","shard_id":0})",
       tar_member("a.wav", "RIFF") + end_of_tar},
      {tar_member("a.x.json", R"({"text":"x"})") + tar_member("a.y.flac", "fLaC") + end_of_tar},
      {"a|\"x|y\n", ""},
      {"", "", "a x\nc y", "z"}};
  Seeds seeds;
  for (const Seeds& files : corpora)
    seeds.push_back(
        fmt::format("{}{}", static_cast<char>(seeds.size()), fmt::join(files, kSeparator)));
  return seeds;
}

/// A list of files could lead out of the folder.
bool may_list_files(const fs::path& path) {
  const std::string line(trim(TextStream(path).peek()));
  return line.starts_with('/') || line.starts_with('.') || line.starts_with('\\');
}

void parse_corpus(std::string_view bytes, const fs::path& parent) {
  if (bytes.empty()) return;
  const std::size_t kind = static_cast<unsigned char>(bytes.front()) % kCorpusFiles.size();
  const fs::path folder = parent / fmt::format("corpus-{}", kind);
  fs::create_directories(folder / "wavs");
  bytes.remove_prefix(1);
  for (const std::string& name : kCorpusFiles[kind]) put(folder / name, next_file(bytes));
  if (!may_list_files(folder / kCorpusFiles[kind].front()))
    read_all(data::manifest_in(folder, {}), folder);
}

void parse_manifest(std::string_view bytes, const fs::path& folder) {
  const bool kaldi = bytes.find(kSeparator) != std::string_view::npos;
  const fs::path path = kaldi ? folder : put(folder / "manifest", bytes);
  if (kaldi) {
    for (const char* name : {"wav.scp", "text", "segments"}) put(folder / name, next_file(bytes));
    if (fs::is_empty(folder / "segments")) fs::remove(folder / "segments");
  } else if (may_list_files(path)) {
    return;
  }
  read_all(path, folder);
}

Seeds tokenizer_seeds(const fs::path& /*folder*/) {
  return {
      R"({"model":{"type":"BPE","vocab":{"a":0,"b":1,"ab":2,"Ġ":3},"merges":[["a","b"]]},"normalizer":{"type":"NFC"},
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","pattern":{"Regex":"\\p{L}+"},"behavior":"Isolated"},{"type":"Digits","individual_digits":true},{"type":"ByteLevel","add_prefix_space":false}]},
"decoder":{"type":"ByteLevel"},"added_tokens":[{"id":4,"content":"<s>","special":true,"lstrip":true}]})",
      R"({"model":{"type":"BPE","vocab":{"<unk>":0,"▁":1,"a":2,"▁a":3,"<0x62>":4},"merges":["▁ a"],"unk_token":"<unk>","byte_fallback":true,"fuse_unk":true},
"normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},{"type":"Replace","pattern":{"String":" "},"content":"▁"}]},
"pre_tokenizer":{"type":"Metaspace","replacement":"▁","prepend_scheme":"first","split":false},"post_processor":{"single":[{"SpecialToken":{"id":"<s>"}}]},
"decoder":{"type":"Sequence","decoders":[{"type":"ByteFallback"},{"type":"Fuse"},{"type":"Strip","content":" ","start":1,"stop":0}]}})"};
}

void parse_tokenizer(std::string_view bytes, const fs::path& /*folder*/) {
  const formats::Tokenizer tokenizer({parse_json(bytes, "tokenizer"), "tokenizer"});
  tokenizer.decode(tokenizer.encode("ab a <s>ba", formats::Tokenizer::Specials::recognised));
  tokenizer.decode({4, 3, 2, 1, 0});
}

Seeds index_seeds(const fs::path& /*folder*/) {
  std::string records;
  std::string entries;
  for (const char* key : {"a", "b"}) {
    data::append_record({.key = key, .audio = {"/a.wav"}, .text = "x", .samples = 9}, "m", records);
    const data::IndexEntry entry{std::ssize(records), 9, 1, 0};
    entries.append(reinterpret_cast<const char*>(&entry), sizeof entry);
  }
  return {fmt::format("{}{}{}", entries, kSeparator, records)};
}

void parse_index(std::string_view bytes, const fs::path& folder) {
  const std::string_view entries = next_file(bytes);
  put(folder / "entries", entries);
  put(folder / "records", bytes);
  const data::Index index(
      folder, "m",
      {.totals = {static_cast<int64_t>(entries.size() / sizeof(data::IndexEntry)),
                  std::ssize(bytes)}});
  for (std::size_t place = 0; place < index.entries().size(); ++place) index.at(place);
}

}  // namespace

fs::path put(const fs::path& path, std::string_view bytes) {
  File(path, File::Mode::create).write(bytes);
  return path;
}

std::map<std::string, FuzzTarget> fuzz_targets() {
  return {{"manifest", {manifest_seeds, parse_manifest}},
          {"records", {record_seeds, parse_manifest}},
          {"corpus", {corpus_seeds, parse_corpus}},
          {"safetensors", safetensors_target()},
          {"torch", torch_file_target()},
          {"deepspeed", deepspeed_target()},
          {"tokenizer", {tokenizer_seeds, parse_tokenizer}},
          {"index", {index_seeds, parse_index}}};
}

bool accepts(const FuzzTarget& target, std::string_view bytes, const fs::path& folder) {
  try {
    target.parse(bytes, folder);
  } catch (const InputError&) {
    return false;
  }
  return true;
}

}  // namespace shardvox::tests
