#include "workflows/transcribe/journal.h"

#include <fstream>

#include "data/audio/commands.h"
#include "data/manifests/flat_record.h"
#include "engine/base/files/cache.h"
#include "engine/base/hash.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/text/plural.h"

namespace shardvox::asr {
namespace {

/// An entry's keys are sorted, and it starts a line of its own, even after one that was cut short.
constexpr std::string_view kStartOfEntry = "\n{\"confidence\":";

std::string method_of(Recogniser& recogniser, const Transcriber& transcriber) {
  DecodeConfig config = transcriber.config;
  Settings settings;
  config.describe(settings);
  return recogniser.fingerprint() + transcriber.hotwords +
         dump_json(settings.to_json_without({Effect::none}));
}

std::string id_of(data::Utterance utterance, std::uint64_t method,
                  const data::AudioReader& reader) {
  const data::AudioSource& audio = utterance.audio;
  utterance.text.clear();
  Hasher hasher;
  hasher.add(to_hex(method));
  hasher.add(audio.path);  // as bytes, which JSON may not keep apart
  hasher.add(audio.command ? data::stamps_in_command(audio.path, reader.command_folder)
                           : file_stamp(audio.path));
  hasher.add(dump_json(data::to_record(utterance)));
  return to_hex(hasher.digest());
}

}  // namespace

Journal::Journal(OutputGate& gate, const fs::path& output, comm::Job& job) : job_(job) {
  if (!job.leads() || output.empty() || is_stream(output)) return;
  const bool is_folder = fs::is_directory(output);
  const fs::path path = is_folder ? output / ".journal" : fs::path(output).concat(".journal");
  try {
    if (is_folder) lock_.emplace(path);
  } catch (const InputError& error) {
    log::info("this job keeps no journal: {}", error.what());
    return;
  }
  log_.emplace(gate, Output{"the journal", path}, kStartOfEntry);
  std::ifstream lines(path);
  for (std::string line; std::getline(lines, line);) {
    try {
      const Json entry = Json::parse(line);
      known_[entry.at("id")] = entry.get<Hypothesis>();
    } catch (const Json::exception&) {
      continue;  // it was cut short or damaged, and is decoded again
    }
  }
}

void Journal::transcribe(Recogniser& recogniser, const Transcriber& transcriber,
                         const std::vector<data::Utterance>& utterances,
                         const HypothesisSink& sink) {
  std::vector<std::string> ids(utterances.size());
  const std::string listed = job_.from_leader([&] {
    const std::uint64_t method = log_ ? hash(method_of(recogniser, transcriber)) : 0;
    std::vector<std::size_t> missing;
    for (std::size_t index = 0; index < utterances.size(); ++index) {
      heartbeat();
      if (log_) ids[index] = id_of(utterances[index], method, transcriber.reader);
      const auto found = known_.find(ids[index]);
      if (found != known_.end() && utterances[index].problem.empty()) {
        sink(index, found->second);
      } else {
        missing.push_back(index);
      }
    }
    return dump_json(missing);
  });
  const auto indices = Json::parse(listed).get<std::vector<std::size_t>>();
  if (indices.size() < utterances.size())
    log::info("an earlier job transcribed {} of {}", utterances.size() - indices.size(),
              count_of(utterances.size(), "utterance"));
  if (indices.empty()) return;

  std::vector<data::Utterance> left;
  left.reserve(indices.size());
  for (const std::size_t index : indices) left.push_back(utterances[index]);
  const auto take = [&](std::size_t number, Hypothesis hypothesis) {
    if (!job_.leads()) return;
    const std::size_t index = indices[number];
    if (hypothesis.problem.empty()) keep(ids[index], hypothesis);
    sink(index, std::move(hypothesis));
  };
  recogniser.fitted_to_device(transcriber, left)
      .stream(left, recogniser.engine(), recogniser.runtime(), take);
}

void Journal::keep(const std::string& id, const Hypothesis& hypothesis) {
  if (!log_) return;
  Json entry = hypothesis;
  entry["id"] = id;
  try {
    log_->append("\n" + dump_json(entry));
  } catch (const std::system_error& error) {
    log::warn("{}, so after an interruption this job will start again", error.what());
    log_.reset();
  }
}

void Journal::remove() {
  if (log_) log_->remove();
}

}  // namespace shardvox::asr
