#include "data/skip_list.h"

#include <fstream>

#include "engine/base/plural.h"

namespace shardvox::data {

void SkipList::add(const std::string& name, int64_t total, const Problem& problem) {
  if (!allows_any())
    throw InputError("{}{}", problem.message(),
                     problem.where.empty() ? ""
                                           : " (`shardvox check-data` lists all bad utterances, "
                                             "and data.max_bad_share skips them)");
  std::set<std::string>& places = places_[name];
  if (!places.insert(problem.where + problem.key).second) return;
  if (static_cast<double>(places.size()) > max_share_ * static_cast<double>(total) + 1e-9) {
    throw InputError(
        "{}. That makes {} of the {} in {}, more than data.max_bad_share = {}; "
        "`shardvox check-data` lists them all",
        problem.message(), count_of(places.size(), "bad utterance"), total, name, max_share_);
  }
  Json& line = lines_.emplace_back(problem);
  line["set"] = name;
  if (!path_.empty()) File(path_, File::Mode::append).write(dump_json(line) + "\n");
}

void SkipList::read_from(const fs::path& path) {
  std::ifstream file(path);
  for (std::string text; std::getline(file, text);) {
    const Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (line.is_object() && places_[line.value("set", "")]
                                .insert(line.value("where", "") + line.value("key", ""))
                                .second)
      lines_.push_back(line);
  }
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
