#include "models/llm_asr/weights/blend.h"

#include "engine/base/log.h"

namespace shardvox::asr {
namespace {

Weight interpolate(const Weight& from, const Weight& to, double share) {
  return {from.shape, from.origin, [=](int64_t first, std::span<float> values) {
            std::vector<float> targets(values.size());
            from.read(first, values);
            to.read(first, targets);
            for (std::size_t i = 0; i < values.size(); ++i)
              values[i] = std::lerp(values[i], targets[i], static_cast<float>(share));
          }};
}

}  // namespace

void blend_with_base(SpeechLlm& llm, double share) {
  Weights targets;
  for (const Base& base : llm.family().bases) targets.merge(llm.weights_of(base));
  bool blended = false;
  std::set<std::string> without_base;
  for (nn::Parameter& parameter : llm.model().parameters()) {
    if (parameter.origin != nn::Parameter::Origin::loaded) continue;
    const std::string& name = parameter.name;
    // An adapter's product is linear in this one of its factors.
    if (name.ends_with(lora::kUp) || name.ends_with(lora::kFirstUp))
      targets[name] = constant_weight(parameter.source.shape, 0);
    if (targets.contains(name)) {
      parameter.source = interpolate(parameter.source, targets.at(name), share);
      blended = true;
    } else if (!parameter.adapter) {
      without_base.insert(name);
    }
  }
  if (!blended)
    throw InputError(
        "--blend: this MODEL has no changes to a base, as a pretrained model or a merged export "
        "has none; give the run's final/");
  if (!without_base.empty())
    log::info("--blend leaves what has no base as it was trained: {}",
              list_some({without_base.begin(), without_base.end()}, /*most=*/4));
}

}  // namespace shardvox::asr
