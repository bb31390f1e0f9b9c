#include "formats/tokenizer/tokenizer.h"

#include <algorithm>

#include "engine/base/text/unicode.h"

namespace shardvox::formats {
namespace {

Stage read_optional(const JsonObject& config, const std::string& key,
                    Stage (*read)(const JsonObject&)) {
  if (config.has(key)) return read(config.object(key));
  return [](Words pieces, bool) { return pieces; };
}

std::string read_leading_token(const JsonObject& processor) {
  for (const JsonObject& inner : processor.objects("processors")) {
    if (std::string token = read_leading_token(inner); !token.empty()) return token;
  }
  const std::vector<JsonObject> pieces = processor.objects("single");
  return !pieces.empty() && pieces.front().has("SpecialToken")
             ? pieces.front().object("SpecialToken").get<std::string>("id")
             : "";
}

constexpr std::string_view kSpaces = " \t\n\v\f\r";

/// Such as <|nl|>, <|0.02|> or <0.02>. A tag such as <laugh> is a word.
bool is_control_token(const std::string& token) {
  static const Regex control(R"(^<(\||[\d.]+>$))");
  return control.occurs_in(token);
}

}  // namespace

Tokenizer::Tokenizer(const JsonObject& config)
    : model_(config.object("model")),
      normalizer_(read_optional(config, "normalizer", read_normalizer)),
      pre_tokenizer_(read_optional(config, "pre_tokenizer", read_pre_tokenizer)),
      decoder_(read_decoder(config.object("decoder"))),
      leading_token_(
          config.has("post_processor") ? read_leading_token(config.object("post_processor")) : "") {
  const auto name = [this](int id, const std::string& text, bool special) {
    tokens_.resize(std::max<std::size_t>(tokens_.size(), id + 1));
    special_.resize(tokens_.size());
    tokens_[id] = text;
    special_[id] = special;
  };
  for (const auto& [text, id] : model_.vocabulary()) name(id, text, false);
  for (const JsonObject& item : config.objects("added_tokens")) {
    item.expect("single_word", false);
    Added added{item.get<std::string>("content"), item.get<int>("id"), item.get("special", false),
                item.get("lstrip", false), item.get("rstrip", false)};
    if (added.id < 0 || added.id >= kMaxTokens) item.refuse("id");
    name(added.id, added.content, added.special);
    if (added.special) model_.reserve(added.content);
    const bool normalized = item.get("normalized", false);
    if (normalized) added.content = normalizer_({added.content}, true).front();
    if (added.content.empty()) item.refuse("content");
    if (!added.special) tokens_[added.id] = added.content;  // it decodes as it was normalised
    (normalized ? normalized_added_ : raw_added_).push_back(added);
  }
  for (auto* added : {&raw_added_, &normalized_added_}) {
    std::ranges::stable_sort(*added, std::greater{},
                             [](const Added& each) { return each.content.size(); });
  }
}

void Tokenizer::extract(const std::vector<Added>& added, std::string_view text, Specials specials,
                        TokenIds& ids, const OnText& on_text) {
  std::size_t start = 0;
  for (std::size_t at = 0; at < text.size();) {
    const auto match = std::ranges::find_if(added, [&](const Added& each) {
      return each.content[0] == text[at] && text.substr(at).starts_with(each.content) &&
             (specials != Specials::words_only || !is_control_token(each.content));
    });
    if (match == added.end() || (match->special && specials != Specials::recognised)) {
      at += match == added.end() ? 1 : match->content.size();
      continue;
    }
    std::string_view before = text.substr(start, at - start);
    if (match->strips_left) before = before.substr(0, before.find_last_not_of(kSpaces) + 1);
    if (!before.empty()) on_text(before, start == 0);
    ids.push_back(match->id);
    at += match->content.size();
    if (match->strips_right) at = std::min(text.find_first_not_of(kSpaces, at), text.size());
    start = at;
  }
  if (start < text.size()) on_text(text.substr(start), start == 0);
}

TokenIds Tokenizer::encode(std::string_view text, Specials specials) const {
  TokenIds ids;
  extract(raw_added_, text, specials, ids, [&](std::string_view raw, bool starts_text) {
    const std::string normalized = normalizer_({std::string(raw)}, starts_text).front();
    extract(normalized_added_, normalized, specials, ids,
            [&](std::string_view plain, bool starts_raw) {
              for (const std::string& word :
                   pre_tokenizer_({std::string(plain)}, starts_text && starts_raw))
                model_.encode(word, ids);
            });
  });
  return ids;
}

std::string Tokenizer::raw_text_of(std::span<const int64_t> ids) const {
  Words tokens;
  for (const int64_t id : ids) tokens.push_back(token(id));
  return fmt::format("{}", fmt::join(decoder_(tokens, /*first=*/true), ""));
}

std::string Tokenizer::decode(const TokenIds& ids) const {
  Words pieces;
  for (const int64_t id : ids) {
    if (!token(id).empty() && !special_[id]) pieces.push_back(tokens_[id]);
  }
  return repair_utf8(fmt::format("{}", fmt::join(decoder_(std::move(pieces), true), "")));
}

std::optional<int64_t> Tokenizer::find(const std::string& token) const {
  const auto found = std::ranges::find(tokens_, token);
  if (token.empty() || found == tokens_.end()) return std::nullopt;
  return found - tokens_.begin();
}

}  // namespace shardvox::formats
