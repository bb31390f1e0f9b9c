#include "workflows/recipes/import/trainers.h"

namespace shardvox::asr {
namespace {

// What FunASR takes where a recipe is silent.
constexpr int64_t kFunAsrEpochs = 100;
constexpr double kFunAsrClipNorm = 10;
constexpr int64_t kFunAsrInterval = 5000;
constexpr int64_t kFunAsrAveraged = 10;

/// Under DeepSpeed, only its own file counts.
int64_t take_accumulation(Recipe& recipe) {
  const JsonObject& deepspeed = recipe.deepspeed();
  if (!deepspeed.json().empty()) return deepspeed.get<int64_t>("gradient_accumulation_steps", 1);
  return recipe.take<int64_t>("train_conf.accum_grad", 1);
}

void translate_funasr_weights(Recipe& recipe) {
  Json files = Json::array();
  for (const std::string& path : recipe.take_words("init_param")) {
    if (!fs::exists(path)) {
      recipe.lacks_by_default("init_param",
                              "the file " + path + ", which FunASR too would pass over");
      continue;
    }
    files.push_back({{"path", fs::absolute(path).string()},
                     {"scope_map", recipe.take_words("scope_map")},
                     {"excludes", recipe.take_words("excludes")}});
  }
  if (!files.empty()) recipe.set("model.init", files);
  recipe.drop_taken();
  recipe.lacks("*adaptor_conf.init_param_path", "weights for the adaptor alone; see model.init");
}

void translate_funasr_data(Recipe& recipe) {
  recipe.copy("train_data_set_list", "data.train");
  recipe.copy("valid_data_set_list", "data.valid");
  const bool counts_frames = recipe.take_text("dataset_conf.batch_type", "example") != "example";
  const auto size = recipe.take<int64_t>("dataset_conf.batch_size", 1);
  set_global_batch(recipe, size, counts_frames, take_accumulation(recipe));
  recipe.lacks("dataset_conf.batch_size_sample_max",
               "a limit on the utterances in a batch of seconds");
  recipe.copy("dataset_conf.shuffle", "data.shuffle");
  for (const auto& [key, own_key] :
       {std::pair{"dataset_conf.min_source_length", "data.min_seconds"},
        {"dataset_conf.max_source_length", "data.max_seconds"}}) {
    if (recipe.keys().has(key)) recipe.set(own_key, recipe.take(key, 0.0) / kRecipeFramesPerSecond);
  }

  std::vector<std::string> cleanup;
  const auto dataset = recipe.keys().get<std::string>("dataset", "");
  if (dataset == "AudioLLMVicunaDataset" || dataset == "AudioLLMQwenAudioDataset") {
    recipe.use("dataset");
    cleanup.emplace_back("lowercase");
  }
  const std::string text_key = "dataset_conf.preprocessor_text";
  if (recipe.keys().get<std::string>(text_key, "") == "TextPreprocessRemovePunctuation") {
    recipe.use(text_key);
    cleanup.emplace_back("punctuation");
  }
  if (!cleanup.empty()) recipe.set("data.clean", cleanup);

  const std::string speech_key = "dataset_conf.preprocessor_speech";
  if (recipe.keys().get<std::string>(speech_key, "") == "SpeechPreprocessSpeedPerturb") {
    recipe.use(speech_key);
    recipe.copy(speech_key + "_conf.speed_perturb", "augment.speeds");
  }
  recipe.lacks("dataset_conf.preprocessor_*", "this preprocessor; see [augment] and data.clean");
  recipe.lacks("dataset_conf.m??_t*_length", "limits in tokens; see data.max_seconds");
}

void translate_funasr_precision(Recipe& recipe) {
  std::string precision = recipe.take_text("llm_conf.llm_dtype", "fp32");
  if (recipe.take("train_conf.use_fp16", false)) precision = "fp16";
  if (recipe.take("train_conf.use_bf16", false)) precision = "bf16";
  recipe.set("train.precision", precision);
}

void translate_funasr_checkpoints(Recipe& recipe) {
  // FunASR counts these in batches, and not in updates.
  const int64_t accumulation = std::max<int64_t>(1, take_accumulation(recipe));
  const auto take_steps = [&](const char* key) {
    return std::max<int64_t>(1, recipe.take(key, kFunAsrInterval) / accumulation);
  };
  recipe.set("checkpoint.every_steps", take_steps("train_conf.save_checkpoint_interval"));
  recipe.set("checkpoint.every_epochs", 1);
  if (!recipe.builder().has("data.valid")) return;
  recipe.set("valid.every_steps", take_steps("train_conf.validate_interval"));
  const bool by_loss = recipe.take_text("train_conf.avg_keep_nbest_models_type", "acc") == "loss";
  recipe.set("checkpoint.best_by", by_loss ? "loss" : "accuracy");
  recipe.set("checkpoint.keep_best", recipe.take("train_conf.avg_nbest_model", kFunAsrAveraged));
  recipe.set("checkpoint.final", "average");
  recipe.lacks("train_conf.early_stopping_patience", "patience in epochs; see valid.patience");
}

/// The model's own files say these, or they steer only FunASR's implementation. Its models with an
/// LLM apply neither label smoothing nor SpecAugment, whatever the recipe says.
void list_funasr_keys_without_effect(Recipe& recipe) {
  recipe.have_no_effect(
      {"model_conf", "model_path", "model_revision", "init", "specaug*", "dataset"});
  recipe.have_no_effect(
      {"audio_encoder*", "encoder*", "audio_adaptor*", "adaptor*", "llm", "llm_conf"});
  recipe.have_no_effect({"frontend*", "tokenizer*", "input_size", "vocab_size", "token_list"});
  recipe.have_no_effect({"lora_*", "scope_map", "excludes", "hub", "*remote_code", "config"});
  recipe.have_no_effect(
      {"device", "disable_*", "cudnn_*", "enable_tf32", "backend", "ncpu", "debug"});
  recipe.have_no_effect({"use_deepspeed", "deepspeed_config"});
  for (const char* key :
       {"index_ds", "batch_sampler", "batch_size_*", "sort_size", "buffer_size", "num_workers",
        "data_split_num", "retry", "*_downsample_rate", "dataloader", "multiturn_num_max"})
    recipe.have_no_effect({(std::string("dataset_conf.") + key).c_str()});
  for (const char* key :
       {"resume", "use_deepspeed", "deepspeed_config", "use_fsdp", "*nbest*", "validate_interval",
        "effective_save_name_excludes", "reset_gpu_cache", "find_unused_parameters", "output_dir",
        "lr", "warmup_steps", "accum_grad", "grad_clip"})
    recipe.have_no_effect({(std::string("train_conf.") + key).c_str()});
}

}  // namespace

void translate_funasr(Recipe& recipe) {
  for (const std::string start : {"train_conf.", ""}) {
    if (!recipe.keys().get(start + "use_deepspeed", false)) continue;
    const std::string key =
        recipe.keys().has("deepspeed_config") ? "deepspeed_config" : "train_conf.deepspeed_config";
    recipe.take_deepspeed_config(key);
    break;
  }
  translate_funasr_model(recipe);
  recipe.drop_taken();
  translate_funasr_weights(recipe);
  translate_funasr_data(recipe);
  translate_optimizer(recipe);
  translate_scheduler(recipe);
  translate_funasr_precision(recipe);
  translate_funasr_checkpoints(recipe);
  recipe.copy("seed", "seed");
  if (recipe.keys().has("output_dir")) recipe.set("output_dir", recipe.take_text("output_dir"));
  recipe.set("train.epochs", recipe.take("train_conf.max_epoch", kFunAsrEpochs));
  if (recipe.deepspeed().json().empty())  // or else only DeepSpeed clips
    recipe.set("train.clip_norm", recipe.take("train_conf.grad_clip", kFunAsrClipNorm));
  recipe.copy("train_conf.log_interval", "train.log_every");
  recipe.lacks("*dropout*", "dropout outside the adapters");
  recipe.lacks("train_conf.*wandb*", "logging to Weights & Biases");
  list_funasr_keys_without_effect(recipe);
}

}  // namespace shardvox::asr
