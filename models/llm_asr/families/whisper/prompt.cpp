#include "models/llm_asr/families/whisper/prompt.h"

#include <mutex>

#include "data/text/cleanup.h"
#include "engine/base/log.h"
#include "engine/base/text/unicode.h"
#include "models/llm_asr/families/whisper/languages.h"
#include "models/llm_asr/families/whisper/tokens.h"

namespace shardvox::asr {
namespace {

using formats::TokenIds;

/// "nl" for <|nl|>.
std::string without_brackets(std::string token) {
  std::erase_if(token, [](char letter) { return letter == '<' || letter == '|' || letter == '>'; });
  return token;
}

/// What Whisper is asked for, as the user's keys or else the model's own files have it.
struct WhisperRequest {
  std::optional<std::string> language;
  WhisperOptions options;
  std::optional<bool> no_speech;
};

/// A tuned model may name the language and the task that it is for.
WhisperRequest resolve_request(const Architecture& architecture, const JsonObject& generation) {
  using Task = WhisperOptions::Task;
  const auto names = [&](const char* key) {
    return generation.has(key) && generation.at(key).is_string();
  };
  WhisperRequest request{architecture.language, architecture.family_options.get<WhisperOptions>(),
                         architecture.no_speech};
  if (!request.language.has_value() && names("language"))
    request.language = without_brackets(generation.get<std::string>("language"));
  std::optional<Task>& task = request.options.task.value;
  if (!task.has_value() && names("task"))
    task = generation.at("task") == "translate" ? Task::translate : Task::transcribe;
  return request;
}

class WhisperPrompt final : public TimedPrompt, public TokenRules {
 public:
  WhisperPrompt(const formats::Tokenizer& tokenizer, WhisperTokens tokens, int64_t context,
                const WhisperRequest& request)
      : tokenizer_(tokenizer),
        tokens_(std::move(tokens)),
        context_(context),
        task_(request.options.task.value == WhisperOptions::Task::translate ? tokens_.translate
                                                                            : tokens_.transcribe),
        changes_suppression_(request.no_speech.has_value()),
        cuts_hotwords_(request.options.cut_hotwords.value_or(false)) {
    if (!tokens_.multilingual && task_ == tokens_.translate)
      throw InputError(
          "model.task = translate needs a multilingual Whisper, and this one is English-only");
    if (changes_suppression_) {
      std::erase(tokens_.suppressed_at_start, tokens_.end_of_text);
      if (request.no_speech == false) tokens_.suppressed_at_start.push_back(tokens_.end_of_text);
    }
    ruled_out_first_ = tokens_.suppressed;
    std::ranges::copy(tokens_.suppressed_at_start, std::back_inserter(ruled_out_first_));
    if (!tokens_.multilingual) language_ = tokens_.first_language();
    if (!request.language.has_value()) return;
    language_ = find_language(*request.language);
    if (!language_) refuse_language(*request.language);
  }

  Turn for_training(const data::Utterance& utterance) const override {
    return with_answer(utterance, transcript_tokens(utterance.text), /*timed=*/false);
  }

  Turn for_timed_training(const data::Utterance& utterance, const TimedText& text) const override {
    TokenIds ids;
    for (const Segment& segment : text.segments) {
      ids.push_back(tokens_.timestamp(segment.start));
      std::ranges::copy(transcript_tokens(segment.text), std::back_inserter(ids));
      ids.push_back(tokens_.timestamp(segment.end));
    }
    if (text.unfinished_from) ids.push_back(tokens_.timestamp(*text.unfinished_from));
    return with_answer(utterance, ids, /*timed=*/true);
  }

  Turn for_decoding(const data::Utterance& utterance) const override {
    require_room_for_hotwords(utterance);
    return without_answer(utterance, /*timed=*/false);
  }

  Turn for_timed_decoding(const data::Utterance& utterance) const override {
    require_room_for_hotwords(utterance);
    return without_answer(utterance, /*timed=*/true);
  }

  Transcript read(const Turn& turn, TokenIds output) const override {
    Transcript transcript{.text = text_of(output), .language = "en"};
    if (tokens_.multilingual) {
      const TokenIds& lead = detects_language(turn) ? output : turn.after;
      transcript.language = lead.empty() ? "" : code_of(lead.front());
    }
    return transcript;
  }

  /// A segment is its text between two timestamps.
  TimedText segments_of(const TokenIds& output) const override {
    TimedText timed;
    std::optional<double> start;
    TokenIds text;
    for (const int64_t id : output) {
      if (!tokens_.is_timestamp(id)) {
        if (id < tokens_.end_of_text) text.push_back(id);
      } else if (text.empty()) {
        start = tokens_.seconds(id);
      } else {
        timed.segments.push_back({start.value_or(0), tokens_.seconds(id), text_of(text)});
        start.reset();
        text.clear();
      }
    }
    if (!start && text.empty()) return timed;
    if (!timed.segments.empty()) {
      timed.unfinished_from = timed.segments.back().end;
    } else if (!text.empty()) {
      timed.segments.push_back({start.value_or(0), tokens_.last_seconds(), text_of(text)});
    }
    return timed;
  }

