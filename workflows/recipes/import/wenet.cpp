#include "workflows/recipes/import/trainers.h"

namespace shardvox::asr {
namespace {

// What WeNet takes where a recipe is silent.
constexpr int64_t kWeNetEpochs = 100;
constexpr double kWeNetClipNorm = 50;
constexpr int64_t kWeNetBatchSize = 16;
constexpr int64_t kWeNetBatchFrames = 12'000;
constexpr int64_t kWeNetLoraRank = 8;

/// A recipe gives Whisper's shape, and a converted copy of its weights.
void set_whisper(Recipe& recipe, const std::string& own_key) {
  const std::string stem_key = "encoder_conf.input_layer";
  if (recipe.keys().get<std::string>(stem_key, "") != "conv1d2")
    recipe.refuse(stem_key,
                  "Shardvox has Whisper only with its own convolutions, which are conv1d2");
  recipe.use("model");
  const std::string model = released_whisper(
      {.width = recipe.take<int64_t>("encoder_conf.output_size", 0),
       .bins = recipe.take<int64_t>("dataset_conf.log_mel_spectrogram_conf.num_mel_bins", 0),
       .decoder_layers = recipe.take<int64_t>("decoder_conf.num_blocks", 0),
       .multilingual = recipe.take("tokenizer_conf.is_multilingual", true)});
  if (model.empty() && !recipe.builder().user_set(own_key))
    recipe.refuse("encoder_conf.output_size",
                  fmt::format("no released Whisper has that width, so give {}=FOLDER", own_key));
  recipe.set(own_key, model, "the released model of that shape");
}

void translate_wenet_lora(Recipe& recipe) {
  const std::map<std::string, std::string> attentions{{"self_attn", "self_attn."},
                                                      {"src_attn", "encoder_attn."}};
  const std::map<std::string, std::string> layers{{"linear_q", "q_proj"},
                                                  {"linear_k", "k_proj"},
                                                  {"linear_v", "v_proj"},
                                                  {"linear_out", "out_proj"}};
  recipe.use("--use_lora");
  recipe.set("lora.rank", recipe.take("--lora_rank", kWeNetLoraRank));
  recipe.set("lora.alpha", recipe.take("--lora_alpha", kWeNetLoraRank));
  recipe.copy("--lora_dropout", "lora.dropout");
  recipe.set("lora.init", recipe.take("--lora_reinit", false) ? "lora_ga" : "default");
  std::vector<std::string> targets;
  for (const std::string& module : recipe.take_words("--lora_modules", {"encoder.encoders"})) {
    const std::string scope = module.starts_with("encoder") ? "encoder." : "decoder.";
    for (const std::string& attention :
         recipe.take_words("--lora_attn_attr", {"self_attn", "src_attn"})) {
      if (!attentions.contains(attention) || (scope == "encoder." && attention == "src_attn"))
        continue;
      for (const std::string& layer :
           recipe.take_words("--lora_list", {"linear_out", "linear_q", "linear_k", "linear_v"})) {
        if (layers.contains(layer))
          targets.push_back(scope + attentions.at(attention) + layers.at(layer));
      }
    }
  }
  recipe.set("lora.targets", targets);
}

void translate_wenet_whisper(Recipe& recipe) {
  set_whisper(recipe, "model.pretrained");
  if (recipe.keys().get("--use_lora", false)) translate_wenet_lora(recipe);
  std::vector<std::string> frozen;
  for (const std::string& name : recipe.take_words("--freeze_modules")) {
    if (name == "encoder" || name == "decoder") {
      frozen.push_back(name);
    } else {
      recipe.lacks_by_default("--freeze_modules", "WeNet's name " + name + "; see model.freeze");
    }
  }
  if (recipe.take("--only_optimize_lora", false)) frozen = {"*"};
  recipe.set("model.freeze", frozen);
  if (recipe.keys().get("--only_optimize_lora", false)) recipe.set("lora.bias", "lora_only");
  const std::string padding_key = "dataset_conf.log_mel_spectrogram_conf.pad_or_trim";
  if (!recipe.keys().get(padding_key, false))
    recipe.lacks_by_default(padding_key, "a Whisper that is never padded to 30 s; see [window]");

  const std::string languages_key = "dataset_conf.language_conf.limited_langs";
  const auto languages = recipe.keys().get(languages_key, std::vector<std::string>());
  if (languages.size() == 1) {
    recipe.use(languages_key);
    recipe.set("data.language", languages.front());
  } else if (!recipe.builder().user_set("data.language")) {
    recipe.lacks_by_default(languages_key,
                            "a guess at the language from the text; set data.language");
  }
  recipe.lacks("model_conf.ctc_weight", "a CTC loss");
  recipe.lacks("model_conf.lsm_weight", "label smoothing");
  if (!recipe.keys().get("model_conf.length_normalized_loss", false))
    recipe.lacks_by_default("model_conf.length_normalized_loss",
                            "a loss that is summed over tokens");
  for (const char* key : {"--checkpoint", "--enc_init", "--lora_ckpt_path"})
    recipe.lacks(key, "WeNet's files of a whole Whisper, so the released weights are used");
}

void translate_osum_training(Recipe& recipe) {
  constexpr const char* kAdapters = "decoder.*lora_*";
  const std::map<std::string, std::vector<std::string>> frozen{
      {"link", {"encoder", "decoder", kAdapters}},
      {"encoder", {"projector", "decoder", kAdapters}},
      {"llm", {"encoder", "projector", "decoder"}},
      {"link_and_encoder", {"decoder", kAdapters}},
      {"link_and_encoder_and_lora", {"decoder"}}};
  const bool has_adapters = recipe.take("use_lora", false);
  const auto found = frozen.find(recipe.take_text("fire_module"));
  if (found == frozen.end()) recipe.refuse("fire_module", "OSUM has no such choice of what trains");
  std::vector<std::string> patterns = found->second;
  if (!has_adapters) {
    // The language model itself then trains, or is frozen, in place of its adapters.
    const bool freezes_adapters = std::erase(patterns, kAdapters) > 0;
    if (!freezes_adapters) std::erase(patterns, "decoder");
  }
  recipe.set("model.freeze", patterns);
  if (!has_adapters) return;
  recipe.copy("lora_rank", "lora.rank");
  recipe.copy("lora_alpha", "lora.alpha");
  recipe.copy("lora_dropout", "lora.dropout");
  recipe.set("lora.targets", {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "down_proj"});
}

void translate_osum(Recipe& recipe) {
  constexpr int64_t kStatesPerToken = 4;
  constexpr int64_t kHidden = 2560;
  constexpr int64_t kQwenEndOfText = 151'643;
  if (recipe.keys().get<std::string>("adapter_type", "lyz") != "gxl")
    recipe.refuse("adapter_type", "of OSUM's adapters, Shardvox has the released one, gxl");
  if (recipe.keys().get<int64_t>("downsample_rate", 1) != kStatesPerToken)
    recipe.refuse("downsample_rate", "OSUM's adapter runs only with 4");
  set_whisper(recipe, "model.encoder");
  recipe.set("model.encoder_window", "exact");
  recipe.copy("llm_path", "model.decoder");
  for (const char* key : {"adapter_type", "downsample_rate"}) recipe.use(key);
  recipe.set("model.projector.kind", "osum");
  recipe.set("model.projector.hidden", kHidden);
  recipe.set("model.prompt", "{prompt:转录如下音频。}{audio}");
  if (recipe.keys().get<int64_t>("dataset_conf.eod_id", 0) == kQwenEndOfText) {
    recipe.use("dataset_conf.eod_id");
    recipe.set("model.stop_token", "<|endoftext|>");
  }
  recipe.lacks("dataset_conf.prompt_conf_path", "prompts that are drawn for each task");
  translate_osum_training(recipe);
  if (recipe.keys().has("--checkpoint"))
    recipe.set("model.init", fs::absolute(recipe.take_text("--checkpoint")).string());
  recipe.lacks("--enc_init", "taking part of a file by WeNet's names; see model.init");
  recipe.have_no_effect({"speech_token_num", "lora_*", "decoder_conf", "dataset_conf.language_conf",
                         "dataset_conf.filter_conf.filter_no_extra_info"});
}

void translate_wenet_data(Recipe& recipe) {
  recipe.copy("--train_data", "data.train");
  recipe.copy("--cv_data", "data.valid");
  const std::string batch = "dataset_conf.batch_conf.";
  const bool counts_frames = recipe.take_text(batch + "batch_type", "static") == "dynamic";
  const int64_t size = counts_frames ? recipe.take(batch + "max_frames_in_batch", kWeNetBatchFrames)
                                     : recipe.take(batch + "batch_size", kWeNetBatchSize);
  set_global_batch(recipe, size, counts_frames, recipe.take<int64_t>("accum_grad", 1));
  recipe.lacks(batch + "bucket_*", "batches by buckets of length");
  recipe.lacks(batch + "max_seq_in_batch", "a limit on the tokens in a batch");
  for (const char* key : {"dataset_conf.cycle", "dataset_conf.multi_num"}) {
    if (recipe.keys().get<int64_t>(key, 1) != 1)
      recipe.lacks(key, "several passes in an epoch; see data.train's weight");
  }
  recipe.lacks("cmvn", "global CMVN");
  recipe.copy("dataset_conf.shuffle", "data.shuffle");
  for (const auto& [key, own_key] :
       {std::pair{"dataset_conf.filter_conf.min_length", "data.min_seconds"},
        {"dataset_conf.filter_conf.max_length", "data.max_seconds"}}) {
    if (recipe.keys().has(key)) recipe.set(own_key, recipe.take(key, 0.0) / kRecipeFramesPerSecond);
  }
  recipe.lacks("dataset_conf.filter_conf", "limits in tokens; see data.max_seconds");
}

void translate_wenet_augmentation(Recipe& recipe) {
  constexpr int64_t kMasks = 2;
  if (recipe.take("dataset_conf.speed_perturb", false))
    recipe.set("augment.speeds", {0.9, 1.0, 1.1});
  recipe.drop_taken();
  if (recipe.take("dataset_conf.spec_aug", true)) {
    const std::string masks = "dataset_conf.spec_aug_conf.";
    recipe.set("augment.time_masks", recipe.take(masks + "num_t_mask", kMasks));
    recipe.copy(masks + "max_t", "augment.time_mask_frames");
    recipe.set("augment.time_mask_share", 1);
    recipe.set("augment.frequency_masks", recipe.take(masks + "num_f_mask", kMasks));
    recipe.copy(masks + "max_f", "augment.frequency_mask_bins");
  }
  recipe.drop_taken();
  recipe.lacks("dataset_conf.spec_sub", "SpecSub");
  recipe.lacks("dataset_conf.spec_trim", "SpecTrim");
}

/// The model's own files say these, or they steer only WeNet's implementation.
void list_wenet_keys_without_effect(Recipe& recipe) {
  recipe.have_no_effect(
      {"encoder", "encoder_conf", "decoder", "decoder_conf", "tokenizer*", "ctc*"});
  recipe.have_no_effect({"cmvn*", "model_conf", "dataset", "*put_dim", "vocab_size", "init_step"});
  recipe.have_no_effect(
      {"--train_engine", "--ddp", "--deepspeed*", "--fsdp_*", "--fp16_grad_sync"});
  recipe.have_no_effect(
      {"--data_type", "--num_workers", "--prefetch", "--pin_memory", "--timeout"});
  recipe.have_no_effect(
      {"--tensorboard_dir", "--local_rank", "--device", "--jit", "--print_model"});
  recipe.have_no_effect({"--use_amp", "--dtype", "--enc_init_mods", "--use_lora", "--lora_*"});
  for (const char* key : {"batch_conf", "feats_type", "log_mel_spectrogram_conf", "resample_conf",
                          "shuffle_conf", "list_shuffle*", "sort*", "spec_*_conf", "language_conf",
                          "split_num", "multi_num", "continue_data", "cycle"})
    recipe.have_no_effect({(std::string("dataset_conf.") + key).c_str()});
}

}  // namespace

void translate_wenet(Recipe& recipe) {
  if (recipe.keys().get<std::string>("--train_engine", "") == "deepspeed") {
    recipe.take_deepspeed_config("--deepspeed_config");
  } else {
    const bool is_fsdp = recipe.keys().get<std::string>("--train_engine", "") == "torch_fsdp";
    const std::string type = is_fsdp ? recipe.take_text("--dtype", "fp32") : "fp32";
    recipe.set("train.precision", recipe.take("--use_amp", false) ? "fp16" : type);
  }
  const auto model = recipe.keys().get<std::string>("model", "asr_model");
  if (model == "whisper") {
    translate_wenet_whisper(recipe);
  } else if (model == "llmasr") {
    translate_osum(recipe);
  } else {
    recipe.refuse("model",
                  "of WeNet's and OSUM's models, Shardvox builds whisper and llmasr. It "
                  "has no CTC or transducer model, and none that speaks");
  }
  translate_wenet_data(recipe);
  translate_wenet_augmentation(recipe);
  translate_optimizer(recipe);
  translate_scheduler(recipe);
  if (recipe.keys().has("--model_dir")) recipe.set("output_dir", recipe.take_text("--model_dir"));
  recipe.set("train.epochs", recipe.take("max_epoch", kWeNetEpochs));
  recipe.set("train.clip_norm", recipe.take("grad_clip", kWeNetClipNorm));
  recipe.copy("log_interval", "train.log_every");
  recipe.copy("save_interval", "checkpoint.every_steps");
  recipe.copy("save_interval", "valid.every_steps");
  recipe.set("checkpoint.every_epochs", 1);
  recipe.lacks("*_conf.*dropout*", "dropout outside the adapters");
  recipe.lacks("encoder_conf.use_dynamic_*", "streaming");
  list_wenet_keys_without_effect(recipe);
}

}  // namespace shardvox::asr
