#include "formats/tokenizer/pipeline.h"

#include <array>
#include <charconv>
#include <unordered_map>

#include "engine/base/text/unicode.h"

namespace shardvox::formats {
namespace {

Stage chain(std::vector<Stage> stages) {
  return [stages = std::move(stages)](Words pieces, bool first) {
    for (const Stage& stage : stages) pieces = stage(std::move(pieces), first);
    return pieces;
  };
}

Stage sequence(const JsonObject& config, const std::string& key, Stage (*read)(const JsonObject&)) {
  std::vector<Stage> stages;
  for (const JsonObject& item : config.objects(key)) stages.push_back(read(item));
  return chain(std::move(stages));
}

Stage each(std::function<std::string(const std::string&)> change) {
  return [change = std::move(change)](Words pieces, bool) {
    for (std::string& piece : pieces) piece = change(piece);
    return pieces;
  };
}

Regex read_pattern(const JsonObject& config) {
  const JsonObject pattern = config.object("pattern");
  return pattern.has("Regex") ? Regex(pattern.get<std::string>("Regex"))
                              : Regex(pattern.get<std::string>("String"), true);
}

Stage replace(const JsonObject& config) {
  return each([pattern = read_pattern(config),
               content = config.get<std::string>("content")](const std::string& text) {
    std::string result;
    for (const Regex::Span& piece : pattern.cut(text))
      result += piece.matched ? content : piece.text;
    return result;
  });
}

/// What becomes of the matches that a text is split at.
enum class Delimiter : std::uint8_t { isolated, removed, joins_previous, joins_next };

Stage split(Regex pattern, Delimiter delimiter, bool invert = false) {
  return [pattern = std::move(pattern), delimiter, invert](const Words& texts, bool) {
    Words pieces;
    for (const std::string& text : texts) {
      std::optional<bool> after_delimiter;
      for (const Regex::Span& piece : pattern.cut(text)) {
        const bool is_delimiter = piece.matched != invert;
        const bool joins = is_delimiter
                               ? delimiter == Delimiter::joins_previous && after_delimiter == false
                               : delimiter == Delimiter::joins_next && after_delimiter == true;
        if (joins) {
          pieces.back() += piece.text;
        } else if (!is_delimiter || delimiter != Delimiter::removed) {
          pieces.emplace_back(piece.text);
        }
        after_delimiter = is_delimiter;
      }
    }
    return pieces;
  };
}

Stage read_split(const JsonObject& config) {
  const std::map<std::string, Delimiter> behaviours{
      {"Isolated", Delimiter::isolated},
      {"Removed", Delimiter::removed},
      {"MergedWithPrevious", Delimiter::joins_previous},
      {"MergedWithNext", Delimiter::joins_next}};
  const auto found = behaviours.find(config.get<std::string>("behavior"));
  if (found == behaviours.end()) config.refuse("behavior");
  return split(read_pattern(config), found->second, config.get("invert", false));
}

/// GPT-2's alphabet: a printable byte stands for itself, and the others for U+0100 onwards.
std::array<std::string, 256> byte_alphabet() {
  std::array<std::string, 256> letters;
  char32_t spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters.at(byte) = to_utf8(printable ? byte : spare++);
  }
  return letters;
}

Stage encode_bytes(const JsonObject& config) {
  std::vector<Stage> stages;
  if (config.get("add_prefix_space", true)) {
    stages.push_back(
        each([](const std::string& text) { return text.starts_with(' ') ? text : " " + text; }));
  }
  if (config.get("use_regex", true)) {
    stages.push_back(split(
        Regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
        Delimiter::isolated));
  }
  stages.push_back(each(byte_level_text));
  return chain(std::move(stages));
}

std::string prepend_scheme(const JsonObject& config) {
  return config.get<std::string>("prepend_scheme",
                                 config.get("add_prefix_space", true) ? "always" : "never");
}

Stage encode_spaces(const JsonObject& config) {
  const auto mark = config.get<std::string>("replacement");
  Stage marked = [mark, scheme = prepend_scheme(config)](Words pieces, bool first) {
    for (std::string& piece : pieces) {
      piece = replace_all(piece, " ", mark);
      if ((scheme == "always" || (scheme == "first" && first)) && !piece.starts_with(mark))
        piece.insert(0, mark);
      first = false;
    }
    return pieces;
  };
  if (!config.get("split", true)) return marked;
  return chain({marked, split(Regex(mark, true), Delimiter::joins_next)});
}

Stage decode_spaces(const JsonObject& config) {
  return [mark = config.get<std::string>("replacement"),
          prepended = prepend_scheme(config) != "never"](Words tokens, bool) {
    for (std::string& token : tokens)
      token = replace_all(token, mark, prepended && &token == tokens.data() ? "" : " ");
    return tokens;
  };
}

std::string decode_byte_token(const std::string& token) {
  unsigned char byte = 0;
  if (token.size() == 6) std::from_chars(&token[3], &token[5], byte, 16);
  return token == byte_token(byte) ? std::string(1, static_cast<char>(byte)) : token;
}

Stage strip(const JsonObject& config) {
  if (config.get<std::string>("content").empty()) config.refuse("content");
  return each([content = config.get<std::string>("content"), start = config.get<int>("start"),
               stop = config.get<int>("stop")](std::string text) {
    for (int i = 0; i < start && text.starts_with(content); ++i) text.erase(0, content.size());
    for (int i = 0; i < stop && text.ends_with(content); ++i)
      text.resize(text.size() - content.size());
    return text;
  });
}

}  // namespace

