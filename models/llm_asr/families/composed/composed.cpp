// An encoder and a language model, each from its own files, with a projector between.
#include "models/llm_asr/decoders/llama.h"
#include "models/llm_asr/encoders/waveform.h"
#include "models/llm_asr/encoders/whisper.h"
#include "models/llm_asr/export/llama_cpp.h"
#include "models/llm_asr/families/composed/as_voxtral.h"
#include "models/llm_asr/families/composed/options.h"
#include "models/llm_asr/families/composed/python_loader.h"
#include "models/llm_asr/families/registry.h"
#include "models/llm_asr/projectors/osum.h"
#include "models/llm_asr/projectors/stack.h"
#include "models/llm_asr/projectors/transformer.h"
#include "models/llm_asr/projectors/voxtral.h"
#include "models/llm_asr/prompts/template_prompt.h"
#include "models/llm_asr/weights/trainer_names.h"

namespace shardvox::asr {
namespace {

using ProjectorKind = ComposedOptions::ProjectorKind;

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

/// `audio` is the template's {audio}, with any marks around it.
PromptMaker composed_prompt(const std::string& audio, const Decoder& decoder) {
  return template_prompt(
      {"USER:" + audio +
       " {prompt:Transcribe speech to text.}{hotwords? Hotwords: %s.}\nASSISTANT: "},
      decoder.eos());
}

LayerShape checked_blocks(const LayerShape& shape) {
  if (shape.layers > 0 && shape.width % shape.heads != 0)
    throw InputError("model.projector.heads is {}, which does not divide the blocks' width of {}",
                     shape.heads, shape.width);
  return shape;
}

/// For a family that has its encoder and its decoder, to whose `trainers_naming` it adds.
std::unique_ptr<Projector> make_chosen_projector(const ComposedOptions& options, Family& family) {
  const Encoder& encoder = *family.encoder;
  const int64_t outputs = family.decoder->width();
  const Stacking stacking{
      .stack = options.stack,
      .drops_partial = options.partial_stack.value == ComposedOptions::PartialStack::drop,
      .keeps_padding = options.projected_states.value == ComposedOptions::ProjectedStates::all};
  switch (options.projector) {
    case ProjectorKind::voxtral:
      return make_voxtral_projector(encoder, stacking, outputs);
    case ProjectorKind::transformer: {
      const LayerShape blocks =
          checked_blocks({.layers = options.layers.value_or(kDefaultAdaptorLayers),
                          .width = outputs,
                          .heads = options.block_heads(),
                          .hidden = outputs / kAdaptorWidthOverHidden});
      add_funasr_adaptor_rules(family.trainers_naming, blocks.layers);
      return make_transformer_projector(encoder, {.hidden = options.hidden,
                                                  .shape = blocks,
                                                  .eps = kFunAsrAdaptorEps,
                                                  .stacking = stacking});
    }
    case ProjectorKind::osum: {
      const LayerShape blocks = checked_blocks({.layers = options.layers.value_or(kOsumLayers),
                                                .width = encoder.width(),
                                                .heads = options.block_heads(),
                                                .hidden = options.hidden});
      add_osum_rules(family.trainers_naming, blocks.layers);
      return make_osum_projector(encoder, {blocks, outputs, stacking.keeps_padding});
    }
    case ProjectorKind::linear:
      return make_stack_projector(encoder, {stacking, /*hidden=*/0, outputs});
    case ProjectorKind::stack:
      break;
  }
  return make_stack_projector(encoder, {stacking, options.hidden, outputs});
}

/// Joins the encoder and the decoder in a way that no library has a class for.
void join_with_loader(const ComposedOptions& options, Family& family) {
  family.projector = make_chosen_projector(options, family);
  family.prompt = composed_prompt(" {audio}", *family.decoder);
  family.exports = {bases_format(write_python_loader)};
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
                     const ComposedOptions& options, Family& family) {
  if (options.window != ComposedOptions::Window::padded || options.partial_stack.value ||
      options.projected_states.value)
    throw InputError(
        "the voxtral projector takes the whole 30 s window; leave out model.encoder_window, and "
        "model.projector.partial and .states");
  const JsonObject config = whisper.json("config.json");
  const std::string begin_audio = "[BEGIN_AUDIO]";
  check_voxtral_stack(config, options.stack);
  family.encoder =
      make_whisper_encoder(config, read_front_end(whisper), {.least_windows = 2, .pooling = 2});
  family.projector =
      make_voxtral_projector(*family.encoder, {options.stack}, family.decoder->width());
  family.prompt = composed_prompt("\n" + begin_audio + "{audio}", *family.decoder);
  family.exports = {transformers_voxtral(config, llm_config, options.stack),
                    llama_cpp({.projector_type = "voxtral",
                               .audio_config = config,
                               .text_config = llm_config,
                               .before_audio = begin_audio,
                               .stack = options.stack})};
}

bool is_whisper(const JsonObject& encoder_config) {
  return encoder_config.at("model_type") == "whisper";
}

// join_whisper() and join_waveform() give a family that has its decoder the rest of its network,
// its prompt and its exports. They return the names of the encoder's tensors.

Naming join_whisper(const hub::Repository& files, const Weights& stored,
                    const JsonObject& llm_config, const ComposedOptions& options, Family& family) {
  const JsonObject config = files.json("config.json");
  if (!is_whisper(config))
    config.refuse("model_type",
                  "model.encoder must be a Whisper, wav2vec 2.0, HuBERT or WavLM model");
  if (options.projector == ProjectorKind::voxtral) {
    join_as_voxtral(files, llm_config, options, family);
  } else {
    const bool is_padded = options.window == ComposedOptions::Window::padded;
    family.encoder =
        make_whisper_encoder(config, read_front_end(files), {.least_windows = is_padded ? 1 : 0});
    join_with_loader(options, family);
  }
  log_unapplied(config, whisper_regularisers(config));
  add_whisper_encoder_rules(family.trainers_naming, config.size("encoder_layers"));
  return whisper_naming(stored);
}

Naming join_waveform(const hub::Repository& files, const Weights& stored,
                     const ComposedOptions& options, Family& family) {
  const JsonObject config = files.json("config.json");
  family.encoder = make_waveform_encoder(config, read_front_end(files));
  join_with_loader(options, family);
  log_unapplied(config, waveform_regularisers(config));
  family.trainers_naming.rules.push_back({"encoder.masked_spec_embed", {}});
  add_old_weight_norm_rules(family.trainers_naming, "encoder.");
  return waveform_naming(config, stored);
}

/// The rate was chosen on SmolLM2-135M, and Adam's step changes a wider layer's output more.
FirstRun first_run_of(const Decoder& decoder) {
  constexpr double kSmolLmWidth = 576;
  const double scale = std::min(1.0, kSmolLmWidth / static_cast<double>(decoder.width()));
  return {.lora_rank = 8,
          .lora_targets = {"all-linear", "encoder.all-linear"},
          .lora_lr = 1e-3 * scale};
}

Family open_composed(const hub::Repository& encoder, const Architecture& architecture) {
  const auto& options = architecture.family_options.get<ComposedOptions>();
  options.check();
  const hub::Repository llm("model.decoder", architecture.decoder, architecture.shapes_only);

  Family family;
  const JsonObject llm_config = llm.json("config.json");
  const bool takes_waveform = is_waveform_encoder(encoder.json("config.json"));
  family.decoder = make_llama_decoder(llm_config);
  const Weights stored = encoder.weights();
  const Naming naming = takes_waveform ? join_waveform(encoder, stored, options, family)
                                       : join_whisper(encoder, stored, llm_config, options, family);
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
  family.first_run = first_run_of(*family.decoder);
  return family;
}

}  // namespace

FamilyEntry composed_family() {
  return {.name = "a composed model",
          .open = open_composed,
          .model_options = OptionTable::of<ComposedOptions>(),
          .export_formats = {{kGgufFormat, "that was trained with model.projector.kind=voxtral"}}};
}

std::vector<Suggestion> suggest_composition(const Architecture& architecture) {
  const auto& options = architecture.family_options.get<ComposedOptions>();
  const bool is_plain_stack =
      options.projector == ProjectorKind::stack && !options.projected_states.value;
  if (!is_plain_stack) return {};
  std::vector<Suggestion> suggestions{{"model.projector.stack", 8, "about 6 tokens a second"}};
  const hub::Repository files("MODEL", architecture.encoder, /*shapes_only=*/true);
  if (is_whisper(files.json("config.json")))
    suggestions.push_back({"model.encoder_window", "exact",
                           "no padding; for llama.cpp, give init model.projector.kind=voxtral"});
  return suggestions;
}

}  // namespace shardvox::asr
