#include "models/llm_asr/config.h"

#include "models/llm_asr/families/registry.h"

namespace shardvox::asr {
namespace {

/// "A, B or C".
std::string names_of_whole_families() {
  std::vector<std::string> names;
  for (const FamilyEntry& entry : whole_families()) names.push_back(entry.name);
  return fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

}  // namespace

void Architecture::describe(Settings& settings) {
  settings.add("model.pretrained", pretrained,
               fmt::format("A whole model, {}: a folder, a hub name (optionally `@revision`, and "
                           "after `ms://` on ModelScope) or an rclone remote.",
                           names_of_whole_families()));
  settings.add("model.encoder", encoder,
               "The Whisper, wav2vec 2.0, HuBERT or WavLM model of a composed speech LLM: a "
               "folder, a hub name or a remote.");
  settings.add("model.decoder", decoder,
               "The Llama, Qwen2 or Qwen3 model that goes with `model.encoder`.");
  settings.add("model.prompt", prompt,
               "The text before the transcript, with `{audio}` where the speech goes, or one of "
               "`chatml`, `llama3`, `slam` and `funasr`. By default the family's own.");
  settings.add("model.stop_token", stop_token,
               "The token that ends a transcript. By default the prompt's, or else the decoder's "
               "first `eos_token_id`.");
  settings.add("data.language", language,
               "The language, by name or code, for a model that is told it. An utterance's own "
               "wins if the model has it. `\"\"` is none, whatever the model was last trained on.");
  settings.add("model.new_languages", new_languages,
               "Languages that a speech LLM does not have, and is told as they are written here.");
  settings.add("model.no_speech", no_speech,
               "Whether the model may answer with no text, which only Whisper can be kept from. "
               "Training on examples of no speech sets it. By default as the model's "
               "`generation_config.json` has it.");
  settings.add("model.untie_head", untie_head,
               "Give the output layer a table of its own, where the base shares the embedding's. "
               "A base or an adapter that stores its own sets it.");
  quantize.describe_as(
      "model.quantize", settings,
      "Keep the frozen matrices of the decoder's layers in 8 or 4 bits, as QLoRA does.");
  settings.declare(Effect::resolved, {"model.", "data.language"});
  settings.declare(Effect::input, {"model.pretrained", "model.encoder", "model.decoder"});
  settings.declare(Effect::result, {"model.no_speech"});
  settings.declare(Effect::none, {"model.new_languages"});  // without it, they are refused
  family_options.describe(settings);
}

Json Architecture::to_json() const {
  return shardvox::write_setting(*this);
}

}  // namespace shardvox::asr