std::string byte_level_text(const std::string& bytes) {
  static const std::array<std::string, 256> kLetters = byte_alphabet();
  std::string spelled;
  for (const unsigned char byte : bytes) spelled += kLetters.at(byte);
  return spelled;
}

Stage decode_bytes() {
  std::unordered_map<std::string, char> bytes;
  for (const std::string& letter : byte_alphabet())
    bytes.emplace(letter, static_cast<char>(bytes.size()));
  return each([bytes](const std::string& token) {
    std::string raw;
    for (const std::string_view letter : split_characters(token)) {
      const auto found = bytes.find(std::string(letter));
      if (found == bytes.end()) return token;  // an added token, which is plain text
      raw += found->second;
    }
    return raw;
  });
}

std::string byte_token(unsigned char byte) {
  return fmt::format("<0x{:02X}>", byte);
}

Stage read_normalizer(const JsonObject& config) {
  const auto type = config.get<std::string>("type");
  if (type == "Sequence") return sequence(config, "normalizers", read_normalizer);
  if (type == "Replace") return replace(config);
  if (type == "Prepend") {
    return each([prefix = config.get<std::string>("prepend")](const std::string& text) {
      return text.empty() ? text : prefix + text;
    });
  }
  const std::unordered_map<std::string, NormalForm> forms{{"NFC", NormalForm::nfc},
                                                          {"NFD", NormalForm::nfd},
                                                          {"NFKC", NormalForm::nfkc},
                                                          {"NFKD", NormalForm::nfkd}};
  if (!forms.contains(type)) config.refuse("type");
  return each(
      [form = forms.at(type)](const std::string& text) { return normalize_unicode(text, form); });
}

Stage read_pre_tokenizer(const JsonObject& config) {
  const auto type = config.get<std::string>("type");
  if (type == "Sequence") return sequence(config, "pretokenizers", read_pre_tokenizer);
  if (type == "Split") return read_split(config);
  if (type == "ByteLevel") return encode_bytes(config);
  if (type == "Metaspace") return encode_spaces(config);
  if (type != "Digits") config.refuse("type");
  return split(Regex(config.get("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"),
               Delimiter::isolated);
}

Stage read_decoder(const JsonObject& config) {
  const auto type = config.get<std::string>("type");
  if (type == "Sequence") return sequence(config, "decoders", read_decoder);
  if (type == "ByteLevel") return decode_bytes();
  if (type == "Metaspace") return decode_spaces(config);
  if (type == "ByteFallback") return each(decode_byte_token);
  if (type == "Replace") return replace(config);
  if (type == "Strip") return strip(config);
  if (type != "Fuse") config.refuse("type");
  return [](const Words& tokens, bool) {
    return Words{repair_utf8(fmt::format("{}", fmt::join(tokens, "")))};
  };
}

}  // namespace shardvox::formats
