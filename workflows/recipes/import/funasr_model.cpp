#include <regex>

#include "engine/base/text/unicode.h"
#include "hub/modelscope.h"
#include "workflows/recipes/import/trainers.h"

namespace shardvox::asr {
namespace {

constexpr const char* kWhisperRemark = "the released model, in transformers' layout";

/// For FunASR's and OpenAI's names, such as iic/Whisper-large-v3. Empty for any other.
std::string whisper_named_by(const std::string& name) {
  static const std::regex kName(
      R"(whisper-((tiny|base|small|medium)(\.en)?|large(-v[23])?(-turbo)?)(-v1)?/?$)");
  const std::string lower = lower_case(fs::path(name).lexically_normal().string());
  std::smatch found;
  return std::regex_search(lower, found, kName) ? "openai/whisper-" + found.str(1) : "";
}

void translate_whisper(Recipe& recipe) {
  std::string model = whisper_named_by(recipe.take_text("model"));
  if (model.empty() && recipe.keys().has("dims.n_audio_state"))
    model = released_whisper({.width = recipe.take<int64_t>("dims.n_audio_state", 0),
                              .bins = recipe.take<int64_t>("dims.n_mels", 0),
                              .decoder_layers = recipe.take<int64_t>("dims.n_text_layer", 0),
                              .multilingual = recipe.take("tokenizer_conf.is_multilingual", true)});
  if (model.empty() && !recipe.builder().user_set("model.pretrained"))
    recipe.refuse("model", "its dims are no released Whisper's, so give model.pretrained=FOLDER");
  recipe.set("model.pretrained", model, kWhisperRemark);
  recipe.copy("tokenizer_conf.language", "data.language");
  recipe.copy("tokenizer_conf.task", "model.task");
  recipe.have_no_effect({"dims"});
}

void translate_nano(Recipe& recipe) {
  // `model_path` is where FunASR found the model's own config.yaml.
  const fs::path beside = fs::absolute(recipe.keys().where()).parent_path();
  const std::string fallback =
      fs::exists(beside / "model.pt")
          ? beside.string()
          : std::string(hub::kModelScope) + "FunAudioLLM/Fun-ASR-Nano-2512";
  recipe.use("model");
  recipe.set("model.pretrained", recipe.take_text("model_path", fallback));
  recipe.lacks("ctc_weight", "a CTC loss");
  for (const char* key : {"dataset_conf.do_think", "dataset_conf.sys_prompt"}) {
    if (!recipe.keys().get(key, true))
      recipe.lacks_by_default(key, "this change to the prompt; see model.prompt");
  }
  recipe.lacks("dataset_conf.prompt_*", "contexts that are drawn; see augment.hotword_share");
  recipe.lacks("dataset_conf.use_dynamic_output_ratio", "masks on the start of a transcript");
  if (recipe.keys().get("frontend_conf.dither", 1.0) != 0)
    recipe.lacks_by_default("frontend_conf.dither", "dither");
  recipe.have_no_effect({"ctc*", "detach_ctc_decoder", "dataset_conf.ctc_*",
                         "dataset_conf.do_think", "dataset_conf.sys_prompt"});
}

void translate_encoder(Recipe& recipe) {
  const bool has_old_names = !recipe.keys().has("audio_encoder");
  const std::string key = has_old_names ? "encoder_conf.init_param_path" : "audio_encoder";
  std::string name = recipe.take_text(key);
  if (name == "OpenAIWhisperEncoderWarp")
    name = "whisper-" + recipe.take_text("audio_encoder_conf.whisper_model", "small");
  const std::string whisper = whisper_named_by(name);
  if (fs::exists(fs::path(name) / "config.json")) {
    recipe.set("model.encoder", fs::absolute(name).string());
  } else if (!whisper.empty() || recipe.builder().user_set("model.encoder")) {
    recipe.set("model.encoder", whisper, kWhisperRemark);
  } else {
    recipe.refuse(key,
                  "a composed model's encoder can be Whisper, wav2vec 2.0, HuBERT or WavLM. To use "
                  "one of those in its place, give model.encoder=MODEL");
  }
  const bool is_padded = recipe.take("frontend_conf.do_pad_trim", true);
  recipe.set("model.encoder_window", is_padded ? "30s" : "exact");
  if (is_padded) recipe.set("model.projector.states", "all");
}

void translate_adaptor(Recipe& recipe) {
  const std::string key = recipe.keys().has("adaptor") ? "adaptor" : "audio_adaptor";
  const std::string kind = recipe.take_text(key);
  if (kind != "Linear" && kind != "Transformer")
    recipe.refuse(key, "Shardvox has FunASR's Linear and Transformer adaptors, and no Q-Former");
  recipe.set("model.projector.kind", kind == "Linear" ? "stack" : "transformer");
  if (kind == "Linear") recipe.set("model.projector.partial", "drop");
  recipe.set("model.projector.stack", recipe.take<int64_t>(key + "_conf.downsample_rate", 2));
  recipe.copy(key + "_conf.ffn_dim", "model.projector.hidden");
  if (kind == "Linear") return;
  recipe.copy(key + "_conf.n_layer", "model.projector.layers");
  recipe.copy(key + "_conf.attention_heads", "model.projector.heads");
}

/// Each of FunASR's data sets has its own.
void translate_prompt(Recipe& recipe) {
  const auto dataset = recipe.keys().get<std::string>("dataset", "OpenAIDataset");
  if (dataset.starts_with("OpenAIDataset")) {
    recipe.use("dataset");
    return recipe.set("model.prompt", "chatml");
  }
  const std::map<std::string, std::pair<const char*, const char*>> around_instruction{
      {"AudioLLMVicunaDataset", {"{audio}{bos}USER: ", "\n ASSISTANT:"}},
      {"AudioLLMQwenAudioDataset", {"{audio}{bos}", ""}},
      {"AudioLLMDataset", {"{bos}USER: \nINSTRUCTION: ", "\nINPUT: {audio}"}},
      {"AudioLLMARDataset", {"{bos}USER: \nINSTRUCTION: ", "\nINPUT: {audio}"}}};
  if (!around_instruction.contains(dataset))
    return recipe.lacks("dataset", "this data set's prompt; see model.prompt");
  const auto [before, after] = around_instruction.at(dataset);
  recipe.use("dataset");
  const std::string instruction =
      recipe.take_text("dataset_conf.prompt", "Transcribe speech to text.");
  recipe.set("model.prompt", before + instruction + after);
}

void translate_composition(Recipe& recipe) {
  recipe.use("model");
  translate_encoder(recipe);
  if (!recipe.keys().has("llm_conf.init_param_path") && !recipe.builder().user_set("model.decoder"))
    recipe.refuse("llm_conf.init_param_path", "give the language model there, or as model.decoder");
  recipe.copy("llm_conf.init_param_path", "model.decoder");
  translate_adaptor(recipe);
  translate_prompt(recipe);
}

void translate_funasr_lora(Recipe& recipe) {
  constexpr int64_t kRank = 16;
  constexpr double kAlpha = 32;
  constexpr double kDropout = 0.05;
  if (!recipe.keys().get("llm_conf.use_lora", false)) return;
  recipe.use("llm_conf.use_lora");
  recipe.set("lora.rank", recipe.take("llm_conf.lora_conf.r", kRank));
  recipe.set("lora.alpha", recipe.take("llm_conf.lora_conf.lora_alpha", kAlpha));
  recipe.set("lora.dropout", recipe.take("llm_conf.lora_conf.lora_dropout", kDropout));
  recipe.set("lora.targets",
             recipe.take_words("llm_conf.lora_conf.target_modules", {"q_proj", "v_proj"}));
  recipe.copy("lora_bias", "lora.bias");
  if (!recipe.keys().get<std::string>("llm_conf.lora_conf.init_param_path", "").empty())
    recipe.copy("llm_conf.lora_conf.init_param_path", "lora.init_from");
}

/// The starts of the names of the layers below `count`, and of what comes before them.
std::vector<std::string> first_encoder_layers(int64_t count) {
  std::vector<std::string> starts{"encoder.conv?"};
  for (int64_t layer = 0; layer < count; ++layer)
    starts.push_back(fmt::format("encoder.layers.{}", layer));
  return starts;
}

/// Only some of FunASR's classes read each key.
void translate_freezing(Recipe& recipe, const std::string& model, bool is_whisper) {
  constexpr int64_t kMostLayers = 1000;
  const std::map<std::string, std::string> scopes{{"audio_encoder", "encoder"},
                                                  {"audio_adaptor", "projector"},
                                                  {"llm", "decoder"},
                                                  {"model.encoder", "encoder"},
                                                  {"model.decoder", "decoder"}};
  std::set<std::string> frozen;
  if (recipe.take("audio_encoder_conf.freeze", recipe.take("encoder_conf.freeze", !is_whisper))) {
    const bool counts_layers = model.starts_with("LLMASR") && model != "LLMASR";
    const int64_t layers =
        counts_layers ? recipe.take<int64_t>("audio_encoder_conf.freeze_layer_num", 0) : 0;
    const bool is_partial = layers > 0 && layers < kMostLayers;
    for (const std::string& start :
         is_partial ? first_encoder_layers(layers) : std::vector<std::string>{"encoder"})
      frozen.insert(start);
  }
  if (model == "FunASRNano" && recipe.take("audio_adaptor_conf.freeze", false))
    frozen.insert("projector");
  if (recipe.take("llm_conf.freeze", !is_whisper)) frozen.insert("decoder");
  for (const std::string& name : recipe.take_words("freeze_param")) {
    if (scopes.contains(name)) {
      frozen.insert(scopes.at(name));
    } else {
      recipe.lacks_by_default("freeze_param", "FunASR's name " + name + "; see model.freeze");
    }
  }
  if (recipe.take("lora_only", false)) frozen = {"*"};
  recipe.set("model.freeze", frozen);
}

}  // namespace

void translate_funasr_model(Recipe& recipe) {
  const auto model = recipe.keys().get<std::string>("model");
  const bool is_whisper = model == "WhisperWarp" || !whisper_named_by(model).empty();
  if (is_whisper) {
    translate_whisper(recipe);
  } else if (model == "FunASRNano") {
    translate_nano(recipe);
  } else if (model == "LLMASR" || model == "LLMASR2" || model == "LLMASR3" || model == "LLMASR4") {
    translate_composition(recipe);
  } else {
    recipe.refuse("model",
                  "of FunASR's models, Shardvox builds FunASRNano, LLMASR to LLMASR4, and Whisper");
  }
  if (model == "FunASRNano") translate_funasr_lora(recipe);
  translate_freezing(recipe, model, is_whisper);
  if (recipe.take("audio_encoder_conf.activation_checkpoint", false) ||
      recipe.take("llm_conf.activation_checkpoint", false))
    recipe.set("train.recompute", true);
}

}  // namespace shardvox::asr
