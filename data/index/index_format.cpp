#include "data/index/index_format.h"

#include <cstring>

#include "engine/base/hash.h"
#include "kernels/random.h"

namespace shardvox::data {
namespace {

constexpr std::size_t kFields = 29;

/// The fields in the order in which they are stored.
template <class Record, class Visitor>
void visit_fields(Record& u, Visitor visit) {
  std::apply(
      [&](auto&... field) { (visit(field), ...); },
      std::tie(u.key, u.audio.path, u.audio.command, u.audio.offset, u.audio.bytes, u.audio.column,
               u.audio.row_group, u.audio.row, u.audio.speed, u.audio.start, u.audio.end,
               u.audio.channel, u.text, u.prompt, u.system, u.hotwords, u.language.from_prefix,
               u.language.from_column, u.speaker, u.file, u.line, u.samples, u.keyed, u.problem,
               u.columns, u.loudest_db, u.audio_hash, u.channels_cancel, u.prompt_is_instruction));
}

std::uint32_t checksum(std::string_view bytes) {
  return static_cast<std::uint32_t>(hash(bytes));
}

}  // namespace

void IndexTotals::add(const IndexTotals& later) {
  checksum = utterances == 0 ? later.checksum : kernels::combine(checksum, later.checksum);
  audio_checksum += later.audio_checksum;
  unidentified += later.unidentified;
  utterances += later.utterances;
  record_bytes += later.record_bytes;
  mixed += later.mixed;
  unmeasured += later.unmeasured;
  prompts += later.prompts;
  instructions += later.instructions;
  for (const Language& language : later.languages) add_language(language);
  hotwords += later.hotwords;
  systems += later.systems;
  moved_prompts += later.moved_prompts;
  for (const auto& [rate, count] : later.rates) rates[rate] += count;
  parse_report.add(later.parse_report);
}

// A record is a MessagePack array, which spends one byte on a field that is not used, and a
// checksum.
void append_record(const Utterance& utterance, const std::string& manifest, std::string& records) {
  Json::array_t fields;
  fields.reserve(kFields);
  visit_fields(utterance, [&](const auto& field) {
    const bool implied =
        static_cast<const void*>(&field) == &utterance.file && utterance.file == manifest;
    fields.emplace_back(implied ? Json("") : Json(field));
  });
  const std::size_t first = records.size();
  Json::to_msgpack(std::move(fields), records);
  const std::uint32_t sum = checksum(std::string_view(records).substr(first));
  records.append(reinterpret_cast<const char*>(&sum), sizeof sum);
}

std::optional<Utterance> parse_record(std::string_view bytes, const std::string& manifest) {
  std::uint32_t sum = 0;
  if (bytes.size() < sizeof sum) return std::nullopt;
  std::memcpy(&sum, bytes.end() - sizeof sum, sizeof sum);
  bytes.remove_suffix(sizeof sum);
  if (sum != checksum(bytes)) return std::nullopt;
  Utterance utterance;
  try {
    const Json fields = Json::from_msgpack(bytes);
    std::size_t next = 0;
    visit_fields(utterance, [&](auto& field) {
      fields.at(next).get_to(field);
      next += 1;
    });
  } catch (const Json::exception&) {
    return std::nullopt;
  }
  if (utterance.file.empty()) utterance.file = manifest;
  return utterance;
}

}  // namespace shardvox::data
