#include "models/llm_asr/prompts/template_prompt.h"

#include <algorithm>
#include <array>

#include "data/text/cleanup.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::asr {
namespace {

using Specials = formats::Tokenizer::Specials;
using Fields = std::map<std::string, std::string>;

constexpr std::string_view kAudio = "{audio}";
constexpr std::string_view kBos = "{bos}";
constexpr std::string_view kValue = "%s";
constexpr int kDeepestField = 4;

struct Preset {
  std::string_view name;
  const char* text;
  const char* stop_token;
};

constexpr std::array kPresets{
    Preset{"chatml",
           "<|im_start|>system\n{system:You are a helpful assistant.}<|im_end|>\n<|im_start|>user\n"
           "{hotwords?Hotwords: %s\n}{prompt:Transcribe speech to "
           "text.}{audio}<|im_end|>\n<|im_start|>assistant\n",
           "<|im_end|>"},
    Preset{"llama3",
           "<|begin_of_text|>{system?<|start_header_id|>system<|end_header_id|>\n\n%s<|eot_id|>}<|"
           "start_header_id|>user<|end_header_id|>\n\n"
           "{hotwords?Hotwords: %s\n}{prompt:Transcribe speech to "
           "text.}{audio}<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
           "<|eot_id|>"},
    Preset{"slam", "{audio}{bos}USER: {prompt:Transcribe speech to text. }\n ASSISTANT:", ""},
    Preset{"funasr",
           "{bos}USER: \nINSTRUCTION: {prompt:Transcribe speech to text.}\nINPUT: {audio}", ""}};

/// A template's text. Its pieces are encoded together, as a chat template's output is, except for
/// a user's value that spells a special token, which must stay text.
class Builder {
 public:
  Builder(const formats::Tokenizer& tokenizer, const Fields& fields)
      : tokenizer_(tokenizer), fields_(fields) {}

  formats::TokenIds build(std::string_view text) {
    ids_.clear();
    add(text, /*value=*/nullptr, /*depth=*/0);
    flush();
    return ids_;
  }

 private:
  /// `value` is what %s stands for.
  void add(std::string_view text, const std::string* value, int depth) {
    while (!text.empty()) {
      if (value != nullptr && text.starts_with(kValue)) {
        add_value(*value);
        text.remove_prefix(kValue.size());
      } else if (text.starts_with(kBos)) {
        pending_ += tokenizer_.leading_token();
        text.remove_prefix(kBos.size());
      } else if (!text.starts_with('{') || !add_field(text, depth)) {
        pending_ += text.front();
        text.remove_prefix(1);
      }
    }
  }

  /// Takes "{name}", "{name:default}" or "{name?text}" off the front, if `text` starts with one.
  bool add_field(std::string_view& text, int depth) {
    const std::size_t sign = text.find_first_of("}:?");
    const auto field = fields_.find(std::string(text.substr(1, sign - 1)));
    if (sign == std::string_view::npos || field == fields_.end()) return false;
    std::size_t end = sign;
    for (int open = 1; end < text.size(); ++end) {
      if (text[end] == '{') open += 1;
      if (text[end] == '}') open -= 1;
      if (open == 0) break;
    }
    if (end == text.size() || depth > kDeepestField)
      throw InputError("model.prompt: {{{} has no closing brace, or {{audio}} inside it",
                       field->first);
    const std::string_view inner = end > sign ? text.substr(sign + 1, end - sign - 1) : "";
    const std::string& value = field->second;
    if (text[sign] == '?') {
      if (!value.empty()) add(inner, &value, depth + 1);
    } else if (value.empty()) {
      add(inner, nullptr, depth + 1);
    } else {
      add_value(value);
    }
    text.remove_prefix(end + 1);
    return true;
  }

  void add_value(const std::string& value) {
    const formats::TokenIds plain = tokenizer_.encode(value, Specials::plain_text);
    if (plain == tokenizer_.encode(value, Specials::recognised)) {
      pending_ += value;
      return;
    }
    flush();
    ids_.insert(ids_.end(), plain.begin(), plain.end());
  }

  void flush() {
    const formats::TokenIds encoded = tokenizer_.encode(pending_, Specials::recognised);
    ids_.insert(ids_.end(), encoded.begin(), encoded.end());
    pending_.clear();
  }

