#include "models/llm_asr/families/whisper/prompt.h"

#include "data/text/cleanup.h"
#include "data/text/languages.h"
#include "engine/base/text/unicode.h"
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
  std::optional<std::string> own_language;
  std::optional<Task> own_task;
  if (names("language")) own_language = without_brackets(generation.get<std::string>("language"));
  if (names("task"))
    own_task = generation.at("task") == "translate" ? Task::translate : Task::transcribe;
  WhisperRequest request{architecture.language, architecture.family_options.get<WhisperOptions>(),
                         architecture.no_speech};
  if (!request.language.has_value()) request.language = own_language;
  if (!request.options.task.value.has_value()) request.options.task.value = own_task;
  return request;
}

/// Whisper's word for a language is the code in its token.
LanguageResolver::Rules language_rules(const WhisperTokens& tokens) {
  std::map<std::string, const data::KnownLanguage*> codes;
  for (const auto& [token, id] : tokens.languages) {
    const std::string code = without_brackets(token);
    const bool is_variety = code.find_first_of("-_") != std::string::npos;
    if (tokens.multilingual || code == "en")
      codes[code] = is_variety ? nullptr : data::find_language(code);
  }
  const auto spell = [codes](const std::string& written) -> std::optional<std::string> {
    for (const std::string& code : {without_brackets(written), lower_case(written)}) {
      if (codes.contains(code)) return code;
    }
    const data::KnownLanguage* known = data::find_language(written);
    for (const auto& [code, language] : codes) {
      if (known != nullptr && language == known) return code;
    }
    return std::nullopt;
  };
  if (!tokens.multilingual)
    return {.spell = spell,
            .model = "this Whisper is English-only, and",
            .advice = "Use a multilingual one"};
  return {.spell = spell,
          .model = "this Whisper",
          .advice =
              "Give a code such as nl, or a name; for a language that it lacks, set data.language "
              "to the nearest that it has"};
}

std::string fallback_language(const WhisperRequest& request, const WhisperTokens& tokens) {
  const std::string language = request.language.value_or("");
  return language.empty() && !tokens.multilingual ? "en" : language;
}

