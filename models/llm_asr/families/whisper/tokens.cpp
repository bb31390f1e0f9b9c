#include "models/llm_asr/families/whisper/tokens.h"

#include "engine/base/text/unicode.h"

#include <cmath>

namespace shardvox::asr {
namespace {

constexpr double kTimestampsPerSecond = 50;
constexpr int64_t kEnglishOnlyVocabulary = 51864;

int64_t id_of(const formats::Tokenizer& tokenizer, const std::string& token) {
  if (const std::optional<int64_t> id = tokenizer.find(token)) return *id;
  throw InputError("the model's tokenizer has no token {}; use Whisper's own tokenizer.json",
                   token);
}

std::vector<int64_t> ids_under(const JsonObject& generation, const char* key, int64_t vocabulary) {
  std::vector<int64_t> ids = generation.get(key, std::vector<int64_t>());
  std::erase_if(ids, [&](int64_t id) { return id < 0 || id >= vocabulary; });
  return ids;
}

/// Older tokenizers do not list the timestamps.
int64_t find_end_of_timestamps(const formats::Tokenizer& tokenizer, int64_t first, int64_t size) {
  constexpr int64_t kTimestamps = 1501;
  static const Regex timestamp(R"(^(<\|?[\d.]+\|?>)?$)");
  int64_t end = first;
  while (end < std::min(size, first + kTimestamps) &&
         (tokenizer.token(end).empty() || timestamp.occurs_in(tokenizer.token(end))))
    end += 1;
  return end;
}

std::map<std::string, int64_t> find_languages(const formats::Tokenizer& tokenizer,
                                              const JsonObject& generation,
                                              const WhisperTokens& tokens) {
  static const Regex language(R"(^<\|[a-z]{2,3}([-_]\w+)?\|>$)");
  auto languages = generation.get("lang_to_id", std::map<std::string, int64_t>());
  std::erase_if(languages, [&](const auto& entry) {
    return !entry.first.starts_with("<|") || !entry.first.ends_with("|>") || entry.second < 0 ||
           entry.second >= tokens.vocabulary;
  });
  for (int64_t id = tokens.first_language(); id < tokens.translate; ++id)
    languages.emplace(tokenizer.token(id), id);
  for (int64_t id = tokens.end_of_timestamps; id < tokens.vocabulary; ++id) {
    if (language.occurs_in(tokenizer.token(id))) languages.emplace(tokenizer.token(id), id);
  }
  // Whatever its name, an added control token that is forced first stands for a language.
  for (const Json& forced : generation.get("forced_decoder_ids", Json::array())) {
    const bool is_first = forced.is_array() && forced.size() == 2 && forced.front() == 1;
    if (!is_first || !forced.back().is_number_integer()) continue;
    const auto id = forced.back().get<int64_t>();
    if (id < tokens.end_of_timestamps || id >= tokens.vocabulary) continue;
    const std::string token = tokenizer.token(id);
    if (token.starts_with("<|") && token.ends_with("|>")) languages.emplace(token, id);
  }
  return languages;
}

void rule_out(std::span<float> scores, int64_t first, int64_t end) {
  end = std::min(end, std::ssize(scores));
  if (first < end) std::ranges::fill(scores.subspan(first, end - first), kImpossible);
}

float log_sum_exp(std::span<const float> scores) {
  const float largest = std::ranges::max(scores);
  float sum = 0;
  for (const float score : scores) sum += std::exp(score - largest);
  return largest + std::log(sum);
}

}  // namespace

WhisperTokens::WhisperTokens(const formats::Tokenizer& tokenizer, const JsonObject& generation,
                             int64_t size)
    : vocabulary(size),
      end_of_text(id_of(tokenizer, "<|endoftext|>")),
      start_of_transcript(id_of(tokenizer, "<|startoftranscript|>")),
      translate(id_of(tokenizer, "<|translate|>")),
      transcribe(id_of(tokenizer, "<|transcribe|>")),
      start_of_previous(id_of(tokenizer, "<|startofprev|>")),
      no_timestamps(id_of(tokenizer, "<|notimestamps|>")),
      end_of_timestamps(find_end_of_timestamps(tokenizer, first_timestamp(), size)),
      multilingual(generation.get("is_multilingual", end_of_timestamps != kEnglishOnlyVocabulary)),
      suppressed(ids_under(generation, "suppress_tokens", size)),
      suppressed_at_start(ids_under(generation, "begin_suppress_tokens", size)),
      latest_first_timestamp(
          first_timestamp() +
          std::clamp<int64_t>(generation.get("max_initial_timestamp_index", size), 0, size)) {
  const bool in_order = end_of_text < start_of_transcript && first_language() < translate &&
                        translate < no_timestamps && first_timestamp() < end_of_timestamps;
  if (!in_order)
    throw InputError(
        "the model's special tokens are not in Whisper's order, or added tokens have taken the ids "
        "of its timestamps; use Whisper's own tokenizer.json");
  languages = find_languages(tokenizer, generation, *this);
}

int64_t WhisperTokens::likeliest_language(std::span<const float> scores) const {
  const auto score_of = [&](const auto& language) { return scores[language.second]; };
  return std::ranges::max_element(languages, {}, score_of)->second;
}

int64_t WhisperTokens::timestamp(double time) const {
  return std::min<int64_t>(end_of_timestamps - 1,
                           first_timestamp() + std::llround(time * kTimestampsPerSecond));
}

double WhisperTokens::seconds(int64_t id) const {
  return static_cast<double>(id - first_timestamp()) / kTimestampsPerSecond;
}

void WhisperTokens::constrain_text(std::span<const int64_t> text, bool timed,
                                   std::span<float> scores) const {
  for (const int64_t id : suppressed) scores[id] = kImpossible;
  if (text.empty()) {
    for (const int64_t id : suppressed_at_start) scores[id] = kImpossible;
  }
  if (timed) constrain_timestamps(text, scores);
}

void WhisperTokens::constrain_timestamps(std::span<const int64_t> text,
                                         std::span<float> scores) const {
  const auto rule_out_words = [&](int64_t end) {
    rule_out(scores, 0, end);
    rule_out(scores, end_of_timestamps, vocabulary);
  };
  scores[no_timestamps] = kImpossible;
  if (text.empty()) {
    rule_out_words(first_timestamp());
    rule_out(scores, latest_first_timestamp + 1, vocabulary);
    return;
  }

  // Text follows a segment's start. The next one's start, or the end, follows a segment's end.
  const bool after_timestamp = is_timestamp(text.back());
  const bool text_came_before = text.size() > 1 && !is_timestamp(text[text.size() - 2]);
  const bool segment_ended = after_timestamp && text_came_before;
  if (segment_ended) {
    rule_out_words(end_of_text);
  } else if (after_timestamp) {
    rule_out(scores, first_timestamp(), end_of_timestamps);
  }

  // Time never goes back, and a segment is never empty.
  const auto backwards = text | std::views::reverse;
  const auto latest =
      std::ranges::find_if(backwards, [this](int64_t id) { return is_timestamp(id); });
  if (latest != backwards.end())
    rule_out(scores, first_timestamp(), segment_ended ? *latest : *latest + 1);

  // A timestamp's probability is spread over its neighbours, so they count together.
  const float any_timestamp =
      log_sum_exp(scores.first(end_of_timestamps).subspan(first_timestamp()));
  float likeliest_word = std::ranges::max(scores.first(first_timestamp()));
  for (const float added : scores.subspan(end_of_timestamps))
    likeliest_word = std::max(likeliest_word, added);
  if (any_timestamp > likeliest_word) rule_out_words(first_timestamp());
}

}  // namespace shardvox::asr