  const formats::Tokenizer& tokenizer_;
  const Fields& fields_;
  std::string pending_;
  formats::TokenIds ids_;
};

void append(formats::TokenIds& to, const formats::TokenIds& more) {
  to.insert(to.end(), more.begin(), more.end());
}

/// Makes the text and the stop token those of the preset `name`, if there is one.
bool use_preset(PromptStyle& style, const std::string& name) {
  const auto* preset = std::ranges::find(kPresets, name, &Preset::name);
  if (preset == kPresets.end()) return false;
  style.text = preset->text;
  if (*preset->stop_token != '\0') style.stop_token = preset->stop_token;
  return true;
}

bool has_field(const std::string& text, std::string_view field) {
  return std::ranges::any_of(std::string_view("}:?"), [&](char sign) {
    return text.find(fmt::format("{{{}{}", field, sign)) != std::string::npos;
  });
}

LanguageResolver::Rules language_rules(const PromptStyle& style, const Architecture& architecture) {
  const bool has_mark = !style.language_mark.empty();
  if (!has_mark && !has_field(style.text, "language")) return {};
  const auto spell = [word_for = style.word_for,
                      added = architecture.new_languages.value_or(std::vector<std::string>())](
                         const std::string& written) -> std::optional<std::string> {
    if (std::ranges::count(added, written) > 0) return written;
    const data::KnownLanguage* known = data::find_language(written);
    if (known == nullptr) return std::nullopt;
    const std::string word = word_for ? word_for(*known) : written;
    return word.empty() ? std::nullopt : std::optional(word);
  };
  return {.spell = spell,
          .may_go_untold = !has_mark,
          .trusts_prefixes = has_mark,
          .advice =
              "Give a code such as nl, or a name. For a language that it lacks, set data.language "
              "to the nearest that it has, or list it in model.new_languages"};
}

class TemplatePrompt final : public Prompt {
 public:
  TemplatePrompt(const formats::Tokenizer& tokenizer, PromptStyle style,
                 const Architecture& architecture);

  Turn for_training(const data::Utterance& utterance) const override;
  Turn for_decoding(const data::Utterance& utterance) const override;
  Transcript read(const Turn& turn, formats::TokenIds output) const override;

  bool stops(int64_t token) const override { return token == stop_ || token == other_stop_; }
  const TokenRules& rules() const override { return no_rules_; }
  bool has_place_for(std::string_view field) const override;
  const LanguageResolver& languages() const override { return languages_; }
  bool detects_language() const override { return mark_.has_value(); }
  bool needs_language() const override { return false; }
  int64_t most_tokens() const override { return std::ssize(style_.text) + kMostForLanguage; }
  int64_t lead_tokens(const Turn& turn) const override {
    return mark_ && !ends_in_language(turn) ? kUsualForLanguage : 0;
  }

  /// For ResolvedPrompt.
  Json generation_settings() const {
    Json stops{stop_};
    if (other_stop_ && other_stop_ != stop_) stops.push_back(*other_stop_);
    // Without a limit of its own, transformers stops after 20 tokens.
    constexpr int64_t kMostNewTokens = 1024;
    return {{"eos_token_id", stops}, {"pad_token_id", stop_}, {"max_new_tokens", kMostNewTokens}};
  }

 private:
  // Tokens that name the language.
  static constexpr int64_t kMostForLanguage = 32;
  static constexpr int64_t kUsualForLanguage = 8;

  Turn fill_template(const data::Utterance& utterance) const;
  Turn around_audio(const data::Utterance& utterance) const;
  bool ends_in_language(const Turn& turn) const {
    return !turn.after.empty() && turn.after.back() == mark_;
  }
  formats::TokenIds language_lead(const std::string& language) const;

