#include "models/llm_asr/decoding/label_loss.h"

namespace shardvox::asr {
namespace {

void ask_for_own_text(const SpeechLlm& llm, Example& example, Hypothesis& hypothesis) {
  data::Utterance& utterance = example.utterance;
  if (llm.prompt().needs_language() && !llm.prompt().languages().has_own(utterance.language))
    utterance.language.from_column = hypothesis.language;
  data::fill_or_note(utterance, [&] {
    example.turn = llm.prompt().for_training(utterance);
    llm.check(example);
  });
  if (utterance.problem.empty()) return;
  hypothesis.problem = utterance.problem;
  // Its audio is in the batch all the same, so it gets an answer that fits, of any one token.
  example.turn = llm.prompt().for_decoding(utterance);
  example.turn.answer = {0};
}

}  // namespace

void add_label_losses(const SpeechLlm& llm, std::vector<Example> examples, SpeechBatch& batch,
                      const nn::Activations& audio, const Forward& forward,
                      const std::vector<Hypothesis*>& hypotheses) {
  for (std::size_t i = 0; i < examples.size(); ++i)
    ask_for_own_text(llm, examples[i], *hypotheses[i]);
  batch.text = llm.pack_text(examples, batch.audio.features.device());
  const at::Tensor losses =
      nn::Vocabulary::label_losses(forward(llm.text_units(), batch, audio).chain).cpu();
  int64_t first = 0;
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const int64_t labels = std::ssize(examples[i].turn.answer);
    hypotheses[i]->label_loss = losses.narrow(0, first, labels).mean().item<double>();
    first += labels;
  }
}

}  // namespace shardvox::asr
