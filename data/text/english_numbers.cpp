#include "data/text/english_numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>

#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

/// A word that can be part of a number.
struct NumberWord {
  enum class Kind : std::uint8_t {
    zero,
    small,  ///< 1 to 19
    tens,
    magnitude,
    sign,
    currency,
    percent,
    per,
    conjunction,
    repeat,  ///< "double" or "triple"
    point
  };

  Kind kind;
  std::string text;    ///< its digits or its symbol
  std::string ending;  ///< of a plural or an ordinal, which ends the number

  bool has_digits() const {
    return kind == Kind::zero || kind == Kind::small || kind == Kind::tens ||
           kind == Kind::magnitude;
  }
};

using Kind = NumberWord::Kind;
using Lexicon = std::map<std::string, NumberWord, std::less<>>;

void add_small_numbers(Lexicon& lexicon) {
  const auto cardinals = split_at_spaces(
      "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
      "sixteen seventeen eighteen nineteen");
  // "nineth" is the original's spelling, so "ninth" stays a word.
  const auto ordinals = split_at_spaces(
      "first second third fourth fifth sixth seventh eighth nineth tenth eleventh twelfth "
      "thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth");
  for (std::size_t i = 0; i < cardinals.size(); ++i) {
    const std::string digits = std::to_string(i + 1);
    const std::string cardinal(cardinals[i]);
    const std::string ordinal(ordinals[i]);
    lexicon[cardinal] = {Kind::small, digits};
    lexicon[cardinal + (cardinal == "six" ? "es" : "s")] = {Kind::small, digits, "s"};
    lexicon[ordinal] = {Kind::small, digits, ordinal.substr(ordinal.size() - 2)};
  }
  lexicon["zeroth"] = {Kind::small, "0", "th"};
}

void add_round_numbers(Lexicon& lexicon) {
  char first_digit = '2';
  for (const std::string stem :
       {"twent", "thirt", "fort", "fift", "sixt", "sevent", "eight", "ninet"}) {
    const std::string digits{first_digit, '0'};
    lexicon[stem + "y"] = {Kind::tens, digits};
    lexicon[stem + "ies"] = {Kind::tens, digits, "s"};
    lexicon[stem + "ieth"] = {Kind::tens, digits, "th"};
    first_digit += 1;
  }
  const auto add_magnitude = [&](std::string_view name, const std::string& digits) {
    for (const char* ending : {"", "s", "th"})
      lexicon[std::string(name) + ending] = {Kind::magnitude, digits, ending};
  };
  add_magnitude("hundred", "100");
  std::string digits = "1";
  for (const std::string_view name :
       split_at_spaces("thousand million billion trillion quadrillion quintillion sextillion "
                       "septillion octillion nonillion decillion")) {
    digits += "000";
    add_magnitude(name, digits);
  }
}

Lexicon make_lexicon() {
  Lexicon lexicon{{"percent", {Kind::percent}}, {"per", {Kind::per}},
                  {"and", {Kind::conjunction}}, {"point", {Kind::point}},
                  {"double", {Kind::repeat}},   {"triple", {Kind::repeat}}};
  for (const char* word : {"o", "oh", "zero"}) lexicon[word] = {Kind::zero, "0"};
  for (const char* word : {"minus", "negative"}) lexicon[word] = {Kind::sign, "-"};
  for (const char* word : {"plus", "positive"}) lexicon[word] = {Kind::sign, "+"};
  for (const auto& [word, symbol] :
       {std::pair{"pound", "£"}, {"euro", "€"}, {"dollar", "$"}, {"cent", "¢"}}) {
    lexicon[word] = {Kind::currency, symbol};
    lexicon[std::string(word) + "s"] = {Kind::currency, symbol};
  }
  add_small_numbers(lexicon);
  add_round_numbers(lexicon);
  return lexicon;
}

const NumberWord* look_up(std::string_view word) {
  static const Lexicon lexicon = make_lexicon();
  const auto found = lexicon.find(word);
  return found == lexicon.end() ? nullptr : &found->second;
}

/// Whether it is of one of these kinds, and no plural or ordinal.
bool is_cardinal(std::string_view word, std::initializer_list<Kind> kinds) {
  const NumberWord* entry = look_up(word);
  return entry != nullptr && entry->ending.empty() && std::ranges::count(kinds, entry->kind) > 0;
}

bool is_numeral(std::string_view word) {
  static const Regex numeral(R"(^[0-9]+(\.[0-9]+)?$)");
  return numeral.occurs_in(word);
}

// A decillion fits no integer type, so the arithmetic is on decimal digits.

