#include "data/text/whisper_normalisers.h"

#include <fmt/format.h>

#include "data/text/cleanup.h"
#include "data/text/english_numbers.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

/// As Python does it, which differs from a letter at a time in two cases.
std::string full_lower_case(std::string_view text) {
  return lower_case_words(replace_all(text, "İ", "i\u0307"));
}

std::string without_asides(std::string_view text) {
  static const Rewrites asides{{R"([<\[][^>\]]*[>\]])", ""}, {R"(\([^)]+\))", ""}};
  return asides(text);
}

/// In this order, since "won't" also ends in "n't".
Rewrites contractions() {
  using Table = std::initializer_list<std::pair<const char*, const char*>>;
  const Table words{{"won't", "will not"},      {"can't", "can not"},     {"let's", "let us"},
                    {"ain't", "aint"},          {"y'all", "you all"},     {"wanna", "want to"},
                    {"gotta", "got to"},        {"gonna", "going to"},    {"i'ma", "i am going to"},
                    {"imma", "i am going to"},  {"woulda", "would have"}, {"coulda", "could have"},
                    {"shoulda", "should have"}, {"ma'am", "madam"}};
  const Table titles{{"mr", "mister"},       {"mrs", "missus"},         {"st", "saint"},
                     {"dr", "doctor"},       {"prof", "professor"},     {"capt", "captain"},
                     {"gov", "governor"},    {"ald", "alderman"},       {"gen", "general"},
                     {"sen", "senator"},     {"rep", "representative"}, {"pres", "president"},
                     {"rev", "reverend"},    {"hon", "honorable"},      {"asst", "assistant"},
                     {"assoc", "associate"}, {"lt", "lieutenant"},      {"col", "colonel"},
                     {"jr", "junior"},       {"sr", "senior"},          {"esq", "esquire"}};
  const Table endings{{"'d been", "had been"},
                      {"'s been", "has been"},
                      {"'d gone", "had gone"},
                      {"'s gone", "has gone"},
                      {"'d done", "had done"},
                      {"'s got", "has got"},
                      {"n't", "not"},
                      {"'re", "are"},
                      {"'s", "is"},
                      {"'d", "would"},
                      {"'ll", "will"},
                      {"'t", "not"},
                      {"'ve", "have"},
                      {"'m", "am"}};
  Rewrites rules;
  for (const auto& [from, to] : words) rules.add(fmt::format(R"(\b{}\b)", from), to);
  for (const auto& [from, to] : titles)
    rules.add(fmt::format(R"(\b{}\b)", from), fmt::format("{} ", to));
  for (const auto& [from, to] : endings)
    rules.add(fmt::format(R"({}\b)", from), fmt::format(" {}", to));
  return rules;
}

/// Keeps the symbols that numbers need.
std::string plain_letters(std::string_view text) {
  // Decomposition leaves these letters whole. It can also give capitals, as "Ｆ" does.
  static const Rewrites letters{{"œ", "oe"},   {"Œ", "OE"},   {"ø", "o"},     {"Ø", "O"},
                                {"æ", "ae"},   {"Æ", "AE"},   {"ß", "ss"},    {"ẞ", "SS"},
                                {"[đð]", "d"}, {"[ĐÐ]", "D"}, {"[þÞ]", "th"}, {"ł", "l"},
                                {"Ł", "L"}};
  static const Rewrites symbols{{R"(\p{Mn})", ""}, {R"((?![.%$¢€£])[\p{M}\p{S}\p{P}])", " "}};
  return symbols(letters(normalize_unicode(text, NormalForm::nfkd)));
}

std::string respell(std::string_view text, const Spellings& spellings) {
  std::vector<std::string_view> words = split_at_spaces(text);
  for (std::string_view& word : words) {
    if (const auto found = spellings.find(word); found != spellings.end()) word = found->second;
  }
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace

std::string whisper_basic(std::string_view text) {
  static const Rewrites symbols{{R"([\p{M}\p{S}\p{P}])", " "}};
  const std::string spoken = without_asides(full_lower_case(text));
  return full_lower_case(symbols(normalize_unicode(spoken, NormalForm::nfkc)));
}

std::string whisper_english(std::string_view text, const Spellings& spellings) {
  static const Rewrites drop_fillers{{R"(\b(?:hmm|mm|mhm|mmm|uh|um)\b)", ""}};
  static const Rewrites join_apostrophes{{R"(\s+')", "'"}};
  static const Rewrites expand_contractions = contractions();
  static const Rewrites drop_commas_and_stops{{R"((\d),(\d))", "$1$2"}, {R"(\.([^0-9]|$))", " $1"}};
  static const Rewrites drop_symbols_without_number{{"[.$¢€£]([^0-9])", " $1"},
                                                    {"([^0-9])%", "$1 "}};

  std::string result = drop_fillers(without_asides(full_lower_case(text)));
  result = expand_contractions(join_apostrophes(result));
  result = plain_letters(drop_commas_and_stops(result));
  result = respell(write_numbers_in_digits(result), spellings);
  return drop_symbols_without_number(result);
}

}  // namespace shardvox::data
