// A Whisper encoder and a language model, each from its own files, with a projector between.
#include "models/llm_asr/encoders/whisper.h"
#include "models/llm_asr/families/family.h"

namespace shardvox::asr {
namespace {

/// The file may hold the whole of Whisper, WhisperModel, or the encoder alone.
Naming whisper_naming(const Weights& stored) {
  for (const std::string start : {"model.encoder.", "encoder."}) {
    const auto found = stored.lower_bound(start);
    if (found != stored.end() && found->first.starts_with(start))
      return {{{start, {"encoder."}}, {"", {}}}};
  }
  return {{{"", {"encoder."}}}};
}

}  // namespace

Family open_composed(const Architecture& architecture, Activity& activity) {
  if (architecture.encoder.text.empty() && architecture.decoder.text.empty())
    throw InputError("no model is set; give model.pretrained, or model.encoder and model.decoder");
  const hub::Repository encoder("model.encoder", architecture.encoder, architecture.shapes_only,
                           activity);
  const hub::Repository decoder("model.decoder", architecture.decoder, architecture.shapes_only,
                           activity);
  const auto add_tower = [architecture, config = encoder.json("config.json"),
                          front_end = read_front_end(encoder)](nn::Model& model, int64_t width) {
    const StackProjector projector{
        architecture.stack, architecture.projector == "linear" ? 0 : architecture.projector_hidden,
        width, architecture.partial_stack == "drop", architecture.projected_states == "all"};
    return std::make_unique<WhisperTower>(
        model, config, front_end, architecture.window == Architecture::Window::padded, projector);
  };
  const Weights whisper = encoder.weights();
  return {.bases = {{"model.encoder", encoder, whisper, whisper_naming(whisper)},
                    {"model.decoder", decoder, decoder.weights(), {{{"", {"decoder."}}}}}},
          .decoder = decoder.json("config.json"),
          .add_tower = add_tower,
          .prompt = {"USER: {audio} {prompt:Transcribe speech to text.}{hotwords? Hotwords: "
                     "%s.}\nASSISTANT: "},
          .scopes = {"decoder", "encoder"}};
}

}  // namespace shardvox::asr
