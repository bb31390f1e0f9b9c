#include "engine/optim/config.h"

namespace shardvox::optim {

void Group::describe(Settings& settings) {
  settings.add("match", match, "A dotted prefix of parameter names, or a pattern with *.");
  settings.add("lr", lr, "The peak learning rate of the matched parameters.").at_least(0);
  settings.add("weight_decay", weight_decay, "The weight decay of the matched parameters.")
      .at_least(0);
  settings
      .add("lr_share", lr_share,
           "The matched parameters' rate as a share of `optim.lr`, or of the group's own `lr`.")
      .at_least(0);
}

void Config::describe(Settings& settings) {
  settings.add("optim.kind", kind, {"adamw", "adam"},
               "AdamW decays the weights; Adam adds the decay to the gradient.");
  settings.add("optim.lr", lr, "The peak learning rate.").at_least(0);
  Settings::Key& key =
      settings.add("optim.betas", betas, "The decay rates of the two moments.").fraction();
  key.check = [each = key.check](const Given& given) {
    if (!given.value.is_array() || given.value.size() != 2) given.refuse("a list of two numbers");
    each(given);
  };
  settings.add("optim.eps", eps, "Adam's epsilon, which is added to the root of the second moment.")
      .at_least(1e-30);
  settings
      .add("optim.weight_decay", weight_decay,
           "The weight decay. It applies to every trainable parameter, as in PyTorch.")
      .at_least(0);
  settings.add("optim.groups", groups,
               "Tables of `match`, `lr` or its `lr_share` of `optim.lr`, and `weight_decay`. Where "
               "several match a parameter, the later wins.");
}

}  // namespace shardvox::optim
