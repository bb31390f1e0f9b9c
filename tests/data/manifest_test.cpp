#include "data/manifests/manifest.h"

#include <random>

#include "data/manifests/flat_record.h"
#include "tests/fuzz/targets.h"
#include "tests/support/files.h"

namespace shardvox::tests {
namespace {

class Manifests : public InAFolder {
 protected:
  std::vector<data::Utterance> read(const std::string& content,
                                    const std::string& name = "m") const {
    data::Manifest manifest(write(name, content), {}, folder());
    std::vector<data::Utterance> all;
    data::Reading reading;
    while (const data::Chunk chunk = manifest.next())
      std::ranges::move(chunk(reading), std::back_inserter(all));
    return all;
  }
};

TEST_F(Manifests, OneBaseServesEveryLineAndNamesStayText) {
  fs::create_directories(folder() / "lists");
  write("$(a) 音.wav", "");
  const auto all = read(
      "\xEF\xBB\xBF{\"key\":7,\"source\":\"$(a) "
      "音.wav\",\"target\":\"x\"}\r\n\r\n{\"source\":\"b.wav\",\"target\":42}",
      "lists/m.jsonl");
  ASSERT_EQ(all.size(), 2);
  EXPECT_EQ(all[0].key, "7");
  EXPECT_EQ(all[0].audio.path, folder() / "$(a) 音.wav");
  EXPECT_EQ(all[1].audio.path, folder() / "b.wav");
  EXPECT_EQ(all[1].text, "42");
  EXPECT_THAT(all[1].where(), testing::EndsWith("m.jsonl:3"));
}

TEST_F(Manifests, ABadLineIsNamedWithItsCauseAndTheRestAreRead) {
  const std::string good = R"({"source":"/a","target":"x"})";
  for (const auto& [line, cause] : std::map<std::string, std::string>{
           {"{", "not valid JSON"},
           {"[]", "JSON object"},
           {R"({"source":"/a"})", "transcript"},
           {R"({"target":"x"})", "audio"},
           {R"({"source":"/a","target":"\u3000"})", "transcript"},
           {R"({"source":"/a","target":["x"]})", "string"},
           {R"({"source":"https://example.org/a","target":"x"})", "URL"},
           {R"({"source":"absent.wav","target":"x"})", "data.audio_root"},
           {R"({"source":"/a","target":"x","target":"y"})", "\"target\" is repeated"},
           {R"({"wav":"/a","txt":"x","start":2,"end":"1"})", "no audio"},
           {R"({"wav":"/a","txt":"x","start":"1,5"})", "expected a number"},
           {"{\"source\":\"/a\",\"target\":\"\xC4\xE3\xBA\xC3\"}", "GBK"},
           {std::string(100, '['), "nested"}}) {
    const auto all = read(fmt::format("{0}\n{1}\n{0}", good, line));
    ASSERT_EQ(all.size(), 3);
    EXPECT_THAT(all[1].complaint(),
                testing::AllOf(testing::HasSubstr("m:2: "), testing::HasSubstr(cause)));
    EXPECT_EQ(all[2].problem, "");
  }
}

TEST_F(Manifests, AnAmbiguousTableIsRefused) {
  EXPECT_THAT([&] { read("path,text,sentence\n/a,b,c"); }, refuses("data.text_column"));
  EXPECT_THAT([&] { read("path,speaker\n/a,b"); }, refuses("data.text_column"));
  EXPECT_THAT([&] { read("path,text,text\n/a,b,c"); }, refuses("repeated"));
  EXPECT_THAT([&] { read("path\ttext\na.wav\t\"Well\nb.wav\the said\"\n"); },
              refuses("m:2: a quote"));
  EXPECT_THAT([&] { read("/a.wav,hello\n"); }, refuses("header"));
  EXPECT_THAT(read("path,text\n/a,yes, please").front().problem, testing::HasSubstr("3 cells"));
}

TEST_F(Manifests, CommonVoicesQuotesAreTextAlsoAfterASpreadsheetSavedIt) {
  for (const auto& [cell, text] : {std::pair{R"("No")", R"("No")"},
                                   {R"("No", he said)", R"("No", he said)"},
                                   {R"("""No"", he said")", R"("No", he said)"}})
    EXPECT_EQ(read(fmt::format("path\tsentence\n/a\t{}\n", cell)).front().text, text);
}

TEST_F(Manifests, SpacesAndTabsAroundACellAreDroppedAndAQuoteInsideOneIsText) {
  for (const auto& [cell, text] : {std::pair{"  \"a, b\" ", "a, b"},
                                   {"\"a\"\t", "a"},
                                   {"\t a \t", "a"},
                                   {"he said \"no\"", "he said \"no\""},
                                   {"\t\"Hi\" she said", "\"Hi\" she said"},
                                   {"\t\"Hi", "\"Hi"}}) {
    const auto all = read(fmt::format("path,text,prompt\n/a,{},nl\n/b,c,nl\n", cell));
    ASSERT_EQ(all.size(), 2) << cell;
    EXPECT_EQ(all.front().text, text);
    EXPECT_EQ(all.front().prompt, "nl");
  }
}

TEST_F(Manifests, AnyTextSurvivesAnyTableAndAnyJsonArrayAcrossChunks) {
  const std::array<std::string_view, 11> pieces{"a",  "é",  "音", "\"", ",", ";",
                                                "\t", "\n", "}",  "\\", " "};
  std::mt19937 random(0);
  for (const char delimiter : {',', ';', '\t'}) {
    std::vector<std::string> texts(2500);
    std::string table = fmt::format("A title\r\nFile name{}Transcription\r\n", delimiter);
    Json array = Json::array();
    for (std::string& text : texts) {
      std::string quoted = text = "x";
      for (auto count = random() % 200; count > 0; --count) {
        const std::string_view piece = pieces.at(random() % pieces.size());
        text += piece;
        quoted += piece == "\"" ? "\"\"" : piece;
      }
      text += "x";
      table += fmt::format("/a{0}\"{1}x\"\r\n{0}\r\n", delimiter, quoted);
      array.push_back(data::to_record({.audio = {"/a"}, .text = text}));
    }
    for (const std::string& content : {table, array.dump(1), array.dump()}) {
      std::vector<std::string> found;
      for (const data::Utterance& each : read(content)) found.push_back(each.text);
      EXPECT_TRUE(found == texts);
    }
  }
}

using Parsers = InAFolder;

TEST_F(Parsers, AcceptTheirSeedsAndAnswerAnyChangeToThemWithAResultOrAnInputError) {
  std::mt19937 random(0);
  for (const auto& [name, target] : fuzz_targets()) {
    for (const std::string& seed : target.seeds(folder())) {
      ASSERT_TRUE(accepts(target, seed, folder())) << name << ": " << seed;
      for (int round = 0; round < 300; ++round) {
        std::string changed = seed;
        for (auto edits = 1 + random() % 3; edits > 0 && !changed.empty(); --edits) {
          const std::string piece = round % 2 == 0
                                        ? std::string(1, static_cast<char>(random()))
                                        : seed.substr(random() % seed.size(), random() % 9);
          changed.replace(random() % changed.size(), round % 3 == 0 ? random() % 9 : piece.size(),
                          piece);
        }
        EXPECT_NO_THROW(accepts(target, changed, folder())) << name << ": " << changed;
      }
    }
  }
}

}  // namespace
}  // namespace shardvox::tests
