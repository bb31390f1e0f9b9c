// What a task tells the trainer: which way its metrics point, and what a resume must keep.
#include <gmock/gmock.h>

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
  const auto score =
      Json::parse(R"({"set":"dev","examples":3,"data":"","values":{"accuracy":7,"wer":31}})")
          .get<checkpoint::Score>();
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

TEST(Invariants, AreFoundUnderTheirFormerIds) {
  const train::Identity stored{{"a sentence", "1"}};
  EXPECT_THAT(labels_changed(stored, {{.id = "a", .value = "1", .former_id = "a sentence"}}),
              IsEmpty());
  EXPECT_THAT(labels_changed(stored, {{.id = "a", .value = "2", .former_id = "a sentence"}}),
              ElementsAre("a"));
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
