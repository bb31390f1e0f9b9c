#include "models/llm_asr/weights/trainer_names.h"

#include <fmt/format.h>

namespace shardvox::asr {
namespace {

using Renames = std::initializer_list<std::pair<const char*, const char*>>;

void add_renames(Naming& naming, const std::string& stored, const std::string& own,
                 Renames renames) {
  for (const auto& [theirs, ours] : renames)
    naming.rules.push_back({stored + theirs, {own + ours}});
}

void add_unused(Naming& naming, std::initializer_list<const char*> starts) {
  for (const char* start : starts) naming.rules.push_back({start, {}});
}

}  // namespace

void add_block_rules(Naming& naming, const std::string& stored, const std::string& own,
                     bool fused) {
  const std::string attention = own + "self_attn.";
  if (fused)
    naming.rules.push_back({stored + "self_attn.linear_q_k_v.",
                            {attention + "q_proj.", attention + "k_proj.", attention + "v_proj."}});
  add_renames(naming, stored, own,
              {{"self_attn.linear_q.", "self_attn.q_proj."},
               {"self_attn.linear_k.", "self_attn.k_proj."},
               {"self_attn.linear_v.", "self_attn.v_proj."},
               {"self_attn.linear_out.", "self_attn.o_proj."},
               {"self_attn.fsmn_block.", "self_attn.fsmn.conv."},
               {"feed_forward.w_1.", "mlp.fc1."},
               {"feed_forward.w_2.", "mlp.fc2."},
               {"norm1.", "input_layernorm."},
               {"norm2.", "post_attention_layernorm."}});
}

void add_funasr_adaptor_rules(Naming& naming, int64_t layers) {
  add_renames(naming, "audio_adaptor.", "projector.",
              {{"linear1.", "linear_1."}, {"linear2.", "linear_2."}});
  for (int64_t i = 0; i < layers; ++i)
    add_block_rules(naming, fmt::format("audio_adaptor.blocks.{}.", i),
                    fmt::format("projector.layers.{}.", i), /*fused=*/false);
}

void add_osum_rules(Naming& naming, int64_t layers) {
  add_renames(naming, "", "projector.",
              {{"down_sample_2.conv.1.", "conv.0."},
               {"down_sample_2.conv.4.", "conv.1."},
               {"down_sample_2.conv.7.", "conv.2."},
               {"speech_transformer.embed.out.0.", "input."},
               {"speech_transformer.embed.out.1.", "input_norm."},
               {"speech_transformer.after_norm.", "output_norm."},
               {"speech_llama_proj.", "output."},
               {"speech_token_emded.", "marks."}});  // OSUM's spelling
  for (int64_t i = 0; i < layers; ++i)
    add_block_rules(naming, fmt::format("speech_transformer.encoders.{}.", i),
                    fmt::format("projector.layers.{}.", i), /*fused=*/false);
  naming.rules.push_back({"llama_model.", {"decoder."}});
  add_unused(naming, {"speech_transformer.embed.pos_enc.", "ln_speech.", "speaker_head."});
  add_unused(naming, {"embed_tokens.", "lm_head."});  // second names of the language model's own
}

void add_whisper_encoder_rules(Naming& naming, int64_t layers) {
  add_unused(naming,
             {"audio_encoder.positional_embedding", "encoder.embed.pos_enc."});  // sinusoids
  add_renames(naming, "", "encoder.",
              {{"audio_encoder.ln_post.", "layer_norm."},
               {"encoder.embed.conv.0.", "conv1."},
               {"encoder.embed.conv.2.", "conv2."},
               {"encoder.after_norm.", "layer_norm."}});
  for (int64_t i = 0; i < layers; ++i) {
    const std::string own = fmt::format("encoder.layers.{}.", i);
    add_renames(naming, fmt::format("audio_encoder.blocks.{}.", i), own,
                {{"attn.query.", "self_attn.q_proj."},
                 {"attn.key.", "self_attn.k_proj."},
                 {"attn.value.", "self_attn.v_proj."},
                 {"attn.out.", "self_attn.out_proj."},
                 {"attn_ln.", "self_attn_layer_norm."},
                 {"mlp.0.", "fc1."},
                 {"mlp.2.", "fc2."},
                 {"mlp_ln.", "final_layer_norm."}});
    add_renames(naming, fmt::format("encoder.encoders.{}.", i), own,
                {{"self_attn.linear_q.", "self_attn.q_proj."},
                 {"self_attn.linear_k.", "self_attn.k_proj."},
                 {"self_attn.linear_v.", "self_attn.v_proj."},
                 {"self_attn.linear_out.", "self_attn.out_proj."},
                 {"norm1.", "self_attn_layer_norm."},
                 {"feed_forward.w_1.", "fc1."},
                 {"feed_forward.w_2.", "fc2."},
                 {"norm2.", "final_layer_norm."}});
  }
}

}  // namespace shardvox::asr
