// Fun-ASR-Nano, in transformers' layout or in FunASR's. Each is computed as its own library does.
#include "data/audio/audio_file.h"
#include "formats/yaml.h"
#include "models/llm_asr/decoders/llama.h"
#include "models/llm_asr/encoders/sanm.h"
#include "models/llm_asr/families/family.h"
#include "models/llm_asr/projectors/transformer.h"
#include "models/llm_asr/prompts/template_prompt.h"
#include "models/llm_asr/weights/trainer_names.h"

namespace shardvox::asr {
namespace {

constexpr double kInt16Range = 32768;
constexpr int64_t kFrameMilliseconds = 25;
constexpr int64_t kHopMilliseconds = 10;

// What the two libraries take where a config is silent.
constexpr int64_t kDefaultStride = 6;

constexpr FormatName kFunAsrFormat{"funasr", "FunASR"};

struct NanoOptions {
  enum class FrontEnd : std::uint8_t { transformers, funasr };

  Choice<FrontEnd> front_end{{"transformers", "funasr"}};

  void describe(Settings& settings) {
    front_end.describe_as("model.front_end", settings,
                          "Whose features and frame rate Fun-ASR-Nano gets. By default those of "
                          "the layout that it came in.");
    settings.declare(Effect::resolved, {"model.front_end"});
  }
};

struct NanoConfig {
  SanmConfig encoder;
  TransformerProjectorConfig adaptor;
};

Naming funasr_naming(const NanoConfig& config) {
  const auto last_norm = [](int64_t layers) {
    return fmt::format("encoder.layers.{}.final_layernorm.", layers - 1);
  };
  Naming naming{{{"llm.", {"decoder."}},
                 {"ctc_decoder.", {}},
                 {"ctc.", {}},
                 {"audio_encoder.after_norm.", {last_norm(config.encoder.first_stack)}},
                 {"audio_encoder.tp_norm.", {last_norm(config.encoder.shape.layers)}}}};
  for (int64_t i = 0; i < config.encoder.shape.layers; ++i) {
    std::string stored = i == 0 ? "encoders0.0" : fmt::format("encoders.{}", i - 1);
    if (i >= config.encoder.first_stack)
      stored = fmt::format("tp_encoders.{}", i - config.encoder.first_stack);
    add_block_rules(naming, "audio_encoder." + stored + ".", fmt::format("encoder.layers.{}.", i),
                    /*fused=*/true);
  }
  add_funasr_adaptor_rules(naming, config.adaptor.shape.layers);
  return naming;
}

void expect_frames(const JsonObject& front_end) {
  for (const char* key : {"fs", "sampling_rate"}) front_end.expect(key, data::kSampleRate);
  front_end.expect("window", "hamming");
  front_end.expect("frame_length", kFrameMilliseconds);
  front_end.expect("frame_shift", kHopMilliseconds);
  front_end.expect("cmvn_file", nullptr);
  front_end.expect("snip_edges", true);
}

NanoConfig from_transformers(const JsonObject& config, const JsonObject& front_end) {
  constexpr std::array kKeys{"num_hidden_layers", "hidden_size", "num_attention_heads",
                             "intermediate_size"};
  const JsonObject audio = config.object("audio_config");
  const JsonObject adaptor = config.object("adaptor_config");
  audio.expect("hidden_act", "relu");
  adaptor.expect("hidden_act", "relu");
  adaptor.expect("projector_hidden_act", "relu");
  expect_frames(front_end);
  front_end.expect("feature_size", audio.size("num_mel_bins"));
  front_end.expect("num_frames_lfr", audio.size("num_stacked_frames"));
  return {.encoder = {.bins = audio.size("num_mel_bins"),
                      .stacked = audio.size("num_stacked_frames"),
                      .stride = front_end.has("stride_lfr") ? front_end.size("stride_lfr")
                                                            : kDefaultStride,
                      .shape = LayerShape::read(audio, kKeys),
                      .first_stack = audio.size("num_hidden_layers") -
                                     audio.get<int64_t>("num_timestamp_prediction_layers"),
                      .fsmn_kernel = audio.size("fsmn_kernel_size"),
                      .eps = audio.get("layer_norm_eps", kLayerNormEps)},
          .adaptor = {.hidden = adaptor.size("projector_hidden_size"),
                      .shape = LayerShape::read(adaptor, kKeys),
                      .eps = adaptor.get("layer_norm_eps", kLayerNormEps)}};
}

NanoConfig from_funasr(const JsonObject& config) {
  if (config.at("model") != "FunASRNano")
    config.refuse(
        "model",
        "of FunASR's models, only FunASRNano is read whole. Load others' weights with model.init");
  config.expect("audio_adaptor", "Transformer");
  const JsonObject audio = config.object("audio_encoder_conf");
  const JsonObject adaptor = config.object("audio_adaptor_conf");
  const JsonObject front_end = config.object("frontend_conf");
  expect_frames(front_end);
  for (const char* key : {"sanm_shfit", "sanm_shift"}) audio.expect(key, 0);
  audio.expect("normalize_before", true);
  adaptor.expect("downsample_rate", 1);
  LayerShape encoder =
      LayerShape::read(audio, {"num_blocks", "output_size", "attention_heads", "linear_units"});
  const int64_t first_stack = encoder.layers;
  encoder.layers += audio.size("tp_blocks");
  Json blocks{{"n_layer", kDefaultAdaptorLayers},
              {"attention_heads", kDefaultAdaptorHeads},
              {"hidden", adaptor.size("llm_dim") / kAdaptorWidthOverHidden}};
  blocks.update(adaptor.json());
  const bool scales_samples = front_end.get("upsacle_samples", true);  // FunASR's spelling
  return {
      .encoder = {.bins = front_end.size("n_mels"),
                  .stacked = front_end.size("lfr_m"),
                  .stride = front_end.size("lfr_n"),
                  .shape = encoder,
                  .first_stack = first_stack,
                  .fsmn_kernel = audio.size("kernel_size"),
                  .eps = kLayerNormEps,
                  .gain = scales_samples ? kInt16Range : 1},
      .adaptor = {.hidden = adaptor.size("ffn_dim"),
                  .shape = LayerShape::read({blocks, adaptor.where()},
                                            {"n_layer", "llm_dim", "attention_heads", "hidden"}),
                  .eps = kFunAsrAdaptorEps,
                  .low_frame_rate = adaptor.get("use_low_frame_rate", false)}};
}

/// Makes a model that came in one library's layout compute as the other library does.
void switch_front_end(NanoConfig& config, bool to_funasr) {
  config.encoder.gain = to_funasr ? kInt16Range : 1;
  config.adaptor.low_frame_rate = to_funasr;
  config.adaptor.eps = to_funasr ? kFunAsrAdaptorEps : kLayerNormEps;
}

StoredFormat funasr_layout(const NanoConfig& config, bool computes_as_funasr) {
  StoredFormat layout{.library = "funasr",
                      .naming = funasr_naming(config),
                      .weight_file = "model.pt",
                      .format = StoredFormat::Format::torch,
                      .repeats_tied_table = true,
                      .peft_naming = transformers_layout().naming,
                      .peft_note =
                          "PEFT cannot load FunASR's layout, so the adapter has the names of the "
                          "-hf one. For FunASR, add --merge"};
  if (!computes_as_funasr)
    layout.conversion_warning =
        "this model ran on transformers' features and frame rate, and FunASR's differ. To train "
        "for FunASR, set model.front_end=funasr";
  return layout;
}

Base open_funasr_base(const hub::Repository& files, const JsonObject& yaml,
                      const StoredFormat& layout) {
  const fs::path folder = yaml.object("llm_conf").get<std::string>("init_param_path", "Qwen3-0.6B");
  Base base = whole_base(files, files.weights(layout.weight_file), layout);
  base.config_file = "config.yaml";
  base.text_folder = folder.filename().string() + "/";
  // FunASR leaves a frozen language model out of its checkpoints.
  if (!base.stored.empty() && !base.stored.contains("llm.model.embed_tokens.weight")) {
    for (const auto& [name, weight] : files.weights(base.text_folder + "model.safetensors"))
      base.stored["llm." + name] = weight;
  }
  return base;
}

/// In the words that the model was trained on.
PromptStyle nano_prompt() {
  return {
      .text =
          "<|im_start|>system\n{system:You are a helpful assistant.}<|im_end|>\n<|im_start|>user\n"
          "{hotwords?"
          "请结合上下文信息，更加准确地完成语音转写任务。如果没有相关信息，我们会留空。\n\n\n"
          "**上下文信息：**\n\n\n热词列表：[%s]\n}"
          "{prompt:语音转写{language?成%s}：}{audio}<|im_end|>\n<|im_start|>assistant\n",
      .stop_token = "<|im_end|>",
      .other_stop_token = "<|endoftext|>",
      .languages = {{"zh", "中文"},
                    {"chinese", "中文"},
                    {"en", "英文"},
                    {"english", "英文"},
                    {"ja", "日文"},
                    {"japanese", "日文"}},
      .no_speech_text = "/sil"};
}

Family open_fun_asr_nano(const hub::Repository& files, const Architecture& architecture) {
  const std::optional<fs::path> json = files.find("config.json");
  const bool came_from_funasr = !json || !JsonObject::read(*json).has("model_type");
  const JsonObject whole = came_from_funasr ? formats::read_yaml(files.find("config.yaml").value())
                                            : JsonObject::read(*json);
  NanoConfig config =
      came_from_funasr ? from_funasr(whole) : from_transformers(whole, read_front_end(files));
  const auto& front_end = architecture.family_options.get<NanoOptions>().front_end.value;
  const bool computes_as_funasr =
      front_end.has_value() ? front_end == NanoOptions::FrontEnd::funasr : came_from_funasr;
  if (computes_as_funasr != came_from_funasr) switch_front_end(config, computes_as_funasr);

  const StoredFormat funasr = funasr_layout(config, computes_as_funasr);
  const Base base = came_from_funasr ? open_funasr_base(files, whole, funasr)
                                     : whole_base(files, files.weights(), transformers_layout());
  Family family;
  family.decoder =
      make_llama_decoder(came_from_funasr ? files.json(base.text_folder + "config.json")
                                          : read_qwen3_text_config(whole));
  if (config.adaptor.shape.width != family.decoder->width())
    throw InputError("{}: the adaptor's width is {}, and the language model's {}", whole.where(),
                     config.adaptor.shape.width, family.decoder->width());
  family.encoder = make_sanm_encoder(config.encoder);
  family.projector = make_transformer_projector(*family.encoder, config.adaptor);
  family.bases.push_back(base);
  family.layouts = {transformers_layout(), funasr};
  family.prompt = template_prompt(nano_prompt(), family.decoder->eos());
  family.exports.push_back(layout_format(kFunAsrFormat, funasr));
  family.overflows_fp16 = true;
  return family;
}

}  // namespace

FamilyEntry fun_asr_nano_family() {
  return {.name = "Fun-ASR-Nano",
          .model_type = "fun_asr_nano",
          .other_config_file = "config.yaml",
          .open = open_fun_asr_nano,
          .model_options = OptionTable::of<NanoOptions>(),
          .export_formats = {{kFunAsrFormat}}};
}

}  // namespace shardvox::asr
