#include "models/llm_asr/families/composed/as_voxtral.h"

#include "engine/base/safetensors.h"
#include "models/llm_asr/decoders/llama_config.h"
#include "models/llm_asr/export/side_files.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {
namespace {

/// Qwen2-Audio's encoder is Whisper's with the pooling. Voxtral stacks its states up to the width
/// of its feed-forward layers.
Json audio_config(const JsonObject& whisper, int64_t stacked_width) {
  Json config{{"model_type", "qwen2_audio_encoder"}, {"encoder_ffn_dim", stacked_width}};
  for (const char* key : {"num_mel_bins", "d_model", "encoder_layers", "encoder_attention_heads",
                          "max_source_positions"})
    config[key] = whisper.at(key);
  return config;
}

Weight with_zero_rows(const Weight& weight, int64_t rows) {
  Shape added = weight.shape;
  added.front() = rows - added.front();
  return join_rows({weight, constant_weight(added, 0)});
}

Weight with_zero_columns(const Weight& matrix, int64_t columns) {
  const int64_t rows = matrix.shape[0];
  std::vector<Weight> parts;
  for (int64_t row = 0; row < rows; ++row) {
    Weight flat = slice_rows(matrix, row, 1);
    flat.shape = {matrix.shape[1]};
    parts.push_back(with_zero_rows(flat, columns));
  }
  Weight joined = join_rows(std::move(parts));
  joined.shape = {rows, columns};
  return joined;
}

/// Widens them to `width` with units of zeros, which change no result.
void widen_feed_forward_layers(Weights& weights, int64_t width) {
  for (auto& [name, weight] : weights) {
    if (!name.starts_with("encoder.")) continue;
    if (name.ends_with(".fc1.weight") || name.ends_with(".fc1.bias"))
      weight = with_zero_rows(weight, width);
    if (name.ends_with(".fc2.weight")) weight = with_zero_columns(weight, width);
  }
}

/// With every key for which Voxtral has a default of its own.
Json text_config(const JsonObject& llm) {
  const LlamaConfig read(llm);
  Json config = llm.json();
  config.update({{"head_dim", read.head_size},
                 {"num_key_value_heads", read.kv_heads},
                 {"max_position_embeddings", read.context},
                 {"rms_norm_eps", read.norm_eps},
                 {"rope_theta", read.rope_theta},
                 {"tie_word_embeddings", false}});
  for (const char* key : {"dtype", "torch_dtype", "architectures"}) config.erase(key);
  return config;
}

/// The token only stands in for the audio in the prompt, so any will do that the prompt lacks.
int64_t audio_token(const SpeechLlm& llm, const Turn& turn) {
  int64_t id = llm.decoder().vocabulary() - 1;
  while (std::ranges::count(turn.before, id) + std::ranges::count(turn.after, id) > 0) id -= 1;
  return id;
}

void write_voxtral(const JsonObject& whisper_config, const JsonObject& llm_config, int64_t stack,
                   const SpeechLlm& llm, Weights weights, const ExportOptions& options,
                   const fs::path& folder) {
  for (const auto& [name, file] : llm.family().base_of("decoder")->side_files())
    File(folder / name, File::Mode::create).write(read_file(file));

  const Turn turn = llm.prompt().for_decoding({});
  const int64_t placeholder = audio_token(llm, turn);
  formats::TokenIds prompt = turn.before;
  prompt.insert(prompt.end(), llm.audio_rows(llm.encoder().max_samples()), placeholder);
  prompt.insert(prompt.end(), turn.after.begin(), turn.after.end());
  const int64_t stacked_width = stack * llm.encoder().width();
  const auto write = [&](const char* name, const Json& content) {
    write_atomically(folder / name, dump_json(content, 2) + "\n");
  };
  write("config.json", {{"model_type", "voxtral"},
                        {"architectures", Json::array({"VoxtralForConditionalGeneration"})},
                        {"audio_config", audio_config(whisper_config, stacked_width)},
                        {"text_config", text_config(llm_config)},
                        {"audio_token_id", placeholder},
                        {"prompt_ids", prompt},
                        {"projector_hidden_act", "gelu"},
                        {"tie_word_embeddings", false},
                        {"dtype", "float32"}});
  patch_json_file(folder / "generation_config.json", generation_settings(llm, options.decode));
  write("preprocessor_config.json", whisper_front_end(whisper_config.size("num_mel_bins")));
  widen_feed_forward_layers(weights, stacked_width);
  llm.decoder().add_tied_head(weights);
  write_safetensors(folder / "model.safetensors", transformers_layout().naming.to_stored(weights));
}

std::string voxtral_usage(const SpeechLlm& llm, const ExportOptions& options,
                          const fs::path& /*folder*/) {
  return python_script(
      R"(model = transformers.VoxtralForConditionalGeneration.from_pretrained(folder)
extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
assert len(audio) <= 30 * 16000, "cut the audio into pieces of at most 30 s"
# The model hears it padded to two windows of 30 s.
mel = extractor(audio, sampling_rate=16000, max_length=60 * 16000, return_tensors="pt")
inputs = {
    "input_ids": torch.tensor([model.config.prompt_ids]),
    "input_features": torch.cat(mel.input_features.chunk(2, dim=2)),
}
)" + generate_after_prompt(llm),
      options);
}

}  // namespace

ExportFormat transformers_voxtral(const JsonObject& whisper_config, const JsonObject& llm_config,
                                  int64_t stack) {
  return with_model_description(merged_format(
      kTransformersFormat, std::bind_front(write_voxtral, whisper_config, llm_config, stack),
      voxtral_usage));
}

}  // namespace shardvox::asr
