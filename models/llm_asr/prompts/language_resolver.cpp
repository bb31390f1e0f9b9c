#include "models/llm_asr/prompts/language_resolver.h"

#include "data/text/languages.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::asr {
namespace {

/// The ways in which corpora and models say that they do not know.
bool is_unstated(const std::string& written) {
  constexpr auto kWords = std::to_array<std::string_view>({"", "none", "auto", "und", "unknown"});
  return std::ranges::count(kWords, lower_case(trim(written))) > 0;
}

bool has_letters(const std::string& written) {
  static const Regex letter(R"(\p{L})");
  return letter.occurs_in(written);
}

}  // namespace

LanguageResolver::LanguageResolver(Rules rules, const std::string& fallback)
    : rules_(std::move(rules)) {
  if (is_unstated(fallback)) return;
  if (!is_told())
    throw InputError(
        "data.language would have no effect; put {{language}} in model.prompt, or leave it out");
  const std::optional<std::string> spelt = rules_.spell(fallback);
  if (!spelt) refuse(fallback);
  fallback_ = *spelt;
}

std::optional<std::string> LanguageResolver::own(const data::Language& language) const {
  if (!is_told()) return std::nullopt;
  const std::string& prefix = language.from_prefix;
  if (rules_.trusts_prefixes && !is_unstated(prefix) && has_letters(prefix)) {
    const bool names_a_variety = prefix.find(' ') != std::string::npos;
    return names_a_variety ? prefix : rules_.spell(prefix).value_or(prefix);
  }
  for (const std::string* written : {&prefix, &language.from_column, &language.from_entry}) {
    if (is_unstated(*written)) continue;
    if (std::optional<std::string> spelt = rules_.spell(*written)) return spelt;
  }
  return std::nullopt;
}

std::string LanguageResolver::of(const data::Language& language) const {
  if (!is_told()) return "";
  if (std::optional<std::string> spelt = own(language)) return *spelt;
  if (!is_unstated(language.from_entry)) refuse(language.from_entry);
  const std::string& written =
      is_unstated(language.from_prefix) ? language.from_column : language.from_prefix;
  if (is_unstated(written)) return fallback_;
  if (fallback_.empty()) {
    if (rules_.may_go_untold && data::find_language(written) != nullptr) return "";
    refuse(written);
  }
  std::call_once(warned_, [&] {
    log::warn("{} has no language {:.40}, so it is told {} for all such utterances", rules_.model,
              dump_json(written), fallback_);
  });
  return fallback_;
}

bool LanguageResolver::takes(const data::Language& language) const {
  try {
    of(language);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void LanguageResolver::refuse(const std::string& written) const {
  if (!has_letters(written))
    throw InputError(
        "the language is {:.40}, which is no name or code. Write one such as nl, or set "
        "data.language and list that column in data.ignore_columns",
        dump_json(written));
  throw InputError("{} has no language {:.40}. {}", rules_.model, dump_json(written),
                   rules_.advice);
}

}  // namespace shardvox::asr
