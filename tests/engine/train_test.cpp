// What a task tells the trainer: which way its metrics point, and what a resume must keep.
#include <gmock/gmock.h>

#include "engine/checkpoint/upgrade.h"
#include "engine/train/identity.h"

namespace shardvox::tests {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Metric, IsBetterHighOnlyIfItsTaskSaysSoAlsoOnceStored) {
  const checkpoint::Score score{
      .set = "dev", .values = {{"bleu", 31}, {"accuracy", 7}}, .maximised = {"bleu"}};
  for (const checkpoint::Score& each : {score, Json(score).get<checkpoint::Score>()}) {
    EXPECT_EQ(checkpoint::Metric("bleu").badness({each}), -31);
    EXPECT_EQ(checkpoint::Metric("accuracy").badness({each}), 7);
  }
}

TEST(Metric, AStoredScoreThatDoesNotSayMaximisesAccuracyAlone) {
  const Json index = checkpoint::upgrade_index(Json::parse(
      R"({"scores":[{"set":"dev","examples":3,"data":"","values":{"accuracy":7,"wer":31}}]})"));
  const auto score = index.at("scores").at(0).get<checkpoint::Score>();
  EXPECT_EQ(checkpoint::Metric("accuracy").badness({score}), -7);
  EXPECT_EQ(checkpoint::Metric("wer").badness({score}), 31);
}

std::vector<std::string> labels_changed(const train::Identity& stored,
                                        const std::vector<train::Invariant>& invariants) {
  std::vector<std::string> labels;
  for (const train::Change& change : train::changed_since(stored, invariants))
    labels.push_back(change.what);
  return labels;
}

TEST(Invariants, AreStoredByIdSoThatALabelMayChange) {
  const train::Identity stored = train::to_identity({{.id = "a", .label = "old", .value = "1"}});
  EXPECT_THAT(labels_changed(stored, {{.id = "a", .label = "new", .value = "1"}}), IsEmpty());
  EXPECT_THAT(labels_changed(stored, {{.id = "a", .label = "new", .value = "2"}}),
              ElementsAre("new"));
}

TEST(Upgrade, GivesTheFirstReleasesInvariantsTheirIds) {
  const train::Identity stored{{"the training data (data.train)", "1"},
                               {"the order of batches (seed, data.batch_size)", "2"},
                               {"the frozen weights of the decoder", "3"},
                               {"lora.alpha in the encoder", "4"},
                               {"model.prompt", "5"},
                               {"rows in the table", "6"}};
  const train::Identity expected{
      {"data.train", "1"},         {"data.order", "2"},   {"frozen_weights.decoder", "3"},
      {"lora.alpha.encoder", "4"}, {"model.prompt", "5"}, {"rows in the table", "6"}};
  EXPECT_EQ(checkpoint::upgrade_index({{"identity", stored}}).at("identity"), Json(expected));
}

TEST(Upgrade, LeavesACurrentOrDamagedIndexAsItIs) {
  for (const char* text :
       {"{}", R"({"identity":3,"progress":[1],"scores":["a"],"start_scores":null})",
        R"({"progress":{"step":5,"scheduled_steps":3,"best_method":"a"}})",
        R"({"scores":[{"maximised":[],"method":"a"}]})"})
    EXPECT_EQ(checkpoint::upgrade_index(Json::parse(text)), Json::parse(text));
}

TEST(Invariants, ANewOneStopsAnOldRunOnlyAwayFromItsDefault) {
  EXPECT_THAT(labels_changed({}, {{.id = "a", .value = "1", .when_absent = "1"}}), IsEmpty());
  EXPECT_THAT(labels_changed({}, {{.id = "a", .value = "2", .when_absent = "1"}}),
              ElementsAre("a"));
}

TEST(Invariants, OneThatHasGoneIsAChange) {
  EXPECT_THAT(labels_changed({{"a", "1"}}, {}), ElementsAre("a"));
}

}  // namespace
}  // namespace shardvox::tests
