#include "data/manifests/readers/open_reader.h"

#include "data/manifests/readers/json_records.h"
#include "data/manifests/readers/kaldi.h"
#include "data/manifests/readers/lhotse.h"
#include "data/manifests/readers/row_groups.h"
#include "data/manifests/readers/shard.h"
#include "data/manifests/readers/table.h"
#include "data/manifests/readers/text_folder.h"

namespace shardvox::data {
namespace {

ChunkReader read_bare_audio(const std::vector<fs::path>& files) {
  std::vector<ParsedUtterance> utterances;
  utterances.reserve(files.size());
  for (const fs::path& file : files)
    utterances.push_back({{.key = file.filename(), .audio = {file}}});
  return read_in_chunks(std::move(utterances), {.formats = {"audio files"}},
                        [](ParsedUtterance&) {});
}

/// A line for each format of text file. A table comes last, since it refuses what it does not know.
ChunkReader read_text_manifest(const fs::path& file, const ManifestConfig& config) {
  const auto stream = std::make_shared<TextStream>(file);
  if (holds_json(*stream))
    return in_nemo_tars(read_json(stream, config), file, bases_of(file, config));
  return read_table(stream, config);
}

}  // namespace

ChunkReader open_reader(const Source& source, const ManifestConfig& config, const fs::path& cache) {
  using enum Source::Kind;
  const std::vector<fs::path>& files = source.files;
  switch (source.kind) {
    case kaldi:
      return read_kaldi(files.front(), config);
    case supervisions:
      return read_supervisions({files.front(), files.back()}, config);
    case tars:
      return read_shards(files, config, cache);
    case row_groups:
      return read_row_groups(files, config);
    case audio:
      return read_bare_audio(files);
    case text_folder:
      return read_text_folder(files.front(), config);
    case manifests:
      throw InputError("a list of manifests cannot name another list, as that of {} is",
                       files.front().string());
    case text:
      break;
  }
  return read_text_manifest(files.front(), config);
}

}  // namespace shardvox::data
