#include "engine/base/text/printable.h"
#include "engine/base/text/text_stream.h"
#include "engine/base/text/unicode.h"
#include "tests/support/files.h"

namespace shardvox::tests {
namespace {

TEST(Unicode, EachBrokenSequenceBecomesOneReplacementAsInPython) {
  EXPECT_EQ(repair_utf8("\x84\x84"
                        "a\xE4\xBD"
                        "b\xF0\x9F\x98\xE0\x80"),
            "\uFFFD\uFFFDa\uFFFDb\uFFFD\uFFFD\uFFFD");
}

TEST(Unicode, LowerCaseChangesOnlyCapitalsInAsciiAndBeyondIt) {
  EXPECT_EQ(lower_case("@AZ[`az{"), "@az[`az{");
  EXPECT_EQ(lower_case("@AZ[ÉЖ音\xFF"), "@az[éж音\xFF");
}

TEST(Unicode, EachNormalFormTreatsAccentsAndLigaturesInItsOwnWay) {
  const std::string text = "\u00E9e\u0301\uFB01";
  EXPECT_EQ(normalize_unicode(text, NormalForm::nfc), "\u00E9\u00E9\uFB01");
  EXPECT_EQ(normalize_unicode(text, NormalForm::nfd), "e\u0301e\u0301\uFB01");
  EXPECT_EQ(normalize_unicode(text, NormalForm::nfkc), "\u00E9\u00E9fi");
  EXPECT_EQ(normalize_unicode(text, NormalForm::nfkd), "e\u0301e\u0301fi");
}

TEST(Markdown, TextMakesNoMarkupAndStaysInItsCell) {
  EXPECT_EQ(markdown_text("<b>&|~\n"), "&#60;b&#62;&#38;&#124;&#126; ");
  EXPECT_EQ(markdown_text(R"(![*a*](_b_) `#\)"), R"(\!\[\*a\*\](\_b\_) \`\#\\)");
}

TEST(Markdown, OrdinaryNamesStayAsTheyAre) {
  EXPECT_EQ(markdown_text("Qwen/Qwen3-0.6B, 音"), "Qwen/Qwen3-0.6B, 音");
}

class TextFile : public InAFolder {
 protected:
  /// In either byte order, with its mark.
  static std::string utf16(const std::u16string& text, bool big_endian) {
    std::string bytes;
    for (const char16_t unit : u'\uFEFF' + text) {
      const auto low = static_cast<char>(unit);
      const auto high = static_cast<char>(unit >> CHAR_BIT);
      bytes += big_endian ? std::string{high, low} : std::string{low, high};
    }
    return bytes;
  }

  std::vector<std::string> lines_of(const std::string& bytes) const {
    TextStream stream(write("text", bytes));
    std::vector<std::string> lines;
    while (const auto line = stream.line()) lines.push_back(line->text);
    return lines;
  }
};

TEST_F(TextFile, GivesTheSameLinesInAnyEncodingWhereverItsPiecesAreCut) {
  constexpr int kLines = 30'011;  // of an odd length, so that some read ends inside each character
  std::u16string wide;
  std::string narrow;
  for (int line = 0; line < kLines; ++line) {
    wide += u"aé音😀\r\n";
    narrow += "aé音😀\r\n";
  }
  const std::vector<std::string> expected(kLines, "aé音😀");
  for (const std::string& bytes :
       {narrow, std::string(kByteOrderMark) + narrow, utf16(wide, /*big_endian=*/false),
        utf16(wide, /*big_endian=*/true)})
    EXPECT_TRUE(lines_of(bytes) == expected);
}

TEST_F(TextFile, BrokenUtf16IsRefusedByName) {
  const std::string whole = utf16(u"a😀", /*big_endian=*/false);
  for (const std::size_t missing : {1, 2})
    EXPECT_THAT([&] { lines_of(whole.substr(0, whole.size() - missing)); }, refuses("UTF-16"));
}

}  // namespace
}  // namespace shardvox::tests
