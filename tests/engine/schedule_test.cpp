#include "engine/zero/schedule.h"

#include <gmock/gmock.h>
#include "engine/base/error.h"

namespace shardvox::tests {
namespace {

TEST(Schedule, OfThreeUnitsIsTheOneInTheManual) {
  nn::Model model(0);
  for (const std::string name : {"A", "B", "C"})
    model.add_parameter(model.add_unit(name), name, constant_weight({7}, 0)).trainable =
        name != "A";
  const auto blocks = zero::lay_out(model, /*bucket_elements=*/1, /*ranks=*/2, false);

  constexpr std::array kVerbs{"fetch",    "acquire", "release", "forward",
                              "backward", "open",    "reduce",  "finish"};
  std::vector<std::string> steps;
  for (const zero::Action& action : zero::plan_round(model, blocks, {.stage = 3}, /*train=*/true)) {
    const std::string_view names = action.runs_a_unit() ? "ABC" : "abc";
    steps.push_back(fmt::format("{} {}", kVerbs.at(static_cast<std::size_t>(action.kind)),
                                names.at(action.index)));
  }
  EXPECT_EQ(fmt::format("{}", fmt::join(steps, ", ")),
            "fetch a, fetch b, acquire a, forward A, release a, "
            "fetch c, acquire b, forward B, release b, "
            "fetch b, acquire c, forward C, "
            "open c, backward C, release c, finish c, "
            "acquire b, open b, backward B, release b, finish b");
}

}  // namespace
}  // namespace shardvox::tests
