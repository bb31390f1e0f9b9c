#include "workflows/recipes/training.h"

#include "engine/nn/product.h"

namespace shardvox::asr {
namespace {

constexpr double kHour = 3600;
constexpr double kFewHours = 10 * kHour;
constexpr double kVeryManyHours = 100 * kHour;

constexpr int64_t kBatchForFewHours = 8;
constexpr int64_t kBatchForManyHours = 16;
// The audio in a step that keeps an A100 busy. A faster card needs more.
constexpr double kSecondsForAnA100 = 240;
constexpr double kFlopsOfAnA100 = 312e12;
constexpr int64_t kFewestStepsInEpoch = 100;

constexpr double kWarmupShare = 0.08;
// A random projector first lets the decoder write likely text, and only then is listened to.
constexpr int64_t kFewestStepsForNewProjector = 1500;

bool has_few_hours(const data::Corpus& corpus) {
  return corpus.seconds() < kFewHours;
}

bool suits_whole_weights(ConfigBuilder& builder, const SpeechLlm& llm) {
  if (builder.has("lora")) return builder.config().lora.rank == 0;
  const bool needs_adapters = !llm.adapters().empty() || builder.user_set("model.quantize");
  return llm.family().first_run.trains_whole_weights && !needs_adapters;
}

const WholeWeights& whole_weights_for(const FirstRun& first_run, const data::Corpus& corpus,
                                      Novelty novelty) {
  if (!has_few_hours(corpus)) return first_run.on_many_hours;
  return novelty.language ? first_run.on_few_hours_of_a_new_language : first_run.on_few_hours;
}

void choose_whole_weights(ConfigBuilder& builder, const WholeWeights& recipe) {
  builder.choose("model.freeze", recipe.frozen, "for adapters, give init a lora.rank");
  builder.choose("optim.lr", to_two_digits(recipe.lr), "for whole weights");
  if (recipe.decoder_lr_share == 1) return;
  const Json group{{"match", "decoder"}, {"lr_share", recipe.decoder_lr_share}};
  builder.choose("optim.groups", Json::array({group}), "or it learns the sentences by heart");
}

void choose_adapters(ConfigBuilder& builder, const SpeechLlm& llm) {
  const FirstRun& first_run = llm.family().first_run;
  if (llm.family().base_of("projector") != nullptr)
    builder.choose("model.freeze", Json::array({"*"}), "all but the adapters");
  if (llm.adapters().empty() && builder.config().lora.init_from.empty()) {
    builder.choose("lora.rank", first_run.lora_rank);
    builder.choose("lora.targets", first_run.lora_targets);
  }
  builder.choose("optim.lr", to_two_digits(first_run.lora_lr), "for adapters");
}

void choose_batch(ConfigBuilder& builder, const data::Corpus& corpus, const Hardware& hardware) {
  if (builder.user_set("data.batch_seconds")) return;
  int64_t batch = has_few_hours(corpus) ? kBatchForFewHours : kBatchForManyHours;
  if (hardware.cuda) {
    const double mean_seconds = corpus.seconds() / static_cast<double>(corpus.size());
    const double seconds = kSecondsForAnA100 * hardware.peak_flops / kFlopsOfAnA100;
    const auto to_fill_a_gpu = static_cast<int64_t>(seconds / mean_seconds);
    batch = std::max(batch, std::min(to_fill_a_gpu, corpus.size() / kFewestStepsInEpoch));
  }
  builder.choose("data.batch_size", batch, "of all ranks together");
}

int64_t usual_epochs(const data::Corpus& corpus) {
  if (has_few_hours(corpus)) return 3;
  return corpus.seconds() < kVeryManyHours ? 2 : 1;
}

void choose_epochs(ConfigBuilder& builder, const data::Corpus& corpus, Novelty novelty) {
  if (builder.user_set("train.max_steps")) return;
  const int64_t usual = usual_epochs(corpus);
  const int64_t for_projector = epochs_for_steps(kFewestStepsForNewProjector, builder, corpus);
  if (!novelty.projector || for_projector <= usual) return builder.choose("train.epochs", usual);
  builder.choose("train.epochs", for_projector, "a new projector needs many steps");
  builder.choose("augment.speeds", Json::array({0.9, 1.0, 1.1}), "so that those epochs differ");
}

void choose_schedule(ConfigBuilder& builder) {
  builder.choose("schedule.kind", "linear");
  if (!builder.user_set("schedule.warmup_steps"))
    builder.choose("schedule.warmup_share", kWarmupShare);
}

void choose_precision(ConfigBuilder& builder, const Hardware& hardware) {
  const bool cpu_multiplies_bf16 = nn::product_type(at::empty({0}, at::kBFloat16)) != at::kFloat;
  builder.choose("train.precision", !hardware.cuda && cpu_multiplies_bf16 ? "bf16" : "auto");
}

}  // namespace

int64_t epochs_for_steps(int64_t steps, ConfigBuilder& builder, const data::Corpus& corpus) {
  const RunConfig& config = builder.config();
  const int64_t steps_in_epoch = data::Epoch(corpus.pool(), config.data, config.seed, 0).size();
  return (steps + steps_in_epoch - 1) / steps_in_epoch;
}

void choose_training(ConfigBuilder& builder, const SpeechLlm& llm, const data::Corpus& corpus,
                     const Hardware& hardware, Novelty novelty) {
  if (suits_whole_weights(builder, llm)) {
    choose_whole_weights(builder, whole_weights_for(llm.family().first_run, corpus, novelty));
  } else {
    choose_adapters(builder, llm);
  }
  choose_batch(builder, corpus, hardware);
  choose_epochs(builder, corpus, novelty);
  choose_schedule(builder);
  choose_precision(builder, hardware);
}

}  // namespace shardvox::asr
