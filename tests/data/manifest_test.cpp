#include "data/manifests/manifest.h"

#include <random>

#include "data/manifests/flat_record.h"
#include "tests/fuzz/targets.h"
#include "tests/support/files.h"

namespace shardvox::tests {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Manifests : public InAFolder {
 protected:
  std::vector<data::Utterance> read(const std::string& content, const std::string& name = "m") {
    return read_path(write(name, content));
  }

  std::vector<data::Utterance> read_path(const fs::path& path) {
    data::Manifest manifest(data::expand_manifest(path, config_).front(), config_, folder());
    std::vector<data::Utterance> all;
    report_ = {};
    while (const data::Chunk chunk = manifest.next())
      std::ranges::move(chunk(report_), std::back_inserter(all));
    return all;
  }

  /// Empty files, with the folders above them.
  void touch(std::initializer_list<std::string> names) const {
    for (const std::string& name : names) {
      fs::create_directories((folder() / name).parent_path());
      write(name, "");
    }
  }

  /// As on the command line, for the manifests that are read afterwards.
  void set(std::initializer_list<std::string> assignments) {
    Settings settings;
    config_.describe(settings);
    for (const std::string& assignment : assignments) settings.read_override(assignment);
  }

  /// These two are of the last manifest.
  const data::ParseReport& report() const { return report_; }
  std::vector<std::string> warnings() const {
    std::vector<std::string> all = data::unused_column_settings(report_, config_.roles);
    const std::string times = data::unused_times(report_, config_.roles);
    if (!times.empty()) all.push_back(times);
    return all;
  }

 private:
  data::ManifestConfig config_;
  data::ParseReport report_;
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

TEST_F(Manifests, AreToldFromAudioByTheirContent) {
  using namespace std::string_literals;
  constexpr std::size_t kTarMagicOffset = 257;
  for (const std::string& content :
       {R"({"source":"a.wav"})"s, "a.wav\r\n"s, "path,text\na.wav,\x1B[32mhi\n"s,
        "path,text\na.wav,\xBF\xAA\n"s, "\xFF\xFE{\0}\0"s, "PAR1\0\0\0\0\0\0\0\0PAR1"s,
        std::string(kTarMagicOffset, '\0') + "ustar",
        "\x1F\x8B\x08\0\0\0\0\0\0\x03 a gzip that was cut"s})
    EXPECT_TRUE(data::is_manifest(write("test.manifest", content))) << content;
  EXPECT_TRUE(data::is_manifest(folder()));
  EXPECT_TRUE(data::is_manifest(folder() / "part-*"));
}

TEST_F(Manifests, AudioIsNoneOfThemUnderAnyNameOrWhenDamaged) {
  using namespace std::string_literals;
  for (const std::string& content :
       {"RIFF\n\0\0\0WAVE"s, "fLaC\0"s, "NIST_1A\n   1024\n"s, "\x93\x02\xF7"s, ""s}) {
    for (const char* name : {"talk", "talk.txt"})
      EXPECT_FALSE(data::is_manifest(write(name, content))) << content;
  }
  EXPECT_FALSE(data::is_manifest(write("talk.WAV", "<html>not found</html>")));
  EXPECT_FALSE(data::is_manifest(folder() / "absent"));
}

TEST_F(Manifests, BothWaysOfGivingALanguageAreWrittenBackAndThePrefixCounts) {
  const auto all =
      read(R"({"source":"/a","target":"language French<asr_text>oui","language":"de"})");
  ASSERT_EQ(all.size(), 1);
  EXPECT_EQ(all[0].text, "oui");
  EXPECT_EQ(all[0].language.name(), "French");
  EXPECT_EQ(data::to_record(all[0]).at("target"), "language French<asr_text>oui");
  EXPECT_EQ(data::to_record(all[0]).at("language"), "de");
}

TEST_F(Manifests, AQuoteThatTakesInRowsIsFoundForEveryAudioSuffix) {
  EXPECT_THAT([&] { read("path,text\n/a.aiff,\"Well\n/b.aiff,no\"\n"); }, refuses("a quote opens"));
  EXPECT_EQ(read("path,video,text\n/a.wav,a.mp4,\"two\nlines\"\n").size(), 1);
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
    EXPECT_THAT(all[1].complaint(), testing::AllOf(HasSubstr("m:2: "), HasSubstr(cause)));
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
  EXPECT_THAT(read("path,text\n/a,yes, please").front().problem, HasSubstr("3 cells"));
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

TEST_F(Manifests, InAListWithPipesAQuoteIsALetter) {
  const auto all = read("audio|text\n/a|\"Open it,\" she said\n/b|\"Shut it\"\n/c|\"And\n");
  ASSERT_EQ(all.size(), 3);
  EXPECT_EQ(all[0].text, "\"Open it,\" she said");
  EXPECT_EQ(all[1].text, "\"Shut it\"");
  EXPECT_EQ(all[2].text, "\"And");
}

TEST_F(Manifests, SegmentTimesAreKnownUnderTheirUsualNames) {
  for (const char* table :
       {"path,text,start_time,end_time\n/a,x,1.5,4", "path,text,Begin,Stop\n/a,x,1.5,4",
        "path,text,start_ms,end_ms\n/a,x,1500,4000", "path;text;begin_time;end_time\n/a;x;1,5;4,0",
        "path,text,start_ms,duration_ms\n/a,x,1500,2500",
        R"({"audios":["/a"],"query":"<audio>","response":"x","start":1.5,"end":4})"}) {
    const data::AudioSource audio = read(table).front().audio;
    EXPECT_EQ(std::pair(audio.start, audio.end), std::pair(1.5, 4.0)) << table;
    EXPECT_THAT(warnings(), testing::IsEmpty()) << table;
  }
}

TEST_F(Manifests, AUnitInAColumnsNameOutranksTheSetting) {
  set({"data.time_unit=milliseconds"});
  EXPECT_EQ(read("path,text,start,end\n/a,x,1500,4000").front().audio.end, 4);
  EXPECT_EQ(read("path,text,start_sec,end_sec\n/a,x,1.5,4").front().audio.end, 4);
}

TEST_F(Manifests, AnUnusedColumnThatLooksLikeATimeIsDoubtedUntilItIsNamedOrIgnored) {
  read("path,text,start,length\n/a,x,1,2");
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("not used: length.")));
  const std::string table = "path,text,Clip Onset,tmax\n/a,x,1,3";
  EXPECT_EQ(read(table).front().audio.end, -1);
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("not used: clip_onset, tmax.")));
  set({R"(data.ignore_columns=["Clip Onset","tmax"])"});
  read(table);
  EXPECT_THAT(warnings(), testing::IsEmpty());
  set({"data.ignore_columns=[]", "data.start_column=Clip Onset", "data.end_column=tmax"});
  EXPECT_EQ(read(table).front().audio.end, 3);
  EXPECT_THAT(warnings(), testing::IsEmpty());
}

