#include "models/llm_asr/projectors/voxtral.h"
#include "models/llm_asr/decoders/llama.h"
#include "models/llm_asr/encoders/whisper.h"
#include "models/llm_asr/families/family.h"
#include "models/llm_asr/prompts/template_prompt.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {
namespace {

constexpr int64_t kMostVoxtralWindows = 60;  // its makers transcribe up to 30 minutes

/// Voxtral's encoder is Whisper's, under other keys.
JsonObject as_whisper_config(const JsonObject& audio) {
  Json config = audio.json();
  for (const auto& [own, whispers] : {std::pair{"num_hidden_layers", "encoder_layers"},
                                      {"hidden_size", "d_model"},
                                      {"num_attention_heads", "encoder_attention_heads"},
                                      {"intermediate_size", "encoder_ffn_dim"}})
    config[whispers] = audio.size(own);
  return {config, audio.where()};
}

/// What transformers takes where the text_config is silent.
Json voxtral_text_defaults() {
  return {
      {"model_type", "llama"},     {"vocab_size", 131072},    {"hidden_size", 3072},
      {"intermediate_size", 8192}, {"num_hidden_layers", 30}, {"num_attention_heads", 32},
      {"num_key_value_heads", 8},  {"head_dim", 128},         {"max_position_embeddings", 131072},
      {"rms_norm_eps", 1e-5},      {"rope_theta", 1e8}};
}

/// mistral_common's request for a transcript.
PromptStyle voxtral_prompt() {
  return {
      .text = "<s>[INST][BEGIN_AUDIO]{audio}[/INST]{language?lang:%s}[TRANSCRIBE]",
      .stop_token = "</s>",
      .word_for = [](const data::KnownLanguage& language) { return std::string(language.code); }};
}

/// Voxtral's processor takes no prompt, so it gives only the features and the audio's tokens.
std::string voxtral_in_transformers(const SpeechLlm& llm) {
  const Turn turn = llm.prompt().for_decoding({});
  return fmt::format(
      R"(inputs = processor.apply_transcription_request(audio, folder, sampling_rate=16000, format="wav")
audio_ids = [each for each in inputs["input_ids"][0].tolist() if each == model.config.audio_token_id]
inputs["input_ids"] = torch.tensor([{} + audio_ids + {}])
inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
tokenizer = processor.tokenizer
{})",
      dump_json(turn.before), dump_json(turn.after), generate_after_prompt(llm));
}

Family open_voxtral(const hub::Repository& files, const Architecture& /*architecture*/) {
  const JsonObject config = files.json("config.json");
  config.expect("projector_hidden_act", "gelu");
  config.object("audio_config").expect("model_type", "voxtral_encoder");
  const JsonObject audio = as_whisper_config(config.object("audio_config"));
  // A stack is as wide as the encoder's feed-forward layers.
  const int64_t stack = audio.size("intermediate_size") / audio.size("hidden_size");
  if (stack == 0 || audio.size("max_source_positions") % stack != 0)
    audio.refuse("intermediate_size", "over hidden_size, it must divide max_source_positions");

  Family family;
  family.decoder =
      make_llama_decoder(with_defaults(config.object("text_config"), voxtral_text_defaults()));
  family.encoder = make_whisper_encoder(audio, read_front_end(files),
                                        {.least_windows = 1, .most_windows = kMostVoxtralWindows});
  log_unapplied(audio, whisper_regularisers(audio));
  family.projector = make_voxtral_projector(*family.encoder, {stack}, family.decoder->width());
  const Weights stored = files.weights();
  family.bases.push_back(whole_base(files, stored, transformers_layout_of(stored)));
  family.layouts = {transformers_layout(), older_transformers_layout()};
  family.prompt = template_prompt(voxtral_prompt(), family.decoder->eos());
  family.in_transformers = {"Voxtral", voxtral_in_transformers,
                            whisper_front_end(audio.size("num_mel_bins"))};
  return family;
}

}  // namespace

FamilyEntry voxtral_family() {
  return {.name = "Voxtral", .model_type = "voxtral", .open = open_voxtral};
}

}  // namespace shardvox::asr
