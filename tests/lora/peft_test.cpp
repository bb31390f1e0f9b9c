#include "lora/peft.h"

#include "tests/support/files.h"

namespace shardvox::tests {
namespace {

class PeftFolder : public InAFolder {};

TEST_F(PeftFolder, ALayersOwnRankDoesNotSpreadToOneWhoseNameEndsInIt) {
  const lora::Spec spec{.rank = 3,
                        .alpha = 7,
                        .modules = {"m.q", "m.inner.q"},
                        .ranks = {{"m.q", 5}},
                        .alphas = {{"m.q", 11}}};
  lora::PeftAdapter adapter{.specs = {{"m", spec}}};
  for (const std::string& layer : spec.modules) {
    adapter.weights[layer + lora::kDown] = constant_weight({spec.rank_of(layer), 9}, 1);
    adapter.weights[layer + lora::kUp] = constant_weight({9, spec.rank_of(layer)}, 1);
  }
  const auto without_scope = [](const std::string& name) {
    return name.substr(name.find('.') + 1);
  };
  lora::write_peft(folder(), adapter, "base", without_scope);

  const lora::PeftAdapter read =
      lora::read_peft(folder(), {.layers = {"m.q", "m.inner.q"}},
                      [](const std::string& name) { return "m." + name; });
  EXPECT_EQ(read.specs.at("m").ranks, spec.ranks);
  EXPECT_EQ(read.specs.at("m").alphas, spec.alphas);
}

}  // namespace
}  // namespace shardvox::tests
