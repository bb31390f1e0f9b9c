// Fun-ASR-Nano, in transformers' layout or in FunASR's. Each is computed as its own library does.
#include "data/audio/audio_file.h"
#include "formats/yaml.h"
#include "lora/merge.h"
#include "models/llm_asr/decoders/llama.h"
#include "models/llm_asr/encoders/sanm.h"
#include "models/llm_asr/families/family.h"
#include "models/llm_asr/projectors/transformer.h"
#include "models/llm_asr/prompts/template_prompt.h"
#include "models/llm_asr/speech_llm.h"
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

std::string funasr_usage(const SpeechLlm& llm, const ExportOptions& /*options*/,
                         const fs::path& folder) {
  const std::string& language = llm.prompt().languages().fallback();
  const bool is_whole = fs::exists(folder / "config.yaml");
  return fmt::format(
      R"(This is for FunASR.{}

```python
import sys

from funasr import AutoModel

folder, file = sys.argv[1:]
print(AutoModel(model=folder).generate(input=[file], language={})[0]["text"])
```
)",
      is_whole ? "" : " Put `model.pt` in a copy of FunASR's own folder of Fun-ASR-Nano.",
      language.empty() ? "None" : python_literal(language));
}

std::string mismatch_with(std::string_view library, std::string_view instead,
                          std::string_view front_end) {
  return fmt::format(
      "this model ran on other features and another frame rate than {} gives it. {}To export it "
      "all "
      "the same, set model.front_end={}",
      library, instead, front_end);
}

StoredFormat funasr_layout(const NanoConfig& config, bool computes_as_funasr) {
  return {
      .library = "funasr",
      .naming = funasr_naming(config),
      .weight_file = "model.pt",
      .format = StoredFormat::Format::torch,
      .repeats_tied_table = true,
      .mismatch = computes_as_funasr
                      ? ""
                      : mismatch_with("FunASR", "Train with model.front_end=funasr. ", "funasr"),
      .own_usage = funasr_usage};
}

StoredFormat nano_transformers_layout(bool computes_as_funasr) {
  StoredFormat layout = transformers_layout();
  if (computes_as_funasr)
    layout.mismatch = mismatch_with("transformers", "Use --format funasr. ", "transformers");
  return layout;
}

/// FunASR's own LoRA leaves its factors beside the weights, and applies them as config.yaml says.
void merge_funasr_adapters(const JsonObject& llm_conf, Weights& stored) {
  constexpr int64_t kDefaultRank = 16;
  constexpr double kDefaultAlpha = 32;
  constexpr std::string_view kUp = ".lora_B";
  if (!llm_conf.get("use_lora", false)) return;
  const JsonObject lora_conf(llm_conf.get("lora_conf", Json::object()), llm_conf.where());
  lora::Spec spec{.rank = lora_conf.get("r", kDefaultRank),
                  .alpha = lora_conf.get("lora_alpha", kDefaultAlpha)};
  for (const auto& [name, weight] : stored) {
    if (name.ends_with(kUp)) spec.modules.insert(name.substr(0, name.size() - kUp.size()));
  }
  for (const std::string& layer : spec.modules) {
    const auto down = stored.extract(layer + ".lora_A");
    const auto up = stored.extract(layer + std::string(kUp));
    const auto weight = stored.find(layer + ".weight");
    const bool fits = down && weight != stored.end() && weight->second.shape.size() == 2 &&
                      down.mapped().shape == Shape{spec.rank, weight->second.shape.back()} &&
                      up.mapped().shape == Shape{weight->second.shape.front(), spec.rank};
    if (!fits)
      throw InputError("{}: the adapter on {} does not fit its layer and lora_conf's r of {}",
                       up.mapped().origin, layer, spec.rank);
    stored[layer + lora::kDown] = down.mapped();
    stored[layer + lora::kUp] = up.mapped();
  }
  lora::merge({{"llm", spec}}, stored);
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
  merge_funasr_adapters(yaml.object("llm_conf"), base.stored);
  return base;
}

constexpr std::string_view kNanoOpening =
    "<|im_start|>system\n{system:You are a helpful assistant.}<|im_end|>\n<|im_start|>user\n";
constexpr std::string_view kNanoContext =
    "请结合上下文信息，更加准确地完成语音转写任务。如果没有相关信息，我们会留空。\n\n\n"
    "**上下文信息：**\n\n\n";
constexpr std::string_view kNanoRequest =
    "语音转写{language?成%s}：}{audio}<|im_end|>\n<|im_start|>assistant\n";

std::string chinese_name(const data::KnownLanguage& language) {
  const std::map<std::string_view, std::string> names{
      {"zh", "中文"}, {"en", "英文"}, {"ja", "日文"}};
  return names.contains(language.code) ? names.at(language.code) : "";
}

/// In the words that the model was trained on.
PromptStyle nano_prompt() {
  return {.text = fmt::format(
              "{}{{context?{}}}{{prompt?%s\n}}{{hotwords?热词列表：[%s]\n}}{{instruction:{}",
              kNanoOpening, kNanoContext, kNanoRequest),
          .stop_token = "<|im_end|>",
          .other_stop_token = "<|endoftext|>",
          .word_for = chinese_name,
          .no_speech_text = "/sil"};
}

std::string nano_in_transformers(const SpeechLlm& llm) {
  return transcribe_from_prompt_text(llm, "<|object_ref_start|>") +
         "text = text.replace(\"/sil\", \" \")\n";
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
                                     : whole_base(files, files.weights(),
                                                  nano_transformers_layout(computes_as_funasr));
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
  family.former_prompt = fmt::format("{}{{hotwords?{}热词列表：[%s]\n}}{{prompt:{}", kNanoOpening,
                                     kNanoContext, kNanoRequest);
  family.in_transformers = {
      "FunAsrNano",
      nano_in_transformers,
      {{"feature_extractor_type", "FunAsrNanoFeatureExtractor"}, {"return_attention_mask", true}},
      /*has_chat_template=*/true};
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