std::string without_leading_zeros(const std::string& digits) {
  return digits.substr(std::min(digits.find_first_not_of('0'), digits.size() - 1));
}

std::string add_decimals(std::string a, std::string b) {
  constexpr int kBase = 10;
  const std::size_t width = std::max(a.size(), b.size()) + 1;
  a.insert(0, width - a.size(), '0');
  b.insert(0, width - b.size(), '0');
  int carry = 0;
  for (std::size_t end = width; end > 0; --end) {
    const int sum = (a[end - 1] - '0') + (b[end - 1] - '0') + carry;
    a[end - 1] = static_cast<char>('0' + sum % kBase);
    carry = sum / kBase;
  }
  return without_leading_zeros(a);
}

/// A decimal such as "2.5" with its point moved right, if that is a whole number.
std::optional<std::string> shift_to_whole(const std::string& decimal, std::size_t places) {
  static const Regex valid(R"(^([0-9]+\.?[0-9]*|\.[0-9]+)$)");
  if (!valid.occurs_in(decimal)) return std::nullopt;
  const std::size_t point = std::min(decimal.find('.'), decimal.size());
  const std::string fraction =
      decimal.substr(std::min(point + 1, decimal.size())) + std::string(places, '0');
  if (fraction.find_first_not_of('0', places) != std::string::npos) return std::nullopt;
  return without_leading_zeros("0" + decimal.substr(0, point) + fraction.substr(0, places));
}

/// Reads words from left to right, and holds a number until a word comes that cannot extend it.
class NumberReader {
 public:
  /// Returns whether it took `next` too. `before` and `next` are empty at the text's ends.
  bool read(std::string_view before, std::string_view word, std::string_view next) {
    const std::string_view first = split_characters(word).front();
    const bool has_symbol = std::string_view("-+£€$¢").find(first) != std::string_view::npos;
    const std::string_view symbol = has_symbol ? first : "";
    if (is_numeral(word.substr(symbol.size()))) {
      read_numeral(symbol, std::string(word.substr(symbol.size())));
      return false;
    }
    const NumberWord* entry = look_up(word);
    if (entry == nullptr) {
      write_word(word);
    } else if (entry->has_digits()) {
      read_number_word(before, *entry);
    } else {
      return read_modifier(before, word, next);
    }
    return false;
  }

  std::string finish() {
    write_number();
    return fmt::format("{}", fmt::join(written_, " "));
  }

 private:
  void write(std::string_view text) {
    written_.push_back(symbol_ + std::string(text));
    symbol_.clear();
  }

  void write_number(std::string_view ending = "") {
    if (digits_.empty()) return;
    write(digits_ + std::string(ending));
    digits_.clear();
    is_quantity_ = true;
  }

  void write_word(std::string_view word) {
    write_number();
    write(word);
  }

  void set_quantity(std::string digits) {
    digits_ = std::move(digits);
    is_quantity_ = true;
  }

  void append(std::string_view digits) {
    digits_ += digits;
    is_quantity_ = false;
  }

  /// For "oh", "double" and "point", which the original lets replace a quantity of zero.
  void append_or_replace_zero(std::string_view digits) {
    if (is_quantity_ && digits_ == "0") digits_.clear();
    append(digits);
  }

  /// "twenty" and "one" make 21, but "twelve" and "one" 121.
  void add_or_append(const std::string& digits) {
    const bool has_room = digits_ == "0" || digits_.ends_with(std::string(digits.size(), '0'));
    if (digits_.empty() || (is_quantity_ && has_room)) {
      set_quantity(add_decimals(digits_, digits));
    } else {
      append(digits);
    }
  }

  void read_numeral(std::string_view symbol, const std::string& numeral) {
    if (digits_.ends_with('.')) return append(std::string(symbol) + numeral);
    write_number();
    if (!symbol.empty()) symbol_ = symbol;
    if (const std::optional<std::string> whole = shift_to_whole(numeral, /*places=*/0))
      return set_quantity(*whole);
    append(numeral);
  }

  void read_small_number(std::string_view before, const std::string& digits) {
    const bool is_sequence =
        !digits_.empty() && (!is_quantity_ || is_cardinal(before, {Kind::small}));
    if (!is_sequence) return add_or_append(digits);
    const bool completes_tens = is_cardinal(before, {Kind::tens}) && digits.size() == 1;
    if (completes_tens) digits_.pop_back();
    append(digits);
  }