TEST_F(Manifests, EveryColumnCanBeNamedAlsoWhereItIsNested) {
  set({"data.audio_column=a.files.1", "data.text_column=a.said", "data.start_column=t.0",
       "data.duration_column=t.1", "data.channel_column=mic", "data.key_column=id",
       "data.speaker_column=who.name", "data.language_column=who.tongue", "data.prompt_column=text",
       "data.system_column=s", "data.hotwords_column=h"});
  const auto all = read(R"({"a":{"files":["/x","/y"],"said":"hi"},"t":[1,2],"mic":3,"id":7,)"
                        R"("who":{"name":"Ann","tongue":"nl"},"text":"Say","s":"Be","h":["p"]})");
  EXPECT_EQ(data::to_record(all.front()), Json::parse(R"({"source":"/y","target":"hi","start":1,
      "end":3,"channel":3,"key":"7","speaker":"Ann","language":"nl","prompt":"Say","system":"Be",
      "hotwords":"p","written_by":"shardvox"})"));
  EXPECT_THAT(report().left, ElementsAre("a.files.0"));
  EXPECT_THAT(warnings(), testing::IsEmpty());
}

TEST_F(Manifests, ACutsTranscriptCanBeNamedAndANameWithNoEffectIsDoubted) {
  const std::string cut =
      R"({"duration":1,"recording":{"sources":[{"type":"file","source":"/a"}]},)"
      R"("supervisions":[{"text":"x","custom":{"raw":"X!"}}]})";
  set({"data.text_column=custom.raw"});
  EXPECT_EQ(read(cut).front().text, "X!");
  set({"data.text_column=sentence"});
  EXPECT_EQ(read(cut).front().text, "x");
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("data.text_column = sentence has no effect")));
}

TEST_F(Manifests, AColumnThatIsNotOursCanBeSwitchedOff) {
  const std::string table = "file_name,channel,text,prompt\n/a,garden_tv,x,Why?";
  EXPECT_THAT(read(table).front().problem, HasSubstr("data.ignore_columns=channel"));
  set({"data.ignore_columns=channel,prompt"});
  const data::Utterance utterance = read(table).front();
  EXPECT_EQ(utterance.problem + utterance.prompt, "");
  EXPECT_THAT(report().left, ElementsAre("channel", "prompt"));
}

TEST_F(Manifests, EachKindOfChatGivesItsPromptWithoutTheAudio) {
  for (const char* chat : {R"({"audios":["/a"],"query":"<audio>Say.","response":"x"})",
                           R"({"audios":["/a"],"query":"Say.","response":"x"})",
                           R"({"query":"<audio>/a</audio>Say.","response":"x"})",
                           R"({"conversations":[{"from":"human","value":"Say."},
               {"from":"human","type":"audio","value":"/a"},{"from":"gpt","value":"x"}]})",
                           R"({"messages":[{"role":"user","content":[{"type":"audio","audio":"/a"},
               {"type":"text","text":"Say."}]},{"role":"assistant","content":"x"}]})"}) {
    EXPECT_EQ(data::to_record(read(fmt::format("[{}]", chat)).front()),
              Json({{"source", "/a"},
                    {"target", "x"},
                    {"prompt", "Say."},
                    {"prompt_is_instruction", true},
                    {"written_by", "shardvox"}}))
        << chat;
  }
}

