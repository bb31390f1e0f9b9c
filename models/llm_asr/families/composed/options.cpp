#include "models/llm_asr/families/composed/options.h"

#include "models/llm_asr/projectors/osum.h"
#include "models/llm_asr/projectors/transformer.h"

namespace shardvox::asr {

void ComposedOptions::describe(Settings& settings) {
  settings.add("model.encoder_window", window, {"30s", "exact"},
               "Whisper encodes each utterance padded to 30 s, as it was trained, or only its "
               "own frames, which is far faster. The other encoders never pad.");
  settings.add("model.projector.kind", projector,
               {"stack", "linear", "voxtral", "transformer", "osum"},
               "Every projector joins encoder states. `stack` then applies linear, ReLU, linear, "
               "and `linear` one layer. `transformer` is `stack` with FunASR's transformer blocks "
               "after it, and `osum` OSUM's adapter. With Whisper, `voxtral` is the one that "
               "transformers and llama.cpp can serve.");
  settings
      .add("model.projector.layers", layers,
           "The projector's transformer blocks. By default 2, or for `osum` 4.")
      .between(0, 64);
  settings
      .add("model.projector.heads", heads,
           "The attention heads of the projector's blocks. By default 8, or for `osum` 4.")
      .between(1, 1024);
  partial_stack.describe_as(
      "model.projector.partial", settings,
      "What becomes of an utterance's last stack if it is not full. By default it is padded.");
  projected_states.describe_as("model.projector.states", settings,
                               "With a 30 s window, whether the padding's states become tokens "
                               "too. By default they do not.");
  settings.add("model.projector.stack", stack, "How many encoder states become one token.")
      .between(1, 1500);
  settings
      .add("model.projector.hidden", hidden,
           "The width between the projector's two layers, or for `osum` inside its blocks' "
           "feed-forward layers.")
      .between(1, 1 << 20);
  settings.declare(Effect::resolved, {"model.encoder_window", "model.projector."});
}

void ComposedOptions::check() const {
  using Kind = ProjectorKind;
  const ComposedOptions defaults;
  const bool has_blocks = projector == Kind::transformer || projector == Kind::osum;
  if (!has_blocks && (layers || heads))
    throw InputError(
        "model.projector.layers and .heads need model.projector.kind = transformer or osum");
  if (projector == Kind::osum && (stack != defaults.stack || partial_stack.value))
    throw InputError(
        "the osum projector makes a token of each 4 states; leave out model.projector.stack and "
        ".partial");
  if (projector == Kind::voxtral && hidden != defaults.hidden)
    throw InputError(
        "the voxtral projector is as wide as the decoder; leave out model.projector.hidden");
}

int64_t ComposedOptions::block_heads() const {
  return heads.value_or(projector == ProjectorKind::osum ? kOsumHeads : kDefaultAdaptorHeads);
}

}  // namespace shardvox::asr