  void read_magnitude(const std::string& digits) {
    constexpr std::size_t kGroup = 3;
    const std::string zeros = digits.substr(1);
    if (digits_.empty()) return set_quantity(digits);
    if (is_quantity_) {
      // In "one million two hundred thousand", only the part below 1,000 is multiplied.
      const std::size_t higher = digits_.size() - std::min(kGroup, digits_.size());
      return set_quantity(add_decimals(digits_.substr(0, higher) + std::string(kGroup, '0'),
                                       digits_.substr(higher) + zeros));
    }
    const std::optional<std::string> product = shift_to_whole(digits_, zeros.size());
    if (!product) write_number();
    set_quantity(product.value_or(digits));
  }

  void read_number_word(std::string_view before, const NumberWord& entry) {
    if (entry.kind == Kind::zero) append_or_replace_zero(entry.text);
    if (entry.kind == Kind::small) read_small_number(before, entry.text);
    if (entry.kind == Kind::tens) add_or_append(entry.text);
    if (entry.kind == Kind::magnitude) read_magnitude(entry.text);
    if (!entry.ending.empty()) write_number(entry.ending);
  }

  /// A word that is part of a number only beside the right neighbours. Returns as read() does.
  bool read_modifier(std::string_view before, std::string_view word, std::string_view next) {
    const NumberWord& entry = *look_up(word);
    const bool follows_number = !digits_.empty();
    const bool precedes_number = look_up(next) != nullptr || is_numeral(next);
    if (entry.kind == Kind::sign && precedes_number) {
      write_number();
      symbol_ = entry.text;
    } else if (entry.kind == Kind::currency && follows_number) {
      symbol_ = entry.text;
      write_number();
    } else if (entry.kind == Kind::percent && follows_number) {
      write_number("%");
    } else if (entry.kind == Kind::per && follows_number && next == "cent") {
      write_number("%");
      return true;
    } else if (entry.kind == Kind::repeat && is_cardinal(next, {Kind::zero, Kind::small})) {
      const std::string& digits = look_up(next)->text;
      append_or_replace_zero(digits + digits + (word == "triple" ? digits : ""));
      return true;
    } else if (entry.kind == Kind::point && precedes_number) {
      if (is_numeral(next) || is_cardinal(next, {Kind::zero, Kind::small, Kind::tens}))
        append_or_replace_zero(".");
    } else {
      const bool joins_parts = entry.kind == Kind::conjunction && precedes_number &&
                               is_cardinal(before, {Kind::magnitude});
      if (!joins_parts) write_word(word);
    }
    return false;
  }

  std::vector<std::string> written_;
  std::string symbol_;       ///< a sign or a currency, for whatever is written next
  std::string digits_;       ///< of the number that is held; empty for none
  bool is_quantity_ = true;  ///< rather than a sequence of digits, such as "007" or "2.5"
};

/// "two and a half" becomes "two point five".
std::string write_halves(std::string_view text) {
  static const Regex half(R"(\band\s+a\s+half\b)");
  std::string result;
  std::vector<std::string_view> words_before;
  for (const Regex::Span& piece : half.cut(text)) {
    if (!piece.matched) {
      result += piece.text;
      words_before = split_at_spaces(piece.text);
    } else if (!words_before.empty()) {
      const bool follows_number =
          is_cardinal(words_before.back(), {Kind::zero, Kind::small, Kind::tens, Kind::magnitude});
      result += follows_number ? " point five " : " and a half ";
      words_before.clear();
    }
  }
  return result;
}

}  // namespace

std::string write_numbers_in_digits(std::string_view text) {
  static const Rewrites separate_digits_from_letters{{"([a-z])([0-9])", "$1 $2"},
                                                     {"([0-9])([a-z])", "$1 $2"},
                                                     {R"(([0-9])\s+(st|nd|rd|th|s)\b)", "$1$2"}};
  static const Rewrites join_cents{{R"(([€£$][0-9]+) (?:and )?¢([0-9]{2})\b)", "$1.$2"},
                                   {R"(([€£$][0-9]+) (?:and )?¢([0-9])\b)", "$1.0$2"},
                                   {R"([€£$]0.(?|0([0-9])|([0-9]{1,2}))\b)", "¢$1"}};
  static const Rewrites spell_one{{R"(\b1(s?)\b)", "one$1"}};

  const std::string prepared = separate_digits_from_letters(write_halves(text));
  const std::vector<std::string_view> words = split_at_spaces(prepared);
  NumberReader reader;
  for (std::size_t i = 0; i < words.size();) {
    const std::string_view before = i > 0 ? words[i - 1] : "";
    const std::string_view next = i + 1 < words.size() ? words[i + 1] : "";
    const bool took_next = reader.read(before, words[i], next);
    i += took_next ? 2 : 1;
  }
  return spell_one(join_cents(reader.finish()));
}

}  // namespace shardvox::data
