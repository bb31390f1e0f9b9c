#include "data/corpus/skip_list.h"

#include <fstream>

#include "engine/base/text/plural.h"

namespace shardvox::data {

void SkipList::add(const std::string& name, int64_t total, const Problem& problem) {
  constexpr double kShareOfWrongAudio = 0.01;
  if (!allows_any() && !problem.is_wrong_audio)
    throw InputError("{}{}", problem.message(),
                     problem.where.empty() ? ""
                                           : " (`shardvox check-data` lists all bad utterances, "
                                             "and data.max_bad_share skips them)");
  std::set<std::string>& skipped = skipped_[name];
  if (!skipped.insert(problem.where + problem.key).second) return;
  int64_t& wrong_audio = wrong_audio_[name];
  if (problem.is_wrong_audio) wrong_audio += 1;
  const auto exceeds = [total](int64_t count, double share) {
    constexpr double kSlack = 1e-9;
    return static_cast<double>(count) > share * static_cast<double>(total) + kSlack;
  };
  const int64_t count = std::ssize(skipped);
  const bool is_too_much_wrong_audio =
      exceeds(wrong_audio, kShareOfWrongAudio) && exceeds(count, max_share_);
  if (is_too_much_wrong_audio || exceeds(count - wrong_audio, max_share_)) {
    const bool is_default_limit = is_too_much_wrong_audio && max_share_ < kShareOfWrongAudio;
    throw InputError(
        "{}. That makes {} of the {} in {}, more than {}; `shardvox check-data` lists them all",
        problem.message(), count_of(count, "bad utterance"), total, name,
        is_default_limit ? "the 1% that are skipped unless data.max_bad_share allows more"
                         : fmt::format("data.max_bad_share = {}", max_share_));
  }
  Json& line = lines_.emplace_back(problem);
  line["set"] = name;
  if (!path_.empty()) File(path_, File::Mode::append).write(dump_json(line) + "\n");
}

void SkipList::read_from(const fs::path& path) {
  std::ifstream file(path);
  for (std::string text; std::getline(file, text);) {
    const Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!line.is_object()) continue;
    const std::string name = line.value("set", "");
    const Problem problem = line;
    if (!skipped_[name].insert(problem.where + problem.key).second) continue;
    if (problem.is_wrong_audio) wrong_audio_[name] += 1;
    lines_.push_back(line);
  }
}

bool SkipList::has(const std::string& name, const Utterance& utterance) const {
  return skipped_.contains(name) && skipped_.at(name).contains(utterance.where() + utterance.key);
}

void SkipList::write_to(const fs::path& path) {
  path_ = path;
  std::string text;
  for (const Json& line : lines_) text += dump_json(line) + "\n";
  if (text.empty()) {
    fs::remove(path);
  } else {
    write_atomically(path, text);
  }
}

}  // namespace shardvox::data
