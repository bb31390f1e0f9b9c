// Fun-ASR-Nano, in transformers' layout or in FunASR's. Each is computed as its own library does.
#include "data/audio/audio_file.h"
#include "models/llm_asr/encoders/sanm.h"
#include "models/llm_asr/families/family.h"
#include "hub/yaml.h"

namespace shardvox::asr {
namespace {

constexpr double kInt16Range = 32768;
constexpr double kFunAsrAdaptorEps = 1e-12;

void add_layer_rules(Naming& naming, const std::string& stored, const std::string& own,
                     bool fused) {
  const std::string attention = own + "self_attn.";
  if (fused)
    naming.rules.push_back({stored + "self_attn.linear_q_k_v.",
                            {attention + "q_proj.", attention + "k_proj.", attention + "v_proj."}});
  for (const auto& [theirs, ours] : {std::pair{"self_attn.linear_q.", "self_attn.q_proj."},
                                     {"self_attn.linear_k.", "self_attn.k_proj."},
                                     {"self_attn.linear_v.", "self_attn.v_proj."},
                                     {"self_attn.linear_out.", "self_attn.o_proj."},
                                     {"self_attn.fsmn_block.", "self_attn.fsmn.conv."},
                                     {"feed_forward.w_1.", "mlp.fc1."},
                                     {"feed_forward.w_2.", "mlp.fc2."},
                                     {"norm1.", "input_layernorm."},
                                     {"norm2.", "post_attention_layernorm."}})
    naming.rules.push_back({stored + theirs, {own + ours}});
}

Naming funasr_naming(const SanmConfig& config) {
  const auto last_norm = [](int64_t layers) {
    return fmt::format("encoder.layers.{}.final_layernorm.", layers - 1);
  };
  Naming naming{{{"llm.", {"decoder."}},
                 {"ctc_decoder.", {}},
                 {"ctc.", {}},
                 {"audio_encoder.after_norm.", {last_norm(config.first_stack)}},
                 {"audio_encoder.tp_norm.", {last_norm(config.encoder.layers)}},
                 {"audio_adaptor.linear1.", {"projector.linear_1."}},
                 {"audio_adaptor.linear2.", {"projector.linear_2."}}}};
  for (int64_t i = 0; i < config.encoder.layers; ++i) {
    std::string stored = i == 0 ? "encoders0.0" : fmt::format("encoders.{}", i - 1);
    if (i >= config.first_stack) stored = fmt::format("tp_encoders.{}", i - config.first_stack);
    add_layer_rules(naming, "audio_encoder." + stored + ".", fmt::format("encoder.layers.{}.", i),
                    true);
  }
  for (int64_t i = 0; i < config.adaptor.layers; ++i)
    add_layer_rules(naming, fmt::format("audio_adaptor.blocks.{}.", i),
                    fmt::format("projector.layers.{}.", i), false);
  return naming;
}

void expect_frames(const JsonObject& front_end) {
  for (const char* key : {"fs", "sampling_rate"}) front_end.expect(key, data::kSampleRate);
  front_end.expect("window", "hamming");
  front_end.expect("frame_length", 25);
  front_end.expect("frame_shift", 10);
  front_end.expect("cmvn_file", nullptr);
  front_end.expect("snip_edges", true);
}

SanmConfig from_transformers(const JsonObject& config, const JsonObject& front_end) {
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
  return {.bins = audio.size("num_mel_bins"),
          .stacked = audio.size("num_stacked_frames"),
          .stride = front_end.has("stride_lfr") ? front_end.size("stride_lfr") : 6,
          .encoder = LayerShape::read(audio, kKeys),
          .first_stack = audio.size("num_hidden_layers") -
                         audio.get<int64_t>("num_timestamp_prediction_layers"),
          .kernel = audio.size("fsmn_kernel_size"),
          .eps = audio.get("layer_norm_eps", 1e-5),
          .projector_hidden = adaptor.size("projector_hidden_size"),
          .adaptor = LayerShape::read(adaptor, kKeys),
          .adaptor_eps = adaptor.get("layer_norm_eps", 1e-5)};
}

SanmConfig from_funasr(const JsonObject& config) {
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
  const int64_t first_stack =
      std::exchange(encoder.layers, encoder.layers + audio.size("tp_blocks"));
  Json blocks{{"n_layer", 2}, {"attention_heads", 8}, {"hidden", adaptor.size("llm_dim") / 4}};
  blocks.update(adaptor.json());
  return {.bins = front_end.size("n_mels"),
          .stacked = front_end.size("lfr_m"),
          .stride = front_end.size("lfr_n"),
          .encoder = encoder,
          .first_stack = first_stack,
          .kernel = audio.size("kernel_size"),
          .eps = 1e-5,
          .projector_hidden = adaptor.size("ffn_dim"),
          .adaptor = LayerShape::read({blocks, adaptor.where()},
                                      {"n_layer", "llm_dim", "attention_heads", "hidden"}),
          .adaptor_eps = kFunAsrAdaptorEps,
          .gain = front_end.get("upsacle_samples", true) ? kInt16Range : 1,  // FunASR's spelling
          .low_frame_rate = adaptor.get("use_low_frame_rate", false)};
}

Base open_funasr_base(const hub::Repository& files, const JsonObject& yaml, const SanmConfig& config) {
  const fs::path folder = yaml.object("llm_conf").get<std::string>("init_param_path", "Qwen3-0.6B");
  Base base{"model.pretrained",
            files,
            files.weights("model.pt"),
            funasr_naming(config),
            "config.yaml",
            folder.filename().string() + "/",
            "model.pt"};
  // FunASR leaves a frozen language model out of its checkpoints.
  if (!base.stored.empty() && !base.stored.contains("llm.model.embed_tokens.weight")) {
    for (const auto& [name, weight] : files.weights(base.text_folder + "model.safetensors"))
      base.stored["llm." + name] = weight;
  }
  return base;
}

}  // namespace

Family open_fun_asr_nano(const hub::Repository& files, const Architecture& architecture) {
  const std::optional<fs::path> json = files.find("config.json");
  const bool original = !json || !JsonObject::read(*json).has("model_type");
  const JsonObject whole =
      original ? hub::read_yaml(files.find("config.yaml").value()) : JsonObject::read(*json);
  SanmConfig config =
      original ? from_funasr(whole) : from_transformers(whole, read_front_end(files));
  const bool as_funasr = architecture.front_end ? architecture.front_end == "funasr" : original;
  if (as_funasr != original) {
    config.gain = as_funasr ? kInt16Range : 1;
    config.low_frame_rate = as_funasr;
    config.adaptor_eps = as_funasr ? kFunAsrAdaptorEps : 1e-5;
  }
  const Base base = original
                        ? open_funasr_base(files, whole, config)
                        : Base{"model.pretrained", files, files.weights(), transformers_naming()};
  const auto add_tower = [config, where = whole.where()](nn::Model& model, int64_t width) {
    if (config.adaptor.width != width)
      throw InputError("{}: the adaptor's width is {}, and the language model's {}", where,
                       config.adaptor.width, width);
    return add_sanm_tower(model, config);
  };
  // The prompt's words are those that the model was trained on.
  return {
      .bases = {base},
      .decoder = original ? files.json(base.text_folder + "config.json") : read_text_config(whole),
      .add_tower = add_tower,
      .prompt =
          {"<|im_start|>system\n{system:You are a helpful assistant.}<|im_end|>\n<|im_start|>user\n"
           "{hotwords?"
           "请结合上下文信息，更加准确地完成语音转写任务。如果没有相关信息，我们会留空。\n\n\n"
           "**上下文信息：**\n\n\n热词列表：[%s]\n}"
           "{prompt:语音转写{language?成%s}：}{audio}<|im_end|>\n<|im_start|>assistant\n",
           "<|im_end|>",
           "<|endoftext|>",
           "",
           {{"zh", "中文"},
            {"chinese", "中文"},
            {"en", "英文"},
            {"english", "英文"},
            {"ja", "日文"},
            {"japanese", "日文"}}},
      .peft_naming = transformers_naming(),
      .funasr_naming = funasr_naming(config),
      .funasr_front_end = as_funasr,
      .overflows_fp16 = true};
}

}  // namespace shardvox::asr