  const formats::Tokenizer& tokenizer_;
  PromptStyle style_;
  LanguageResolver languages_;
  int64_t stop_ = 0;
  std::optional<int64_t> other_stop_;
  std::optional<int64_t> mark_;
  Turn plain_;  ///< the filled template for an utterance with no fields of its own
  TokenRules no_rules_;
};

TemplatePrompt::TemplatePrompt(const formats::Tokenizer& tokenizer, PromptStyle style,
                               const Architecture& architecture)
    : tokenizer_(tokenizer),
      style_(std::move(style)),
      languages_(language_rules(style_, architecture), architecture.language.value_or("")),
      other_stop_(tokenizer.find(style_.other_stop_token)),
      mark_(tokenizer.find(style_.language_mark)) {
  const std::size_t at = style_.text.find(kAudio);
  if (at == std::string::npos || style_.text.rfind(kAudio) != at)
    throw InputError(
        "model.prompt must hold {{audio}} exactly once, where the speech goes, or be one of "
        "chatml, llama3, slam and funasr");
  const std::optional<int64_t> stop = tokenizer.find(style_.stop_token);
  if (!stop)
    throw InputError(
        "model.stop_token: the decoder's tokenizer has no token \"{}\"; name one of its special "
        "tokens, and check that model.prompt suits it",
        style_.stop_token);
  stop_ = *stop;
  if (!style_.language_mark.empty() && !mark_)
    throw InputError("the model's tokenizer has no token {}; use the one that came with it",
                     style_.language_mark);
  plain_ = fill_template({});
}

bool TemplatePrompt::has_place_for(std::string_view field) const {
  const bool prompt_serves = field == "instruction" && !style_.takes_only_context;
  return has_field(style_.text, field) || (prompt_serves && has_field(style_.text, "prompt"));
}

Turn TemplatePrompt::around_audio(const data::Utterance& utterance) const {
  const bool plain = utterance.prompt.empty() && utterance.system.empty() &&
                     utterance.hotwords.empty() &&
                     languages_.of(utterance.language) == languages_.fallback();
  return plain ? plain_ : fill_template(utterance);
}

Turn TemplatePrompt::fill_template(const data::Utterance& utterance) const {
  const bool keeps_them_apart = style_.takes_only_context || has_field(style_.text, "instruction");
  const std::string prompt = keeps_them_apart ? utterance.context() : utterance.prompt;
  const Fields fields{{"prompt", prompt},
                      {"instruction", utterance.prompt_is_instruction ? utterance.prompt : ""},
                      {"context", prompt + utterance.hotwords},
                      {"system", utterance.system},
                      {"hotwords", utterance.hotwords},
                      {"language", languages_.of(utterance.language)}};
  const std::string_view text = style_.text;
  const std::size_t at = text.find(kAudio);
  Builder builder(tokenizer_, fields);
  return {builder.build(text.substr(0, at)), builder.build(text.substr(at + kAudio.size()))};
}

formats::TokenIds TemplatePrompt::language_lead(const std::string& language) const {
  formats::TokenIds ids =
      tokenizer_.encode("language " + (language.empty() ? "None" : language), Specials::plain_text);
  ids.push_back(*mark_);
  return ids;
}

Turn TemplatePrompt::for_training(const data::Utterance& utterance) const {
  Turn turn = around_audio(utterance);
  const bool has_speech = !utterance.text.empty();
  // No speech has no language, unless decoding will be told one.
  if (mark_)
    turn.answer =
        language_lead(has_speech ? languages_.of(utterance.language) : languages_.fallback());
  append(turn.answer, tokenizer_.encode(has_speech ? utterance.text : style_.no_speech_text,
                                        Specials::plain_text));
  turn.answer.push_back(stop_);
  return turn;
}

Turn TemplatePrompt::for_decoding(const data::Utterance& utterance) const {
  Turn turn = around_audio(utterance);
  const std::string language = languages_.of(utterance.language);
  if (mark_ && !language.empty()) append(turn.after, language_lead(language));
  return turn;
}

Transcript TemplatePrompt::read(const Turn& turn, formats::TokenIds output) const {
  const auto language_in = [this](const formats::TokenIds& ids) {
    constexpr std::string_view kLead = "language ";
    const std::string text = tokenizer_.decode(ids);
    const std::size_t lead = text.rfind(kLead);
    return lead == std::string::npos ? "" : data::tidy_spaces(text.substr(lead + kLead.size()));
  };
  std::string language;
  if (ends_in_language(turn)) language = language_in({turn.after.begin(), turn.after.end() - 1});
  if (const auto mark = std::ranges::find(output, mark_.value_or(-1)); mark != output.end()) {
    if (language.empty()) language = language_in({output.begin(), mark});
    output.erase(output.begin(), mark + 1);
  }
  const std::string text = replace_all(tokenizer_.decode(output), style_.no_speech_text, " ");
  return {data::tidy_spaces(text), language};
}

}  // namespace

PromptMaker template_prompt(PromptStyle style, std::optional<int64_t> eos) {
  return [family_style = std::move(style), eos](const formats::Tokenizer& tokenizer,
                                                const Architecture& architecture) {
    PromptStyle chosen = family_style;
    if (!architecture.prompt.empty() && !use_preset(chosen, architecture.prompt))
      chosen.text = architecture.prompt;
    if (chosen.text != family_style.text) chosen.takes_only_context = false;
    if (!architecture.stop_token.empty()) chosen.stop_token = architecture.stop_token;
    if (chosen.stop_token.empty()) chosen.stop_token = tokenizer.token(eos.value_or(-1));
    if (chosen.stop_token.empty())
      throw InputError(
          "the decoder's config.json has no usable eos_token_id; set model.stop_token");
    auto prompt = std::make_unique<TemplatePrompt>(tokenizer, chosen, architecture);
    ResolvedPrompt resolved{
        .settings = {{"model.prompt", chosen.text}, {"model.stop_token", chosen.stop_token}},
        .generation_settings = prompt->generation_settings()};
    resolved.prompt = std::move(prompt);
    return resolved;
  };
}

}  // namespace shardvox::asr