TEST_F(Manifests, AChatThatIsNotOneUtteranceIsRefused) {
  for (const auto& [chat, cause] : std::map<std::string, std::string>{
           {R"({"audios":["/a","/b"],"query":"<audio>","response":"x"})", "one recording"},
           {R"({"audios":["/a"],"query":"<audio><audio>","response":"x"})", "audio once"},
           {R"({"query":"Say.","response":"x"})", "audio once"},
           {R"({"audios":["/a"],"query":"","response":"x","history":[["a","b"]]})", "each turn"}})
    EXPECT_THAT(read(chat).front().problem, HasSubstr(cause));
}

TEST_F(Manifests, CommonVoicesQuestionIsNoPrompt) {
  EXPECT_EQ(read("audio_file\tprompt_id\tprompt\ttranscription\n/a\t7\tWhy?\tx").front().prompt,
            "");
}

TEST_F(Manifests, AFileNameMatchesWhetherItsAccentsAreComposedOrNot) {
  const std::string composed = "caf\u00E9";
  const std::string decomposed = "cafe\u0301";
  for (const auto& [stored, typed] : {std::pair{composed, decomposed}, {decomposed, composed}}) {
    const fs::path audio = folder() / stored / "wavs" / (stored + ".wav");
    touch({audio});
    write(stored + "/m", fmt::format("path,text\n{0}/wavs/{0}.wav,x", typed));
    write(stored + "/ljspeech", typed + "|x");
    write(fmt::format("{}/wavs/{}.txt", stored, typed), "x");
    for (const char* name : {"m", "ljspeech", "wavs"}) {
      const data::Utterance utterance = read_path(folder() / typed / name).front();
      EXPECT_EQ(utterance.audio.path, audio) << name;
      EXPECT_EQ(utterance.problem, "") << name;
    }
    fs::remove_all(folder() / stored);
  }
}

TEST_F(Manifests, LjspeechsFirstRowIsNotTakenForATitleWhenItsClipIsMissing) {
  touch({"wavs/b.wav"});
  const auto all = read("id|text\na|1 cat|one cat\nb|2 cats|two cats\n");
  ASSERT_EQ(all.size(), 2);
  EXPECT_EQ(all[0].line, 2);
  EXPECT_EQ(all[1].text, "two cats");
}

TEST_F(Manifests, APublishedFolderGivesItsSpeakersAndWhatLacksItsOtherHalf) {
  touch({"libri/12/3/12-3-0.flac", "libri/12/3/12-3-1.flac"});
  write("libri/12/3/12-3.trans.txt", "12-3-0 YES\n12-3-2 NO\n");
  const auto libri = read_path(folder() / "libri");
  ASSERT_EQ(libri.size(), 3);
  EXPECT_EQ(libri[0].speaker, "12");
  EXPECT_THAT(libri[1].complaint(), HasSubstr("12-3-1.flac: it has no transcript"));
  EXPECT_THAT(libri[2].complaint(), HasSubstr("trans.txt:2: 12-3-2 has a transcript and no audio"));

  touch({"wav/train/S1/a.wav", "wav/train/S1/b.wav", "wav/test/S2/c.wav", "transcript/all.txt"});
  write("transcript/all.txt", "a 开门\nc 关窗\n");
  const auto aishell = read_path(folder() / "wav/train");
  ASSERT_EQ(aishell.size(), 1);
  EXPECT_EQ(aishell[0].speaker, "S1");
  EXPECT_THAT(report().warnings, ElementsAre(testing::Key(HasSubstr("is left out"))));
  EXPECT_THAT([&] { read_path(folder() / "wav"); }, refuses("several splits"));
}

TEST_F(Manifests, AnArchiveEntryThatIsNotAudioIsNamedForWhatItIs) {
  using namespace std::string_literals;
  write("a.ark", "a \0BFM 0123456789ab RIFF\x7F\0\0\0WAVEfmt 0000"s);
  // The first key is how a Parquet file starts.
  write("train_text.txt", "PAR1 x\nb x\nc x\nd x");
  const auto all = read("PAR1 a.ark:2\nb a.ark:20\nc a.ark:7\nd a.ark:99", "train_wav.scp");
  ASSERT_EQ(all.size(), 4);
  EXPECT_THAT(all[0].problem, HasSubstr("such as features"));
  EXPECT_THAT(all[1].problem, HasSubstr("is truncated"));
  EXPECT_THAT(all[2].problem, HasSubstr("no audio starts at"));
  EXPECT_THAT(all[3].problem, HasSubstr("past the archive's end"));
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
