// An encoder and a language model, each from its own files, with a projector between.
#include "models/llm_asr/decoders/llama.h"
#include "models/llm_asr/encoders/waveform.h"
#include "models/llm_asr/encoders/whisper.h"
#include "models/llm_asr/export/llama_cpp.h"
#include "models/llm_asr/families/composed/python_loader.h"
#include "models/llm_asr/families/composed/as_voxtral.h"
#include "models/llm_asr/families/registry.h"
#include "models/llm_asr/projectors/osum.h"
#include "models/llm_asr/projectors/stack.h"
#include "models/llm_asr/projectors/transformer.h"
#include "models/llm_asr/projectors/voxtral.h"
#include "models/llm_asr/prompts/template_prompt.h"
#include "models/llm_asr/weights/trainer_names.h"

namespace shardvox::asr {
namespace {

bool has_names_from(const Weights& stored, const std::string& start) {
  const auto found = stored.lower_bound(start);
  return found != stored.end() && found->first.starts_with(start);
}

/// The file may hold the whole of Whisper, WhisperModel, or the encoder alone.
Naming whisper_naming(const Weights& stored) {
  for (const std::string start : {"model.encoder.", "encoder."}) {
    if (has_names_from(stored, start)) return {{{start, {"encoder."}}, {"", {}}}};
  }
  return {{{"", {"encoder."}}}};
}

constexpr const char* kPositionKernel = "encoder.pos_conv_embed.conv.";

/// PyTorch's older names for the two factors of weight norm.
void add_old_weight_norm_rules(Naming& naming, const std::string& start) {
  const std::string own = fmt::format("encoder.{}parametrizations.weight.", kPositionKernel);
  naming.rules.push_back({start + kPositionKernel + "weight_g", {own + "original0"}});
  naming.rules.push_back({start + kPositionKernel + "weight_v", {own + "original1"}});
}

/// The file may hold the model alone, or under its type's name beside a head for CTC or
/// pretraining.
Naming waveform_naming(const JsonObject& config, const Weights& stored) {
  const std::string type = config.get<std::string>("model_type") + ".";
  const std::string start = has_names_from(stored, type) ? type : "";
  Naming naming{{{start + "masked_spec_embed", {}}}};
  if (stored.contains(start + kPositionKernel + "weight_g"))
    add_old_weight_norm_rules(naming, start);
  naming.rules.push_back({start, {"encoder."}});
  naming.rules.push_back({"", {}});
  return naming;
}

/// `audio` is the place of the audio, with any marks around it.
Family::PromptMaker composed_prompt(const std::string& audio, const Decoder& decoder) {
  return template_prompt(
      {"USER:" + audio +
       " {prompt:Transcribe speech to text.}{hotwords? Hotwords: %s.}\nASSISTANT: "},
      decoder);
}

void check_projector_keys(const Architecture& architecture) {
  const std::string& kind = architecture.projector;
  const Architecture defaults;
  const bool has_blocks = kind == "transformer" || kind == "osum";
  if (!has_blocks && (architecture.projector_layers || architecture.projector_heads))
    throw InputError(
        "model.projector.layers and .heads need model.projector.kind = transformer or osum");
  if (kind == "osum" && (architecture.stack != defaults.stack || architecture.partial_stack))
    throw InputError(
        "the osum projector makes a token of each 4 states; leave out model.projector.stack and "
        ".partial");
  if (kind == "voxtral" && architecture.projector_hidden != defaults.projector_hidden)
    throw InputError(
        "the voxtral projector is as wide as the decoder; leave out model.projector.hidden");
}

LayerShape checked_blocks(const LayerShape& shape) {
  if (shape.layers > 0 && shape.width % shape.heads != 0)
    throw InputError("model.projector.heads is {}, which does not divide the blocks' width of {}",
                     shape.heads, shape.width);
  return shape;
}

/// For a family that has its encoder and its decoder.
void add_projector(const Architecture& architecture, Family& family) {
  const Encoder& encoder = *family.encoder;
  const std::string& kind = architecture.projector;
  const int64_t outputs = family.decoder->width();
  const Stacking stacking{.stack = architecture.stack,
                          .drops_partial = architecture.partial_stack == "drop",
                          .keeps_padding = architecture.projected_states == "all"};
  if (kind == "voxtral") {
    family.projector = make_voxtral_projector(encoder, stacking, outputs);
  } else if (kind == "transformer") {
    const LayerShape blocks =
        checked_blocks({.layers = architecture.projector_layers.value_or(kDefaultAdaptorLayers),
                        .width = outputs,
                        .heads = architecture.projector_heads.value_or(kDefaultAdaptorHeads),
                        .hidden = outputs / kAdaptorWidthOverHidden});
    family.projector = make_transformer_projector(encoder, {.hidden = architecture.projector_hidden,
                                                            .shape = blocks,
                                                            .eps = kFunAsrAdaptorEps,
                                                            .stacking = stacking});
    add_funasr_adaptor_rules(family.trainers_naming, blocks.layers);
  } else if (kind == "osum") {
    const LayerShape blocks =
        checked_blocks({.layers = architecture.projector_layers.value_or(kOsumLayers),
                        .width = encoder.width(),
                        .heads = architecture.projector_heads.value_or(kOsumHeads),
                        .hidden = architecture.projector_hidden});
    family.projector = make_osum_projector(encoder, {blocks, outputs, stacking.keeps_padding});
    add_osum_rules(family.trainers_naming, blocks.layers);
  } else {
    const int64_t hidden = kind == "linear" ? 0 : architecture.projector_hidden;
    family.projector = make_stack_projector(encoder, {stacking, hidden, outputs});
  }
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

/// As llama.cpp runs Whisper's encoder for Voxtral: a window of silence follows the utterance's
/// own, and the states are pooled in pairs.
void join_as_voxtral(const hub::Repository& whisper, const JsonObject& llm_config,
                     const Architecture& architecture, Family& family) {
  if (architecture.window != Architecture::Window::padded || architecture.partial_stack ||
      architecture.projected_states)
    throw InputError(
        "the voxtral projector takes the whole 30 s window; leave out model.encoder_window, and "
        "model.projector.partial and .states");
  const JsonObject config = whisper.json("config.json");
  const std::string begin_audio = "[BEGIN_AUDIO]";
  check_voxtral_stack(config, architecture.stack);
  family.encoder =
      make_whisper_encoder(config, read_front_end(whisper), {.least_windows = 2, .pooling = 2});
  family.projector =
      make_voxtral_projector(*family.encoder, {architecture.stack}, family.decoder->width());
  family.prompt = composed_prompt("\n" + begin_audio + "{audio}", *family.decoder);
  family.as_one_model = transformers_voxtral(config, llm_config);
  family.runtimes = {llama_cpp({.projector_type = "voxtral",
                                .audio_config = config,
                                .text_config = llm_config,
                                .before_audio = begin_audio,
                                .stack = architecture.stack})};
}

// These two give a family that has its decoder the rest of its network, its prompt and its exports.
// They return the names of the encoder's tensors.

Naming join_whisper(const hub::Repository& files, const Weights& stored,
                    const JsonObject& llm_config, const Architecture& architecture,
                    Family& family) {
  const JsonObject config = files.json("config.json");
  if (config.at("model_type") != "whisper")
    config.refuse("model_type",
                  "model.encoder must be a Whisper, wav2vec 2.0, HuBERT or WavLM model");
  if (architecture.projector == "voxtral") {
    join_as_voxtral(files, llm_config, architecture, family);
  } else {
    const bool is_padded = architecture.window == Architecture::Window::padded;
    family.encoder =
        make_whisper_encoder(config, read_front_end(files), {.least_windows = is_padded ? 1 : 0});
    add_projector(architecture, family);
  }
  log_unapplied(config, whisper_regularisers(config));
  add_whisper_encoder_rules(family.trainers_naming, config.size("encoder_layers"));
  return whisper_naming(stored);
}

Naming join_waveform(const hub::Repository& files, const Weights& stored,
                     const Architecture& architecture, Family& family) {
  const JsonObject config = files.json("config.json");
  family.encoder = make_waveform_encoder(config, read_front_end(files));
  add_projector(architecture, family);
  log_unapplied(config, waveform_regularisers(config));
  family.trainers_naming.rules.push_back({"encoder.masked_spec_embed", {}});
  add_old_weight_norm_rules(family.trainers_naming, "encoder.");
  return waveform_naming(config, stored);
}

}  // namespace

Family open_composed(const Architecture& architecture) {
  if (architecture.encoder.text.empty() && architecture.decoder.text.empty())
    throw InputError("no model is set; give model.pretrained, or model.encoder and model.decoder");
  check_projector_keys(architecture);
  const hub::Repository encoder("model.encoder", architecture.encoder, architecture.shapes_only);
  const hub::Repository llm("model.decoder", architecture.decoder, architecture.shapes_only);

  Family family;
  const JsonObject llm_config = llm.json("config.json");
  const bool takes_waveform = is_waveform_encoder(encoder.json("config.json"));
  family.decoder = make_llama_decoder(llm_config);
  const Weights stored = encoder.weights();
  const Naming naming = takes_waveform
                            ? join_waveform(encoder, stored, architecture, family)
                            : join_whisper(encoder, stored, llm_config, architecture, family);
  // FunASR's three parts, as far as no rule above names their tensors.
  for (const auto& [theirs, ours] : {std::pair{"audio_encoder.", "encoder."},
                                     {"audio_adaptor.", "projector."},
                                     {"llm.", "decoder."}})
    family.trainers_naming.rules.push_back({theirs, {ours}});

  family.bases.push_back({.key = "model.encoder",
                          .setting = &Architecture::encoder,
                          .scope = "encoder",
                          .files = encoder,
                          .stored = stored,
                          .layout = {.naming = naming}});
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
