#include "formats/tokenizer/bpe.h"

#include <queue>

#include "engine/base/text/unicode.h"
#include "formats/tokenizer/pipeline.h"

namespace shardvox::formats {

Bpe::Bpe(const JsonObject& config)
    : fuse_unknown_(config.get("fuse_unk", false)),
      byte_fallback_(config.get("byte_fallback", false)),
      whole_words_first_(config.get("ignore_merges", false)) {
  config.expect("type", "BPE");
  config.expect("dropout", 0);
  config.expect("continuing_subword_prefix", "");
  config.expect("end_of_word_suffix", "");
  ids_ = config.get<decltype(ids_)>("vocab");
  for (const auto& [token, id] : ids_) {
    if (id < 0 || id >= kMaxTokens)
      throw InputError("{}: the token \"{}\" has the id {}", config.where(), token, id);
  }
  reserved_.resize(kMaxTokens);
  const auto id_of = [&](const std::string& token) {
    const auto found = ids_.find(token);
    if (found == ids_.end())
      throw InputError("{}: \"{}\" is not in the vocabulary; the file is damaged", config.where(),
                       token);
    return found->second;
  };
  if (config.has("unk_token")) unknown_ = id_of(config.get<std::string>("unk_token"));
  if (config.get("merges_by_id", false)) {
    merge_by_id();
    return;
  }

  int rank = 0;
  for (const Json& merge : config.at("merges")) {
    // Older files write "a b", and newer ones ["a", "b"].
    std::string left;
    std::string right;
    if (merge.is_string()) {
      const auto& text = merge.get_ref<const std::string&>();
      left = text.substr(0, text.find(' '));
      right = text.substr(text.find(' ') + 1);
    } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() &&
               merge[1].is_string()) {
      left = merge[0];
      right = merge[1];
    }
    merges_[pair(id_of(left), id_of(right))] = {rank++, id_of(left + right)};
  }
}

void Bpe::merge_by_id() {
  for (const auto& [token, id] : ids_) {
    for (std::size_t cut = 1; cut < token.size(); ++cut) {
      const auto left = ids_.find(token.substr(0, cut));
      const auto right = left == ids_.end() ? left : ids_.find(token.substr(cut));
      if (right != ids_.end()) merges_[pair(left->second, right->second)] = {id, id};
    }
  }
}

void Bpe::reserve(const std::string& token) {
  if (const auto found = ids_.find(token); found != ids_.end()) reserved_[found->second] = true;
}

std::vector<int> Bpe::initial_symbols(const std::string& word) const {
  std::vector<int> symbols;
  for (const std::string_view letter : split_characters(word)) {
    if (const auto found = ids_.find(std::string(letter)); found != ids_.end()) {
      symbols.push_back(found->second);
    } else if (byte_fallback_ && std::ranges::all_of(letter, [this](char byte) {
                 return ids_.contains(byte_token(byte));
               })) {
      for (const char byte : letter) symbols.push_back(ids_.at(byte_token(byte)));
    } else if (unknown_ && (!fuse_unknown_ || symbols.empty() || symbols.back() != *unknown_)) {
      symbols.push_back(*unknown_);
    }
  }
  return symbols;
}

void Bpe::encode(const std::string& word, TokenIds& ids) const {
  if (const auto whole = whole_words_first_ ? ids_.find(word) : ids_.end();
      whole != ids_.end() && !reserved_[whole->second]) {
    return ids.push_back(whole->second);
  }
  // A linked list and a heap, since without a pre-tokenizer a "word" is a whole transcript.
  constexpr int kGone = -1;
  std::vector<int> symbols = initial_symbols(word);
  const int end = static_cast<int>(symbols.size());
  std::vector<int> next(end);
  std::vector<int> previous(end);
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>>
      candidates;
  const auto merge_at = [&](int left) -> const Merge* {
    if (left < 0 || symbols[left] == kGone || next[left] == end) return nullptr;
    const auto found = merges_.find(pair(symbols[left], symbols[next[left]]));
    return found == merges_.end() || reserved_[found->second.result] ? nullptr : &found->second;
  };
  const auto offer = [&](int left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int i = 0; i < end; ++i) {
    next[i] = i + 1;
    previous[i] = i - 1;
    offer(i);
  }
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // a neighbour has merged since
    symbols[left] = merge->result;
    symbols[next[left]] = kGone;
    next[left] = next[next[left]];
    if (next[left] != end) previous[next[left]] = left;
    offer(previous[left]);
    offer(left);
  }
  for (int i = 0; i != end; i = next[i]) ids.push_back(symbols[i]);
}

}  // namespace shardvox::formats
