#include "models/llm_asr/prompts/hotwords.h"

#include "data/scoring/hotwords.h"

namespace shardvox::asr {

void add_hotwords(data::Utterance& utterance, const std::string& list) {
  if (!utterance.hotwords.empty() && !list.empty()) utterance.hotwords += ", ";
  utterance.hotwords += list;
}

bool has_hotwords(const data::Utterance& utterance, const std::string& list) {
  const std::vector<std::string> own = data::split_hotwords(utterance.hotwords);
  return std::ranges::all_of(data::split_hotwords(list), [&](const std::string& entry) {
    return std::ranges::find(own, entry) != own.end();
  });
}

}  // namespace shardvox::asr
