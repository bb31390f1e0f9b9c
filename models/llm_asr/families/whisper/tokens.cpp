#include "models/llm_asr/families/whisper/tokens.h"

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
      multilingual(generation.get("is_multilingual", size != kEnglishOnlyVocabulary)),
      suppressed(ids_under(generation, "suppress_tokens", size)),
      suppressed_at_start(ids_under(generation, "begin_suppress_tokens", size)),
      latest_first_timestamp(
          first_timestamp() +
          std::clamp<int64_t>(generation.get("max_initial_timestamp_index", size), 0, size)) {
  const bool in_order = end_of_text < start_of_transcript && first_language() < translate &&
                        translate < no_timestamps && first_timestamp() < vocabulary;
  if (!in_order)
    throw InputError(
        "the model's special tokens are not in Whisper's order; use Whisper's own tokenizer.json");
}

int64_t WhisperTokens::likeliest_language(std::span<const float> scores) const {
  return std::max_element(scores.begin() + first_language(), scores.begin() + translate) -
         scores.begin();
}

int64_t WhisperTokens::timestamp(double time) const {
  return std::min<int64_t>(vocabulary - 1,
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
  scores[no_timestamps] = kImpossible;
  if (text.empty()) {
    rule_out(scores, 0, first_timestamp());
    rule_out(scores, latest_first_timestamp + 1, vocabulary);
    return;
  }

  // Text follows a segment's start. The next one's start, or the end, follows a segment's end.
  const bool after_timestamp = is_timestamp(text.back());
  const bool text_came_before = text.size() > 1 && !is_timestamp(text[text.size() - 2]);
  const bool segment_ended = after_timestamp && text_came_before;
  if (segment_ended) {
    rule_out(scores, 0, end_of_text);
  } else if (after_timestamp) {
    rule_out(scores, first_timestamp(), vocabulary);
  }

  // Time never goes back, and a segment is never empty.
  const int64_t latest = std::ranges::max(text);
  if (is_timestamp(latest))
    rule_out(scores, first_timestamp(), segment_ended ? latest : latest + 1);

  // A timestamp's probability is spread over its neighbours, so they count together.
  const float any_timestamp = log_sum_exp(scores.subspan(first_timestamp()));
  if (any_timestamp > std::ranges::max(scores.first(first_timestamp())))
    rule_out(scores, 0, first_timestamp());
}

}  // namespace shardvox::asr
