#include "models/llm_asr/prompts/template_prompt.h"

#include <gmock/gmock.h>

#include "tests/support/letter_tokenizer.h"

namespace shardvox::asr {
namespace {

class Templates : public testing::Test {
 protected:
  ResolvedPrompt resolve(const std::string& text, const Architecture& architecture = {}) const {
    return template_prompt({.text = text, .stop_token = "<end>"}, std::nullopt)(tokenizer,
                                                                                architecture);
  }

  /// With "|" for the audio.
  std::string filled(const std::string& text, const data::Utterance& utterance) const {
    const Turn turn = resolve(text).prompt->for_decoding(utterance);
    return tokenizer.raw_text_of(turn.before) + "|" + tokenizer.raw_text_of(turn.after);
  }

  formats::Tokenizer tokenizer = letter_tokenizer({"<end>", "<|im_end|>"});
};

TEST_F(Templates, AFieldTakesItsDefaultOnlyIfTheUtteranceHasNone) {
  EXPECT_EQ(filled("{prompt:Say}{audio}!", {}), "Say|!");
  EXPECT_EQ(filled("{prompt:Say}{audio}!", {.prompt = "Write"}), "Write|!");
}

TEST_F(Templates, ConditionsNest) {
  const std::string text = "{prompt}{hotwords?{prompt? }[%s]}{audio}";
  EXPECT_EQ(filled(text, {}), "|");
  EXPECT_EQ(filled(text, {.hotwords = "Ann"}), "[Ann]|");
  EXPECT_EQ(filled(text, {.prompt = "Say", .hotwords = "Ann"}), "Say [Ann]|");
}

TEST_F(Templates, BracesAroundNoFieldAreText) {
  EXPECT_EQ(filled("{other} %s {audio}{", {}), "{other} %s |{");
}

TEST_F(Templates, OnlyTheTemplateCanSpellASpecialToken) {
  const Turn turn = resolve("{prompt}{audio}<end>").prompt->for_decoding({.prompt = "<end>"});
  EXPECT_THAT(turn.before, testing::ElementsAre('<', 'e', 'n', 'd', '>'));
  EXPECT_THAT(turn.after, testing::ElementsAre(*tokenizer.find("<end>")));
}

TEST_F(Templates, MalformedOnesAreRefused) {
  for (const char* text : {"no audio", "{audio}{audio}", "{prompt:{audio}}", "{audio}{prompt:open"})
    EXPECT_THROW(resolve(text), InputError) << text;
}

TEST_F(Templates, AnAnswerEndsInTheStopToken) {
  EXPECT_EQ(tokenizer.raw_text_of(resolve("{audio}").prompt->for_training({.text = "yes"}).answer),
            "yes<end>");
}

TEST_F(Templates, APresetResolvesToItsTextAndItsStopToken) {
  const Json settings = resolve("{audio}", {.prompt = "chatml"}).settings;
  EXPECT_THAT(settings.at("model.prompt").get<std::string>(), testing::StartsWith("<|im_start|>"));
  EXPECT_EQ(settings.at("model.stop_token"), "<|im_end|>");
}

}  // namespace
}  // namespace shardvox::asr