  const TokenRules& rules() const override { return *this; }
  bool can_forbid_empty_text() const override { return true; }
  bool stops(int64_t token) const override { return token == tokens_.end_of_text; }

  std::optional<std::span<const int64_t>> ruled_out(const Turn& turn,
                                                    const TokenIds& output) const override {
    const int64_t text_tokens = std::ssize(output) - lead_tokens(turn);
    if (turn.timed || text_tokens < 0) return std::nullopt;
    return text_tokens == 0 ? ruled_out_first_ : tokens_.suppressed;
  }

  void constrain(const Turn& turn, const TokenIds& output, std::span<float> scores) const override {
    const int64_t lead = lead_tokens(turn);
    if (std::ssize(output) >= lead)
      return tokens_.constrain_text(std::span(output).subspan(lead), turn.timed, scores);
    // The likeliest language is taken for certain, so that beams do not compete over it.
    const int64_t language = output.empty() ? tokens_.likeliest_language(scores) : output.front();
    std::ranges::fill(scores, kImpossible);
    scores[lead_of(language, turn.timed).at(output.size())] = 0;
  }

  bool has_place_for(std::string_view field) const override {
    return field == "prompt" || field == "hotwords";
  }
  bool needs_language() const override { return !language_; }
  int64_t most_tokens() const override { return kMostSpecialTokens; }
  int64_t lead_tokens(const Turn& turn) const override {
    return detects_language(turn) ? std::ssize(lead_of(tokens_.first_language(), turn.timed)) : 0;
  }

  int64_t forced_tokens(const Turn& turn) const override { return lead_tokens(turn); }

  /// For ResolvedPrompt.
  Json generation_settings() const {
    Json settings = Json::object();
    if (changes_suppression_) settings["begin_suppress_tokens"] = tokens_.suppressed_at_start;
    if (!tokens_.multilingual) return settings;
    settings.update({{"language", language_ ? Json(code_of(*language_)) : Json()},
                     {"task", code_of(task_)},
                     {"forced_decoder_ids", nullptr}});  // the older form of those two
    return settings;
  }

 private:
  static constexpr int64_t kMostSpecialTokens = 8;

  bool detects_language(const Turn& turn) const {
    return tokens_.multilingual && turn.after.empty();
  }

  std::string code_of(int64_t token) const { return without_brackets(tokenizer_.token(token)); }

  std::optional<int64_t> find_language(const std::string& language) const {
    const std::string code = whisper_language_code(language);
    if (!tokens_.multilingual && code != "en") return std::nullopt;
    for (int64_t id = tokens_.first_language(); id < tokens_.translate; ++id) {
      if (code_of(id) == code) return id;
    }
    return std::nullopt;
  }

  [[noreturn]] void refuse_language(const std::string& language) const {
    if (!tokens_.multilingual)
      throw InputError("this Whisper is English-only, and the language is {:.40}",
                       dump_json(language));
    throw InputError(
        "this Whisper has no language {:.40}. Give a code such as nl, or a name; for a language "
        "that it lacks, set data.language to the nearest that it has",
        dump_json(language));
  }

  /// The utterance's own wins over data.language, if the model has it.
  std::optional<int64_t> language_of(const data::Utterance& utterance) const {
    const std::string& own = utterance.language.name();
    if (own.empty() || lower_case(own) == "none") return language_;
    if (const std::optional<int64_t> token = find_language(own)) return token;
    if (!language_) refuse_language(own);
    std::call_once(warned_of_language_, [&] {
      log::warn("{}: this Whisper has no language {:.40}, so it is told {} for all such utterances",
                utterance.where(), dump_json(own), code_of(*language_));
    });
    return language_;
  }

  /// What comes between <|startoftranscript|> and the text.
  TokenIds lead_of(int64_t language, bool timed) const {
    TokenIds ids;
    if (tokens_.multilingual) ids = {language, task_};
    if (!timed) ids.push_back(tokens_.no_timestamps);
    return ids;
  }

  /// Whisper writes a space before its first word.
  TokenIds words(const std::string& text) const {
    if (text.empty()) return {};
    return tokenizer_.encode(" " + text, formats::Tokenizer::Specials::all_added_plain);
  }

  /// In scripts such as Chinese and Thai that space would be a token by itself, with which decoding
  /// lets no transcript begin.
  TokenIds transcript_tokens(const std::string& text) const {
    TokenIds ids = words(text);
    if (!ids.empty() && tokenizer_.decode({ids.front()}) == " ") ids.erase(ids.begin());
    return ids;
  }

