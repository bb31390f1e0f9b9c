#include "models/llm_asr/decoding/search.h"

#include <gmock/gmock.h>

#include "models/llm_asr/prompts/template_prompt.h"
#include "tests/support/letter_tokenizer.h"

namespace shardvox::asr {
namespace {

class BeamSearch : public testing::Test {
 protected:
  /// The candidates after each text that the search may reach.
  using Choices = std::map<std::string, Candidates>;

  Decoded run(const Choices& choices, const DecodeConfig& config, int64_t limit = 9) const {
    Search search(*resolved.prompt, {}, /*prompt_rows=*/3, limit, config);
    while (!search.done()) {
      std::vector<Candidates> candidates;
      for (const Search::Beam& beam : search.beams())
        candidates.push_back(choices.at(tokenizer.decode(beam.tokens)));
      search.extend(candidates);
    }
    return search.result();
  }

  std::string text_of(const Decoded& decoded) const { return tokenizer.decode(decoded.tokens); }

  formats::Tokenizer tokenizer = letter_tokenizer({"<end>"});
  int64_t stop = *tokenizer.find("<end>");
  ResolvedPrompt resolved = template_prompt({.text = "{audio}"}, stop)(tokenizer, {});
  Choices repeating{{"", {{-1, 'a'}}}, {"a", {{-1, 'a'}}}, {"aa", {{-1, 'a'}}}};
};

TEST_F(BeamSearch, ASecondBeamFindsWhatGreedyDecodingMisses) {
  const Choices choices{{"", {{-1, 'a'}, {-2, 'b'}}}, {"a", {{-5, stop}}}, {"b", {{-1, stop}}}};
  EXPECT_EQ(text_of(run(choices, {.beams = 1})), "a");
  const Decoded best = run(choices, {.beams = 2});
  EXPECT_EQ(text_of(best), "b");
  EXPECT_FALSE(best.cut);
  EXPECT_THAT(best.likelihood, testing::FieldsAre(-3, 2));
}

TEST_F(BeamSearch, TheLengthPenaltyDecidesBetweenAShortAndALongEnding) {
  const Choices choices{{"", {{-1, 'a'}, {-2, stop}}}, {"a", {{-2, stop}}}};
  EXPECT_EQ(text_of(run(choices, {.beams = 2, .length_penalty = 0})), "");
  EXPECT_EQ(text_of(run(choices, {.beams = 2, .length_penalty = 1})), "a");
}

TEST_F(BeamSearch, ATranscriptIsCutAtTheLimit) {
  const Decoded decoded = run(repeating, {}, /*limit=*/3);
  EXPECT_EQ(text_of(decoded), "aaa");
  EXPECT_TRUE(decoded.cut);
}

TEST_F(BeamSearch, ALoopEndsTheTranscriptAndIsKeptOnce) {
  const Decoded decoded = run(repeating, {.max_repeats = 2});
  EXPECT_EQ(text_of(decoded), "a");
  EXPECT_TRUE(decoded.cut);
}

}  // namespace
}  // namespace shardvox::asr
