// Whisper with its own decoder, in any size, and the models that were distilled or tuned from it.
#include "models/llm_asr/encoders/whisper.h"
#include "hub/tokenizer_files.h"
#include "models/llm_asr/families/whisper/tokens.h"
#include "models/llm_asr/forced_ids.h"

#include "models/llm_asr/decoders/whisper_decoder.h"
#include "models/llm_asr/families/family.h"
#include "models/llm_asr/families/whisper/by_timestamps.h"
#include "models/llm_asr/families/whisper/prompt.h"
#include "models/llm_asr/families/whisper/whisper_cpp.h"
#include "models/llm_asr/families/whisper/window_mix.h"
#include "models/llm_asr/projectors/none.h"

namespace shardvox::asr {
namespace {

StoredFormat whisper_layout() {
  return {.naming = {{{"proj_out.", {"decoder.lm_head."}},
                      {"model.encoder.", {"encoder."}},
                      {"model.decoder.", {"decoder."}}}}};
}

void note_regularisers(const JsonObject& config) {
  std::vector<std::string> keys = whisper_regularisers(config);
  if (config.get("decoder_layerdrop", 0.0) != 0) keys.emplace_back("decoder_layerdrop");
  log_unapplied(config, keys);
}

/// The rates were chosen on whisper-tiny.
FirstRun first_run_of(const Decoder& decoder) {
  // Adam's step changes a layer's output in proportion to its width.
  constexpr double kTinyWidth = 384;
  const auto width = static_cast<double>(decoder.width());
  const double scale = std::min(1.0, kTinyWidth / width);
  // On layers up to whisper-base's, adapters save little work and learn less.
  constexpr int64_t kBaseWidth = 512;
  // A few hours have too few of the tokens to improve their table. Added ones may be untrained.
  constexpr int64_t kLargestReleasedVocabulary = 51866;
  std::vector<std::string> frozen;
  if (decoder.vocabulary() <= kLargestReleasedVocabulary) frozen = {"decoder.embed_tokens"};
  return {.lora_rank = 32,
          .lora_targets = {"all-linear", "encoder.all-linear"},
          .lora_lr = 1e-3,
          .trains_whole_weights = width <= kBaseWidth,
          .on_many_hours = {.lr = 6e-5 * scale},
          .on_few_hours = {.lr = 1.2e-4 * scale, .decoder_lr_share = 0.25, .frozen = frozen},
          .on_few_hours_of_a_new_language = {.lr = 3e-4 * scale, .frozen = frozen}};
}

/// Rows that a model's own tokenizer does not name are padding. With a borrowed one they may be
/// added words, which would drop out of the transcripts.
void require_names_for_added_rows(const hub::Repository& files, const formats::Tokenizer& tokenizer,
                                  const WhisperTokens& tokens) {
  const int64_t named = std::max<int64_t>(tokenizer.size(), tokens.end_of_timestamps);
  if (named >= tokens.vocabulary) return;
  const Location lender = hub::find_tokenizer_files(files, /*folder=*/"").pinned();
  if (lender == files.pinned()) return;
  throw InputError(
      "{} has no tokenizer, and that of {} names only {} of its {} tokens, so added words would be "
      "lost. Save the tokenizer that it was trained with there: tokenizer.save_pretrained(FOLDER)",
      files.pinned().text, lender.text, named, tokens.vocabulary);
}

PromptMaker checked_prompt(const hub::Repository& files, const Decoder& decoder) {
  const JsonObject generation = read_generation_config(files);
  const int64_t vocabulary = decoder.vocabulary();
  const PromptMaker make = whisper_prompt(generation, vocabulary, decoder.context());
  return [=](const formats::Tokenizer& tokenizer, const Architecture& architecture) {
    require_names_for_added_rows(files, tokenizer, {tokenizer, generation, vocabulary});
    return make(tokenizer, architecture);
  };
}

std::string whisper_in_transformers(const SpeechLlm& llm) {
  const int64_t room = llm.decoder().context() - std::ssize(llm.prompt().for_decoding({}).before) -
                       llm.prompt().most_tokens();
  return fmt::format(R"(is_long = len(audio) > 30 * 16000
inputs = processor(
    audio,
    sampling_rate=16000,
    padding="longest" if is_long else "max_length",
    truncation=False,
    return_attention_mask=True,
    return_tensors="pt",
)
ids = model.generate(**inputs, return_timestamps=is_long, max_new_tokens=min(most_tokens, {}))
text = processor.tokenizer.decode(ids[0], skip_special_tokens=True)
)",
                     room);
}

Family open_whisper(const hub::Repository& files, const Architecture& /*architecture*/) {
  const JsonObject config = files.json("config.json");
  note_regularisers(config);

  Family family;
  family.encoder = make_whisper_encoder(config, read_front_end(files), {.least_windows = 1});
  family.projector = std::make_unique<NoProjector>(*family.encoder);
  family.decoder = make_whisper_decoder(config);
  family.prompt = checked_prompt(files, *family.decoder);
  family.example_builder = make_window_mix;
  family.long_form = make_long_form_by_timestamps();
  family.bases.push_back(whole_base(files, files.weights(), whisper_layout()));
  family.layouts = {whisper_layout()};
  family.exports.push_back(whisper_cpp(config));
  family.in_transformers = {"Whisper", whisper_in_transformers,
                            whisper_front_end(config.size("num_mel_bins"))};
  family.adapter_scopes = {"decoder", "encoder"};
  family.first_run = first_run_of(*family.decoder);
  return family;
}

}  // namespace

FamilyEntry whisper_family() {
  return {.name = "Whisper",
          .model_type = "whisper",
          .open = open_whisper,
          .model_options = OptionTable::of<WhisperOptions>(),
          .training_options = OptionTable::of<WindowOptions>(),
          .export_formats = {{kWhisperCppFormat}}};
}

}  // namespace shardvox::asr