  /// The most tokens of earlier text that Whisper saw in pretraining.
  int64_t most_earlier_tokens() const { return context_ / 2 - 1; }

  /// The end of a longer list would go unheard. Training may cut one, since its labels stay right.
  void require_room_for_hotwords(const data::Utterance& utterance) const {
    if (cuts_hotwords_) return;
    const int64_t tokens = std::ssize(words(utterance.hotwords));
    if (tokens > most_earlier_tokens())
      throw InputError(
          "the list of hotwords for {} has {} tokens, and Whisper takes at most {}. Shorten it, or "
          "set model.cut_hotwords=true to give it only the start",
          utterance.key, tokens, most_earlier_tokens());
  }

  /// Up to <|startoftranscript|>, in at most `room` tokens. Of a long earlier text it keeps the
  /// end.
  TokenIds opening(const data::Utterance& utterance, int64_t room) const {
    constexpr int64_t kMarkers = 2;  // <|startofprev|> and <|startoftranscript|>
    const int64_t most = std::clamp<int64_t>(room - kMarkers, 0, most_earlier_tokens());
    TokenIds ids = words(utterance.hotwords);
    ids.resize(std::min(std::ssize(ids), most));
    const TokenIds earlier = words(utterance.prompt);
    const int64_t kept = std::min(std::ssize(earlier), most - std::ssize(ids));
    ids.insert(ids.end(), earlier.end() - kept, earlier.end());
    if (!ids.empty()) ids.insert(ids.begin(), tokens_.start_of_previous);
    ids.push_back(tokens_.start_of_transcript);
    return ids;
  }

  Turn with_answer(const data::Utterance& utterance, const TokenIds& text, bool timed) const {
    const std::optional<int64_t> language = language_of(utterance);
    if (!language)
      throw InputError(
          "Whisper must be told the language that it trains on; set data.language, or give each "
          "utterance a language");
    TokenIds answer = lead_of(*language, timed);
    answer.insert(answer.end(), text.begin(), text.end());
    if (text.empty() && timed) answer.push_back(tokens_.first_timestamp());  // decoding demands one
    answer.push_back(tokens_.end_of_text);
    // Runtimes read <|nospeech|> off the first position, but then go on with a language. So an
    // example of no speech teaches both that token and an empty transcript.
    return {.before = opening(utterance, context_ - std::ssize(answer)),
            .answer = answer,
            .timed = timed,
            .first_label = text.empty() ? std::optional(tokens_.no_speech()) : std::nullopt};
  }

  Turn without_answer(const data::Utterance& utterance, bool timed) const {
    const std::optional<int64_t> language = language_of(utterance);
    return {.before = opening(utterance, context_),
            .after = language ? lead_of(*language, timed) : TokenIds(),
            .timed = timed};
  }

  std::string text_of(TokenIds ids) const {
    std::erase_if(ids, [this](int64_t id) { return id >= tokens_.end_of_text; });
    return data::tidy_spaces(tokenizer_.decode(ids));
  }

  const formats::Tokenizer& tokenizer_;
  WhisperTokens tokens_;
  int64_t context_;
  int64_t task_;
  bool changes_suppression_;
  bool cuts_hotwords_;
  TokenIds ruled_out_first_;         ///< as the first token of the text
  std::optional<int64_t> language_;  ///< data.language's token, or that of the model's only one
  mutable std::once_flag warned_of_language_;
};

}  // namespace

void WhisperOptions::describe(Settings& settings) {
  task.describe_as(
      "model.task", settings,
      "What Whisper is asked for: the words spoken, which is the default, or their English.");
  settings.add("model.cut_hotwords", cut_hotwords,
               "Decode with the start of a list of hotwords that is too long for Whisper's "
               "prompt. By default such a list is refused.");
  settings.declare(Effect::resolved, {"model.task"});
  settings.declare(Effect::validation, {"model.cut_hotwords"});
}

PromptMaker whisper_prompt(const JsonObject& generation, int64_t vocabulary, int64_t context) {
  return [=](const formats::Tokenizer& tokenizer, const Architecture& architecture) {
    if (!architecture.prompt.empty() || !architecture.stop_token.empty())
      throw InputError(
          "Whisper's prompt is fixed, so leave out model.prompt and model.stop_token. An "
          "utterance's own prompt and hotwords are given to it as earlier text");
    const WhisperRequest request = resolve_request(architecture, generation);
    auto prompt = std::make_unique<WhisperPrompt>(
        tokenizer, WhisperTokens(tokenizer, generation, vocabulary), context, request);
    ResolvedPrompt resolved{.settings = shardvox::write_setting(request.options),
                            .generation_settings = prompt->generation_settings()};
    if (request.language.has_value()) resolved.settings["data.language"] = *request.language;
    resolved.prompt = std::move(prompt);
    return resolved;
  };
}

}  // namespace shardvox::asr
