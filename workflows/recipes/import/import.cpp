#include "workflows/recipes/import/import.h"

#include "workflows/recipes/import/command_line.h"
#include "workflows/recipes/import/trainers.h"

namespace shardvox::asr {

void set_global_batch(Recipe& recipe, int64_t size, bool counts_frames, int64_t accumulation) {
  const ConfigBuilder& builder = recipe.builder();
  if (builder.has("data.batch_size") || builder.has("data.batch_seconds"))
    return recipe.drop_taken();
  const double all = static_cast<double>(size) * static_cast<double>(accumulation) *
                     static_cast<double>(recipe.gpus());
  if (counts_frames) {
    recipe.set("data.batch_seconds", all / kRecipeFramesPerSecond, "with no padding to count");
  } else {
    recipe.set("data.batch_size", std::llround(all));
  }
}

std::string released_whisper(const WhisperShape& shape) {
  constexpr int64_t kLargeWidth = 1280;
  constexpr int64_t kVersion3Bins = 128;
  constexpr int64_t kTurboLayers = 4;
  const std::map<int64_t, std::string> smaller{
      {384, "tiny"}, {512, "base"}, {768, "small"}, {1024, "medium"}};
  const std::string start = "openai/whisper-";
  if (smaller.contains(shape.width))
    return start + smaller.at(shape.width) + (shape.multilingual ? "" : ".en");
  if (shape.width != kLargeWidth) return "";
  if (shape.bins != kVersion3Bins) return start + "large-v2";
  return start + (shape.decoder_layers == kTurboLayers ? "large-v3-turbo" : "large-v3");
}

std::string import_recipe(const std::vector<std::string>& words, int gpus) {
  const RecipeCommand command = read_recipe_command(words);
  ConfigBuilder builder(command.own_settings, command.recipe.where());
  Recipe recipe(command.recipe, builder, gpus);
  // FunASR keeps these in train_conf.
  const bool is_wenets =
      std::ranges::any_of(std::array{"max_epoch", "accum_grad", "grad_clip"},
                          [&](const char* key) { return recipe.keys().has(key); });
  if (is_wenets) {
    translate_wenet(recipe);
  } else {
    translate_funasr(recipe);
  }
  recipe.drop_taken();
  if (!builder.has("checkpoint.final"))
    recipe.set("checkpoint.final", "last", "as its trainer leaves it; auto chooses on validation");
  recipe.set("train.memory", "auto", "in place of gradient accumulation");
  builder.config().train.schedule.check();
  return recipe.finish(is_wenets ? "WeNet or OSUM" : "FunASR");
}

}  // namespace shardvox::asr
