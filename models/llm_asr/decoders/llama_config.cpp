#include "models/llm_asr/decoders/llama_config.h"

#include <numbers>

namespace shardvox::asr {
namespace {

// What transformers takes where a config is silent.
constexpr double kDefaultRopeTheta = 1e4;
constexpr double kDefaultNormEps = 1e-6;
constexpr int64_t kQwen3HeadSize = 128;
constexpr int64_t kLlamaContext = 2048;
constexpr int64_t kQwenContext = 32768;

/// Llama 3 slows the waves that are longer than its first context, and blends those in between.
at::Tensor llama3_scaled(const at::Tensor& frequencies, const JsonObject& rope) {
  const auto low = rope.get<double>("low_freq_factor");
  const auto high = rope.get<double>("high_freq_factor");
  const at::Tensor turns =
      frequencies * (rope.get<double>("original_max_position_embeddings") / (2 * std::numbers::pi));
  const at::Tensor unscaled_share = ((turns - low) / (high - low)).clamp(0, 1);
  return at::lerp(frequencies / rope.get<double>("factor"), frequencies, unscaled_share);
}

JsonObject rope_config(const JsonObject& config) {
  const std::string key = config.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  JsonObject rope =
      config.has(key) ? config.object(key) : JsonObject(Json::object(), config.where());
  config.expect("partial_rotary_factor", 1);
  rope.expect("partial_rotary_factor", 1);
  return rope;
}

at::Tensor scaled_rope(const at::Tensor& frequencies, const JsonObject& rope) {
  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  const auto type = rope.get<std::string>(type_key, "default");
  if (type == "llama3") return llama3_scaled(frequencies, rope);
  if (type != "default") rope.refuse(type_key, "RoPE can be default or llama3");
  return frequencies;
}

std::string checked_family(const JsonObject& config) {
  const auto family = config.get<std::string>("model_type");
  if (family != "llama" && family != "qwen2" && family != "qwen3")
    config.refuse("model_type", "model.decoder can be llama, qwen2 or qwen3");
  config.expect("hidden_act", "silu");
  config.expect("use_sliding_window", false);
  config.expect("quantization_config", nullptr);
  config.expect("rope_interleaved", false);
  for (const std::string& type : config.get("layer_types", std::vector<std::string>())) {
    if (type != "full_attention") config.refuse("layer_types");
  }
  return family;
}

}  // namespace

at::Tensor plain_rope_frequencies(double theta, int64_t head_size) {
  // In fp32 throughout, as transformers computes them.
  return at::pow(theta, at::arange(0, head_size, 2, at::kFloat) / head_size).reciprocal();
}

LlamaConfig::LlamaConfig(const JsonObject& config) {
  const std::string family = checked_family(config);
  const auto size_or = [&](const char* key, int64_t fallback) {
    return config.has(key) ? config.size(key) : fallback;
  };
  vocabulary = config.size("vocab_size");
  width = config.size("hidden_size");
  hidden = config.size("intermediate_size");
  layers = config.size("num_hidden_layers");
  heads = config.size("num_attention_heads");
  kv_heads = size_or("num_key_value_heads", heads);
  head_size = size_or("head_dim", family == "qwen3" ? kQwen3HeadSize : width / heads);
  context = size_or("max_position_embeddings", family == "llama" ? kLlamaContext : kQwenContext);
  if (heads % kv_heads != 0)
    config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  if (head_size == 0 || head_size % 2 != 0)
    throw InputError("{}: RoPE needs an even head size, not {}", config.where(), head_size);
  norm_eps = config.get("rms_norm_eps", kDefaultNormEps);
  tied = config.get("tie_word_embeddings", false);
  out_bias = family != "qwen2" && config.get("attention_bias", false);
  qkv_bias = family == "qwen2" || out_bias;
  mlp_bias = family == "llama" && config.get("mlp_bias", false);
  head_norms = family == "qwen3";
  if (config.has("eos_token_id")) {
    const Json& ids = config.at("eos_token_id");  // one, or a list
    if (!ids.empty() && integers_fit<int64_t>(ids.front())) eos = ids.front().get<int64_t>();
  }
  model_type = family;
  const JsonObject rope = rope_config(config);
  rope_theta = rope.get("rope_theta", config.get("rope_theta", kDefaultRopeTheta));
  rope_frequencies = scaled_rope(plain_rope_frequencies(rope_theta, head_size), rope);
}

}  // namespace shardvox::asr
