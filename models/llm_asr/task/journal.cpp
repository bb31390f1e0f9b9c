#include "models/llm_asr/task/journal.h"

#include <sstream>

#include "data/manifests/flat_record.h"
#include "engine/base/hash.h"
#include "engine/base/log.h"
#include "engine/base/plural.h"
#include "io/cache.h"

namespace shardvox::asr {
namespace {

std::string method_of(Recogniser& recogniser, DecodeConfig config) {
  config.batch_size = 1;  // it changes no transcript
  return recogniser.fingerprint() + dump_json(shardvox::write_setting(config));
}

std::string id_of(data::Utterance utterance, const std::string& method) {
  utterance.text.clear();
  return to_hex(
      hash(method + io::stamp(utterance.audio.path) + dump_json(data::to_record(utterance))));
}

}  // namespace

Journal::Journal(const fs::path& output, comm::Job& job) : job_(job) {
  if (!job.leads() || output.empty() || fs::is_other(output)) return;
  path_ = fs::is_directory(output) ? output / ".journal" : fs::path(output).concat(".journal");
  if (!fs::exists(path_)) return;
  std::istringstream lines(read_file(path_));
  for (std::string line; std::getline(lines, line);) {
    // A line that was cut short is decoded again.
    const Json entry = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (entry.contains("id")) known_[entry.at("id")] = entry.get<Hypothesis>();
  }
}

void Journal::transcribe(Recogniser& recogniser, const Transcriber& transcriber,
                         const std::vector<data::Utterance>& utterances,
                         const HypothesisSink& sink) {
  std::vector<std::string> ids(utterances.size());
  const std::string listed = job_.from_leader([&] {
    const std::string method = path_.empty() ? "" : method_of(recogniser, transcriber.config);
    std::vector<std::size_t> missing;
    for (std::size_t place = 0; place < utterances.size(); ++place) {
      job_.activity().tick();
      if (!path_.empty()) ids[place] = id_of(utterances[place], method);
      if (const auto found = known_.find(ids[place]); found != known_.end()) {
        sink(place, found->second);
      } else {
        missing.push_back(place);
      }
    }
    return dump_json(missing);
  });
  const auto places = Json::parse(listed).get<std::vector<std::size_t>>();
  if (places.size() < utterances.size())
    log::info("an earlier job transcribed {} of {}", utterances.size() - places.size(),
              count_of(utterances.size(), "utterance"));
  if (places.empty()) return;

  std::vector<data::Utterance> left;
  left.reserve(places.size());
  for (const std::size_t place : places) left.push_back(utterances[place]);
  const auto take = [&](std::size_t index, Hypothesis heard) {
    if (!job_.leads()) return;
    const std::size_t place = places[index];
    if (heard.problem.empty()) keep(ids[place], heard);
    sink(place, std::move(heard));
  };
  recogniser.fitted_to_device(transcriber, left)
      .stream(left, recogniser.engine(), recogniser.runtime(), take);
}

void Journal::keep(const std::string& id, const Hypothesis& heard) {
  if (path_.empty()) return;
  Json entry = heard;
  entry["id"] = id;
  try {
    if (!file_) file_.emplace(path_, File::Mode::append);
    file_->write("\n" + dump_json(entry));  // on a line of its own, even after one cut short
  } catch (const std::system_error& error) {
    log::warn("{}, so after an interruption this job will start again", error.what());
    path_.clear();
  }
}

void Journal::remove() {
  file_.reset();
  if (!path_.empty()) fs::remove(path_);
}

}  // namespace shardvox::asr
