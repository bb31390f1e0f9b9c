#include "models/llm_asr/decoders/llama.h"
#include "models/llm_asr/encoders/whisper.h"
#include "models/llm_asr/families/family.h"
#include "models/llm_asr/projectors/stack.h"
#include "models/llm_asr/prompts/template_prompt.h"

namespace shardvox::asr {
namespace {

/// What transformers takes where a config is silent, as the released ones partly are.
Json qwen2_text_defaults() {
  return {{"model_type", "qwen2"},      {"vocab_size", 151936},    {"hidden_size", 4096},
          {"intermediate_size", 22016}, {"num_hidden_layers", 32}, {"num_attention_heads", 32},
          {"num_key_value_heads", 32}};
}

Json qwen2_audio_defaults() {
  return {{"num_mel_bins", 128},     {"encoder_layers", 32}, {"encoder_attention_heads", 20},
          {"encoder_ffn_dim", 5120}, {"d_model", 1280},      {"max_source_positions", 1500}};
}

/// The chat template of Qwen2-Audio's processor.
PromptStyle qwen2_audio_prompt() {
  return {.text =
              "<|im_start|>system\n{system:You are a helpful assistant.}<|im_end|>\n"
              "<|im_start|>user\nAudio 1: <|audio_bos|>{audio}<|audio_eos|>\n"
              "{hotwords?Hotwords: %s\n}{prompt:Transcribe speech to text.}<|im_end|>\n"
              "<|im_start|>assistant\n",
          .stop_token = "<|im_end|>",
          .other_stop_token = "<|endoftext|>"};
}

Family open_qwen2_audio(const hub::Repository& files, const Architecture& /*architecture*/) {
  const JsonObject config = files.json("config.json");
  const JsonObject audio = with_defaults(config.object("audio_config"), qwen2_audio_defaults());

  Family family;
  family.decoder =
      make_llama_decoder(with_defaults(config.object("text_config"), qwen2_text_defaults()));
  family.encoder =
      make_whisper_encoder(audio, read_front_end(files), {.pooling = 2, .masks_padding = true});
  log_unapplied(audio, whisper_regularisers(audio));
  family.projector =
      make_stack_projector(*family.encoder, {.hidden = 0, .outputs = family.decoder->width()});
  const Weights stored = files.weights();
  family.bases.push_back(whole_base(files, stored, transformers_layout_of(stored)));
  family.layouts = {transformers_layout(), older_transformers_layout()};
  family.prompt = template_prompt(qwen2_audio_prompt(), family.decoder->eos());
  family.in_transformers = {
      "Qwen2Audio",
      [](const SpeechLlm& llm) { return transcribe_from_prompt_text(llm, "<|AUDIO|>"); },
      whisper_front_end(audio.size("num_mel_bins")), /*has_chat_template=*/true};
  return family;
}

}  // namespace

FamilyEntry qwen2_audio_family() {
  return {.name = "Qwen2-Audio", .model_type = "qwen2_audio", .open = open_qwen2_audio};
}

}  // namespace shardvox::asr