class WhisperPrompt final : public TimedPrompt, public TokenRules {
 public:
  WhisperPrompt(const formats::Tokenizer& tokenizer, WhisperTokens tokens, int64_t context,
                const WhisperRequest& request)
      : tokenizer_(tokenizer),
        tokens_(std::move(tokens)),
        languages_(language_rules(tokens_), fallback_language(request, tokens_)),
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
    const auto symbols = request.options.symbols.value_or(std::vector<std::string>());
    std::erase_if(tokens_.suppressed, [&](int64_t id) {
      return is_word(id) && std::ranges::count(symbols, symbol_of(id)) > 0;
    });
    ruled_out_first_ = tokens_.suppressed;
    std::ranges::copy(tokens_.suppressed_at_start, std::back_inserter(ruled_out_first_));
  }

  Turn for_training(const data::Utterance& utterance) const override {
    return with_answer(utterance, transcript_tokens(utterance.text), /*timed=*/false);
  }

  Turn for_timed_training(const data::Utterance& utterance, const TimedText& text,
                          std::span<const Segment> earlier) const override {
    TokenIds ids = timed_tokens(text.segments);
    if (text.unfinished_from) ids.push_back(tokens_.timestamp(*text.unfinished_from));
    return with_answer(utterance, ids, /*timed=*/true, timed_tokens(earlier));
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
      const TokenIds& lead = is_left_to_detect(turn) ? output : turn.after;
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
        if (is_word(id)) text.push_back(id);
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

  std::set<std::string> suppressed_symbols_in(const std::string& transcript) const override {
    std::set<std::string> symbols;
    for (const int64_t id : transcript_tokens(transcript)) {
      if (std::ranges::count(tokens_.suppressed, id) > 0) symbols.insert(symbol_of(id));
    }
    return symbols;
  }

  bool has_place_for(std::string_view field) const override {
    return field == "prompt" || field == "hotwords";
  }
  const LanguageResolver& languages() const override { return languages_; }
  bool detects_language() const override { return tokens_.multilingual; }
  bool needs_language() const override { return languages_.fallback().empty(); }
  int64_t most_tokens() const override { return kMostSpecialTokens; }
  int64_t lead_tokens(const Turn& turn) const override {
    return is_left_to_detect(turn) ? std::ssize(lead_of(tokens_.first_language(), turn.timed)) : 0;
  }

  int64_t forced_tokens(const Turn& turn) const override { return lead_tokens(turn); }

  /// For ResolvedPrompt.
  Json generation_settings() const {
    // An old model has no generation config, and transformers needs all of these.
    Json settings{{"decoder_start_token_id", tokens_.start_of_transcript},
                  {"eos_token_id", tokens_.end_of_text},
                  {"pad_token_id", tokens_.end_of_text},
                  {"no_timestamps_token_id", tokens_.no_timestamps},
                  {"prev_sot_token_id", tokens_.start_of_previous},
                  {"is_multilingual", tokens_.multilingual},
                  {"max_length", context_},
                  {"suppress_tokens", tokens_.suppressed},
                  {"begin_suppress_tokens", tokens_.suppressed_at_start}};
    if (!tokens_.multilingual) return settings;
    const std::string& code = languages_.fallback();
    // transformers knows the codes of Whisper's own languages, and takes any other as its token.
    const bool is_added = !code.empty() && (tokenizer_.token(id_of(code)) != token_of(code) ||
                                            id_of(code) > tokens_.translate);
    settings.update(
        {{"language", code.empty() ? Json() : Json(is_added ? token_of(code) : code)},
         {"task", task_ == tokens_.translate ? "translate" : "transcribe"},
         {"forced_decoder_ids", nullptr},  // the older form of those two
         {"lang_to_id", tokens_.languages},
         {"task_to_id", {{"transcribe", tokens_.transcribe}, {"translate", tokens_.translate}}}});
    return settings;
  }

 private:
  static constexpr int64_t kMostSpecialTokens = 8;

  bool is_left_to_detect(const Turn& turn) const {
    return tokens_.multilingual && turn.after.empty();
  }

  static std::string token_of(const std::string& code) { return "<|" + code + "|>"; }
  int64_t id_of(const std::string& code) const { return tokens_.languages.at(token_of(code)); }
  std::string code_of(int64_t token) const { return without_brackets(tokenizer_.token(token)); }

  /// A symbol has one token for the start of a word, and another for inside one.
  std::string symbol_of(int64_t token) const {
    return replace_all(tokenizer_.decode({token}), " ", "");
  }

  /// An added language's token is no word, even if its owner did not mark it as special.
  bool is_word(int64_t id) const {
    return id < tokens_.end_of_text ||
           (tokens_.is_text(id) && !tokenizer_.token(id).starts_with("<|"));
  }

  std::optional<int64_t> language_of(const data::Utterance& utterance) const {
    const std::string code = languages_.of(utterance.language);
    return code.empty() ? std::nullopt : std::optional(id_of(code));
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
    return tokenizer_.encode(" " + text, formats::Tokenizer::Specials::words_only);
  }

  /// In scripts such as Chinese and Thai that space would be a token by itself, with which decoding
  /// lets no transcript begin.
  TokenIds transcript_tokens(const std::string& text) const {
    TokenIds ids = words(text);
    if (!ids.empty() && tokenizer_.decode({ids.front()}) == " ") ids.erase(ids.begin());
    return ids;
  }

  TokenIds timed_tokens(std::span<const Segment> segments) const {
    TokenIds ids;
    for (const Segment& segment : segments) {
      ids.push_back(tokens_.timestamp(segment.start));
      std::ranges::copy(transcript_tokens(segment.text), std::back_inserter(ids));
      ids.push_back(tokens_.timestamp(segment.end));
    }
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
  TokenIds opening(const data::Utterance& utterance, int64_t room,
                   const TokenIds& after_context = {}) const {
    constexpr int64_t kMarkers = 2;  // <|startofprev|> and <|startoftranscript|>
    const int64_t most = std::clamp<int64_t>(room - kMarkers, 0, most_earlier_tokens());
    TokenIds ids = words(utterance.hotwords);
    ids.resize(std::min(std::ssize(ids), most));
    TokenIds earlier = words(utterance.context());
    earlier.insert(earlier.end(), after_context.begin(), after_context.end());
    const int64_t kept = std::min(std::ssize(earlier), most - std::ssize(ids));
    ids.insert(ids.end(), earlier.end() - kept, earlier.end());
    if (!ids.empty()) ids.insert(ids.begin(), tokens_.start_of_previous);
    ids.push_back(tokens_.start_of_transcript);
    return ids;
  }

  Turn with_answer(const data::Utterance& utterance, const TokenIds& text, bool timed,
                   const TokenIds& earlier = {}) const {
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
    return {.before = opening(utterance, context_ - std::ssize(answer), earlier),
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
    std::erase_if(ids, [this](int64_t id) { return !is_word(id); });
    return data::tidy_spaces(tokenizer_.decode(ids));
  }

  const formats::Tokenizer& tokenizer_;
  WhisperTokens tokens_;
  LanguageResolver languages_;
  int64_t context_;
  int64_t task_;
  bool changes_suppression_;
  bool cuts_hotwords_;
  TokenIds ruled_out_first_;  ///< as the first token of the text
};

}  // namespace

void WhisperOptions::describe(Settings& settings) {
  task.describe_as(
      "model.task", settings,
      "What Whisper is asked for: the words spoken, which is the default, or their English.");
  settings.add("model.cut_hotwords", cut_hotwords,
               "Decode with the start of a list of hotwords that is too long for Whisper's "
               "prompt. By default such a list is refused.");
  settings.add("model.symbols", symbols,
               "Symbols that Whisper may write though its `generation_config.json` suppresses "
               "them, such as the `:` of a long vowel.");
  settings.declare(Effect::resolved, {"model.task"});
  settings.declare(Effect::validation, {"model.cut_hotwords", "model.symbols"});
}

PromptMaker whisper_prompt(const JsonObject& generation, int64_t vocabulary, int64_t context) {
  return [=](const formats::Tokenizer& tokenizer, const Architecture& architecture) {
    if (!architecture.prompt.empty() || !architecture.stop_token.empty())
      throw InputError(
          "Whisper's prompt is fixed, so leave out model.prompt and model.stop_token. An "
          "utterance's own prompt and hotwords are given to it as earlier text");
    const WhisperTokens tokens(tokenizer, generation, vocabulary);
    const WhisperRequest request = resolve_request(architecture, generation);
    auto prompt = std::make_unique<WhisperPrompt>(tokenizer, tokens, context, request);
    ResolvedPrompt resolved{.settings = shardvox::write_setting(request.options),
                            .generation_settings = prompt->generation_settings()};
    if (request.language.has_value()) resolved.settings["data.language"] = *request.language;
    resolved.prompt = std::move(prompt);
    return resolved;
  };
}

}  // namespace shardvox::asr
