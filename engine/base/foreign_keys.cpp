#include "engine/base/foreign_keys.h"

#include <algorithm>
#include <array>

namespace shardvox {
namespace {

struct Synonym {
  std::string_view foreign;
  std::string_view own;
};

constexpr auto kSynonyms = std::to_array<Synonym>({
    {"learning_rate", "optim.lr"},
    {"adam_beta1", "optim.betas"},
    {"adam_beta2", "optim.betas"},
    {"adam_epsilon", "optim.eps"},
    {"optimizer", "optim.kind"},
    {"scheduler", "schedule.kind"},
    {"lr_scheduler_type", "schedule.kind"},
    {"warmup_ratio", "schedule.warmup_share"},
    {"num_train_epochs", "train.epochs"},
    {"num_epochs", "train.epochs"},
    {"max_epoch", "train.epochs"},
    {"max_epochs", "train.epochs"},
    {"max_grad_norm", "train.clip_norm"},
    {"grad_clip", "train.clip_norm"},
    {"gradient_clipping", "train.clip_norm"},
    {"gradient_checkpointing", "train.recompute"},
    {"activation_checkpoint", "train.recompute"},
    {"bf16", "train.precision"},
    {"use_bf16", "train.precision"},
    {"use_fp16", "train.precision"},
    {"use_amp", "train.precision"},
    {"dtype", "train.precision"},
    {"torch_dtype", "train.precision"},
    {"logging_steps", "train.log_every"},
    {"log_interval", "train.log_every"},
    {"per_device_train_batch_size", "data.batch_size"},
    {"train_batch_size", "data.batch_size"},
    {"max_frames_in_batch", "data.batch_seconds"},
    {"gradient_accumulation_steps", "data.micro_batch_seconds"},
    {"accum_grad", "data.micro_batch_seconds"},
    {"num_workers", "data.workers"},
    {"dataloader_num_workers", "data.workers"},
    {"train_data", "data.train"},
    {"train_file", "data.train"},
    {"train_data_set_list", "data.train"},
    {"cv_data", "data.valid"},
    {"eval_file", "data.valid"},
    {"valid_data_set_list", "data.valid"},
    {"eval_steps", "valid.every_steps"},
    {"validate_interval", "valid.every_steps"},
    {"early_stopping_patience", "valid.patience"},
    {"save_steps", "checkpoint.every_steps"},
    {"save_interval", "checkpoint.every_steps"},
    {"save_checkpoint_interval", "checkpoint.every_steps"},
    {"save_total_limit", "checkpoint.keep_last"},
    {"keep_nbest_models", "checkpoint.keep_best"},
    {"metric_for_best_model", "checkpoint.best_by"},
    {"resume_from_checkpoint", "checkpoint.resume_from"},
    {"model_dir", "output_dir"},
    {"model_name_or_path", "model.pretrained"},
    {"init_param", "model.init"},
    {"freeze_param", "model.freeze"},
    {"freeze_modules", "model.freeze"},
    {"load_in_4bit", "model.quantize"},
    {"load_in_8bit", "model.quantize"},
    {"r", "lora.rank"},
    {"lora_rank", "lora.rank"},
    {"lora_alpha", "lora.alpha"},
    {"lora_dropout", "lora.dropout"},
    {"target_modules", "lora.targets"},
    {"use_rslora", "lora.rslora"},
    {"deepspeed", "deepspeed_config"},
    {"num_beams", "decode.beams"},
    {"beam_size", "decode.beams"},
    {"speed_perturb", "augment.speeds"},
});

}  // namespace

std::string_view own_key_for(std::string_view name) {
  const auto* found = std::ranges::find(kSynonyms, name, &Synonym::foreign);
  return found == kSynonyms.end() ? "" : found->own;
}

}  // namespace shardvox
