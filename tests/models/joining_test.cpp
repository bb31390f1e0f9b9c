#include "models/llm_asr/families/whisper/joining.h"

#include <gmock/gmock.h>

#include "tests/support/letter_tokenizer.h"

namespace shardvox::asr {
namespace {

class Joining : public testing::Test {
 protected:
  static constexpr int64_t kWindowSeconds = 7;
  static constexpr int64_t kContext = 199;

  static formats::Tokenizer whisper_tokenizer() {
    std::vector<std::string> specials{
        "<|endoftext|>",   "<|startoftranscript|>", "<|en|>",
        "<|nl|>",          "<|translate|>",         "<|transcribe|>",
        "<|startofprev|>", "<|nospeech|>",          "<|notimestamps|>"};
    constexpr int64_t kTimestampsPerSecond = 50;
    for (int64_t tick = 0; tick <= kWindowSeconds * kTimestampsPerSecond; ++tick)
      specials.push_back(fmt::format("<{}>", static_cast<double>(tick) / kTimestampsPerSecond));
    return letter_tokenizer(specials);
  }

  /// Speech in English after a pause of one second.
  static Spoken speech(const std::string& text, int64_t seconds, const std::string& hotwords = "") {
    return {{.text = text,
             .hotwords = hotwords,
             .language = {.from_prefix = "en"},
             .samples = seconds * data::kSampleRate},
            data::kSampleRate};
  }

  const TimedPrompt& prompt() const { return dynamic_cast<const TimedPrompt&>(*resolved.prompt); }

  /// The first window starts with no pause.
  std::vector<Example> windows_of(std::vector<Spoken> all, int64_t tokens = kContext,
                                  const std::vector<Segment>& earlier = {}) const {
    all.front().pause = 0;
    return cut_into_windows(
        all, prompt(), {kWindowSeconds * data::kSampleRate, tokens},
        [&](const Spoken&, std::uint64_t) { return earlier; }, /*key=*/3);
  }

  std::string answer_of(const Example& window) const {
    return tokenizer.raw_text_of(window.turn.answer);
  }

  formats::Tokenizer tokenizer = whisper_tokenizer();
  ResolvedPrompt resolved =
      whisper_prompt({Json::object(), "no file"}, tokenizer.size(), kContext)(tokenizer, {});
};

TEST_F(Joining, EachUtteranceLiesBetweenItsTimestamps) {
  const std::vector<Example> windows = windows_of({speech("a", 1), speech("b", 3)});
  ASSERT_EQ(windows.size(), 1);
  EXPECT_EQ(answer_of(windows[0]), "<|en|><|transcribe|><0>a<1><2>b<5><|endoftext|>");
  EXPECT_EQ(windows[0].clips.at(1).offset, 2 * data::kSampleRate);
}

TEST_F(Joining, AnUtteranceThatCrossesTheEndIsMarkedAndStartsTheNextWindow) {
  const std::vector<Example> windows = windows_of({speech("a", 3), speech("b", 5)});
  ASSERT_EQ(windows.size(), 2);
  EXPECT_EQ(answer_of(windows[0]), "<|en|><|transcribe|><0>a<3><4><|endoftext|>");
  EXPECT_EQ(answer_of(windows[1]), "<|en|><|transcribe|><0.8>b<5.8><|endoftext|>");
}

TEST_F(Joining, AWindowHasOneLanguage) {
  std::vector<Spoken> all{speech("a", 1), speech("b", 1), speech("c", 1)};
  all[1].utterance.language.from_prefix = "nl";
  const std::vector<Example> windows = windows_of(all);
  ASSERT_EQ(windows.size(), 2);
  EXPECT_EQ(answer_of(windows[0]), "<|en|><|transcribe|><0>a<1><2>c<3><|endoftext|>");
  EXPECT_THAT(answer_of(windows[1]), testing::StartsWith("<|nl|>"));
}

TEST_F(Joining, TextThatLeavesNoRoomForTimestampsGoesWithout) {
  const std::vector<Example> windows = windows_of({speech("abc", 1)}, /*tokens=*/8);
  ASSERT_EQ(windows.size(), 1);
  EXPECT_EQ(answer_of(windows[0]), "<|en|><|transcribe|><|notimestamps|>abc<|endoftext|>");
}

TEST_F(Joining, AHotwordInsideAnotherIsKeptButARepeatedOneIsNot) {
  const std::vector<Example> windows =
      windows_of({speech("a", 1, "Anna"), speech("b", 1, "Ann"), speech("c", 1, "Anna")});
  ASSERT_EQ(windows.size(), 1);
  EXPECT_EQ(tokenizer.raw_text_of(windows[0].turn.before),
            "<|startofprev|> Anna, Ann<|startoftranscript|>");
}

TEST_F(Joining, EarlierSegmentsKeepTheirTimestampsAndFollowTheHotwords) {
  const std::vector<Example> windows =
      windows_of({speech("a", 1, "Ann")}, kContext, {{5, 7, "b"}, {1, 3, "c"}});
  ASSERT_EQ(windows.size(), 1);
  EXPECT_EQ(tokenizer.raw_text_of(windows[0].turn.before),
            "<|startofprev|> Ann<5>b<7><1>c<3><|startoftranscript|>");
}

TEST_F(Joining, DecodingLeavesASegmentWithNoEndForTheNextWindow) {
  const TimedText timed = prompt().segments_of(
      tokenizer.encode("<1>a<3><4>b", formats::Tokenizer::Specials::recognised));
  EXPECT_THAT(timed.segments, testing::ElementsAre(testing::FieldsAre(1, 3, "a")));
  EXPECT_EQ(timed.unfinished_from, 3);
}

}  // namespace
}  // namespace shardvox::asr
