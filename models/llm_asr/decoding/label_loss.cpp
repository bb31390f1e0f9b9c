#include "models/llm_asr/decoding/label_loss.h"

namespace shardvox::asr {

std::vector<double> label_losses(const SpeechLlm& llm, const std::vector<Example>& examples,
                                 SpeechBatch& batch, const nn::Activations& audio,
                                 Activity& activity) {
  batch.text = llm.pack_text(examples, batch.audio.features.device());
  const at::Tensor hidden = llm.hidden_states(batch, audio, activity);
  std::vector<double> losses;
  int64_t first = 0;
  // An example at a time, since all their logits together could outweigh the model.
  for (const Example& example : examples) {
    const int64_t labels = std::ssize(example.turn.answer);
    const at::Tensor logits = llm.decoder().logits(hidden.narrow(0, first, labels));
    const at::Tensor targets = batch.text.targets.narrow(0, first, labels).unsqueeze(1);
    losses.push_back(-logits.log_softmax(1).gather(1, targets).mean().item<double>());
    first += labels;
  }
  return losses;
}

}  // namespace shardvox::asr
