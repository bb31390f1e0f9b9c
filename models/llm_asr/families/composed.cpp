// A Whisper encoder and a language model, each from its own files, with a projector between.
#include "engine/base/safetensors.h"
#include "models/llm_asr/decoders/llama.h"
#include "models/llm_asr/encoders/whisper.h"
#include "models/llm_asr/export/llama_cpp.h"
#include "models/llm_asr/export/voxtral.h"
#include "models/llm_asr/families/registry.h"
#include "models/llm_asr/projectors/stack.h"
#include "models/llm_asr/projectors/voxtral.h"
#include "models/llm_asr/speech_llm.h"
#include "models/llm_asr/template_prompt.h"

namespace shardvox::asr {
namespace {

constexpr std::string_view kLoader =
#include <load_py.inc>
    ;

/// The file may hold the whole of Whisper, WhisperModel, or the encoder alone.
Naming whisper_naming(const Weights& stored) {
  for (const std::string start : {"model.encoder.", "encoder."}) {
    const auto found = stored.lower_bound(start);
    if (found != stored.end() && found->first.starts_with(start))
      return {{{start, {"encoder."}}, {"", {}}}};
  }
  return {{{"", {"encoder."}}}};
}

/// load.py puts the model together in transformers, as speech_llm.json says.
void write_python_loader(const SpeechLlm& llm, const WrittenBases& written,
                         const std::function<void()>& tick) {
  const Architecture& architecture = llm.architecture();
  const Turn turn = llm.prompt().for_decoding({});
  Json recipe = written.places;
  recipe.update(
      {{"encoder_prefix", llm.family().base_of("encoder")->layout.naming.stored_name("encoder.")},
       {"encoder_window", architecture.to_json().at("model.encoder_window")},
       {"stack", architecture.stack},
       {"partial", architecture.partial_stack.value_or("pad")},
       {"states", architecture.projected_states.value_or("audio")},
       {"prompt", architecture.prompt},
       {"ids_before_audio", turn.before},
       {"ids_after_audio", turn.after},
       {"stop_token", architecture.stop_token}});
  write_safetensors(written.folder / "projector.safetensors", written.unbased, tick);
  write_atomically(written.folder / "speech_llm.json", dump_json(recipe, 2) + "\n");
  write_atomically(written.folder / "load.py", kLoader);
}

struct BaseConfigs {
  JsonObject whisper;
  JsonObject front_end;
  JsonObject llm;
};

/// `audio` is the place of the audio, with any marks around it.
Family::PromptMaker composed_prompt(const std::string& audio, const Decoder& decoder) {
  return template_prompt(
      {"USER:" + audio +
       " {prompt:Transcribe speech to text.}{hotwords? Hotwords: %s.}\nASSISTANT: "},
      decoder);
}

// These two give a family that has its decoder the rest of its network, its prompt and its exports.

void join_by_stacking(const BaseConfigs& configs, const Architecture& architecture,
                      Family& family) {
  family.encoder = make_whisper_encoder(configs.whisper, configs.front_end,
                                        architecture.window == Architecture::Window::padded);
  family.projector = make_stack_projector(
      *family.encoder,
      {.stack = architecture.stack,
       .hidden = architecture.projector == "linear" ? 0 : architecture.projector_hidden,
       .outputs = family.decoder->width(),
       .drops_partial = architecture.partial_stack == "drop",
       .keeps_padding = architecture.projected_states == "all"});
  family.prompt = composed_prompt(" {audio}", *family.decoder);
  family.write_loader = write_python_loader;
}

/// llama.cpp stacks within a window, and transformers' export needs a stack to be at least as wide
/// as the encoder's feed-forward layers.
void check_voxtral_stack(const JsonObject& whisper, int64_t stack) {
  const int64_t pooled_states = whisper.size("max_source_positions") / 2;
  if (pooled_states % stack == 0 &&
      stack * whisper.size("d_model") >= whisper.size("encoder_ffn_dim"))
    return;
  throw InputError("the voxtral projector cannot take model.projector.stack = {}; try 5, 6 or 10",
                   stack);
}

void join_as_voxtral(const BaseConfigs& configs, const Architecture& architecture, Family& family) {
  if (architecture.window != Architecture::Window::padded || architecture.partial_stack ||
      architecture.projected_states ||
      architecture.projector_hidden != Architecture().projector_hidden)
    throw InputError(
        "the voxtral projector takes the whole 30 s window and is as wide as the decoder; leave "
        "out model.encoder_window, and model.projector.hidden, .partial and .states");
  const std::string begin_audio = "[BEGIN_AUDIO]";
  check_voxtral_stack(configs.whisper, architecture.stack);
  family.encoder = make_voxtral_encoder(configs.whisper, configs.front_end);
  family.projector =
      make_voxtral_projector(*family.encoder, architecture.stack, family.decoder->width());
  family.prompt = composed_prompt("\n" + begin_audio + "{audio}", *family.decoder);
  family.as_one_model = transformers_voxtral(configs.whisper, configs.llm);
  family.runtimes = {llama_cpp({.projector_type = "voxtral",
                                .audio_config = configs.whisper,
                                .text_config = configs.llm,
                                .before_audio = begin_audio,
                                .stack = architecture.stack})};
}

}  // namespace

Family open_composed(const Architecture& architecture, Activity& activity) {
  if (architecture.encoder.text.empty() && architecture.decoder.text.empty())
    throw InputError("no model is set; give model.pretrained, or model.encoder and model.decoder");
  const hub::Repository whisper("model.encoder", architecture.encoder, architecture.shapes_only,
                                activity);
  const hub::Repository llm("model.decoder", architecture.decoder, architecture.shapes_only,
                            activity);

  Family family;
  const JsonObject llm_config = llm.json("config.json");
  const JsonObject whisper_config = whisper.json("config.json");
  family.decoder = make_llama_decoder(llm_config);
  const auto join = architecture.projector == "voxtral" ? join_as_voxtral : join_by_stacking;
  join({whisper_config, read_front_end(whisper), llm_config}, architecture, family);
  log_unapplied(whisper_config, whisper_regularisers(whisper_config));

  const Weights whisper_weights = whisper.weights();
  family.bases.push_back({.key = "model.encoder",
                          .setting = &Architecture::encoder,
                          .scope = "encoder",
                          .files = whisper,
                          .stored = whisper_weights,
                          .layout = {.naming = whisper_naming(whisper_weights)}});
  family.bases.push_back({.key = "model.decoder",
                          .setting = &Architecture::decoder,
                          .scope = "decoder",
                          .files = llm,
                          .stored = llm.weights(),
                          .layout = {.naming = {{{"", {"decoder."}}}}}});
  family.adapter_scopes = {"decoder", "encoder"};
  return family;
}

}  // namespace shardvox::asr
