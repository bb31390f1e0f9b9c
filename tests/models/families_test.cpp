#include <gmock/gmock.h>

#include "models/llm_asr/families/registry.h"

namespace shardvox::asr {
namespace {

class FamilyKeys : public testing::Test {
 protected:
  FamilyKeys() { architecture.describe(settings); }

  Architecture architecture;
  Settings settings;
};

TEST_F(FamilyKeys, OnlyTheOwnerTakesAKeyThatIsSet) {
  settings.read_override("model.task=translate");
  EXPECT_NO_THROW(architecture.family_options.refuse_all_but("Whisper"));
  EXPECT_THAT([&] { architecture.family_options.refuse_all_but("Voxtral"); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("model.task is for Whisper")));
}

TEST_F(FamilyKeys, AnyFamilyTakesTheDefaultsThatStoredModelsHold) {
  const Json stored = Architecture().to_json();
  ASSERT_EQ(stored.at("model.projector.kind"), "stack");
  settings.read_defaults({stored, "model.json", {}});
  EXPECT_NO_THROW(architecture.family_options.refuse_all_but("Whisper"));
}

TEST_F(FamilyKeys, AnyFamilyTakesAKeyThatChangesOnlyScores) {
  settings.read_override("model.cut_hotwords=true");
  EXPECT_NO_THROW(architecture.family_options.refuse_all_but("Voxtral"));
}

TEST_F(FamilyKeys, SettingsStayBoundThroughAnAssignmentAndLeaveACopyAlone) {
  settings.read_override("model.projector.stack=3");
  const Architecture copy = architecture;
  architecture = Architecture();
  EXPECT_EQ(settings.to_json().at("model.projector.stack"), 5);
  settings.read_override("model.projector.stack=7");
  EXPECT_EQ(architecture.to_json().at("model.projector.stack"), 7);
  EXPECT_EQ(copy.to_json().at("model.projector.stack"), 3);
}

TEST(ExportFormats, OneThatAModelLacksIsRefusedWithTheFamiliesThatHaveIt) {
  const Family family;
  EXPECT_EQ(find_export_format(family, "transformers").name, "transformers");
  EXPECT_THAT([&] { find_export_format(family, "funasr"); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("FunASR takes Fun-ASR-Nano")));
}

}  // namespace
}  // namespace shardvox::asr
