#include "models/llm_asr/encoders/sanm.h"

#include "engine/nn/product.h"
#include "engine/nn/transfer.h"
#include "models/llm_asr/features/fbank.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

constexpr int64_t kMaxStates = 2048;

/// x plus its depthwise convolution over time. An utterance's ends see zeros.
at::Tensor remember(const at::Tensor& x, const at::Tensor& kernel,
                    const std::vector<int64_t>& lengths) {
  // The utterances are convolved as one, with zeros between them. One gather each way does that
  // in the same few launches for any number of utterances.
  const int64_t reach = kernel.size(2) - 1;
  std::vector<int64_t> rows;
  int64_t start = 0;
  for (const int64_t length : lengths) {
    for (int64_t row = 0; row < length; ++row) rows.push_back(start + row);
    start += length + reach;
  }
  const at::Tensor places = nn::upload(at::tensor(rows), x.device());
  const at::ScalarType wide = nn::product_type(x);
  const at::Tensor spaced =
      x.new_zeros({start, x.size(1)}).index_copy_(0, places + reach / 2, x).to(wide);
  const at::Tensor convolved =
      at::conv1d(spaced.t().unsqueeze(0), kernel.to(wide), {}, 1, at::IntArrayRef{0}, 1, x.size(1));
  return x + convolved.squeeze(0).t().index_select(0, places).to(x.scalar_type());
}

struct SanmLayer {
  int64_t heads;
  nn::Norm attention_norm;
  const Linear* qkv;
  const Linear* out;
  const nn::Parameter* memory;  ///< the adaptor's layers have none
  nn::Norm mlp_norm;
  const Linear* up;
  const Linear* down;
  std::optional<nn::Norm> last_norm;

  Tensors operator()(const Tensors& input, const nn::Batch& batch) const {
    const AudioInput& audio = speech(batch).audio;
    const at::Tensor& keys = audio.row_keys;
    const at::Tensor start = input[0].to(attention_norm.weight->value.scalar_type());
    const Tensors parts =
        (*qkv)(attention_norm(start), keys).unflatten(1, {3, heads, -1}).unbind(1);
    at::Tensor bypass = start;
    if (memory != nullptr) {
      bypass = remember(parts[2].flatten(1), memory->value, audio.states);
      if (start.size(1) == bypass.size(1))
        bypass = bypass + start;  // the first layer changes the width
    }
    const at::Tensor x = (*out)(
        nn::attention(parts[0], parts[1], parts[2], audio.packing, /*causal=*/false), keys, bypass);
    nn::ResidualBlock mlp(x, mlp_norm, *down);
    const at::Tensor y = mlp.finish(at::relu((*up)(mlp.normed(), keys)), keys);
    return {last_norm ? (*last_norm)(y).value : y};
  }
};

void add_layer(nn::Model& model, const std::string& unit_name, const LayerShape& shape,
               int64_t inputs, int64_t kernel, double eps, bool ends_stack) {
  nn::Unit& unit = model.add_unit(unit_name);
  const auto name = [&](const char* leaf) { return unit.name + "." + leaf; };
  const int64_t width = shape.width;
  const std::string memory = name("self_attn.fsmn.conv.weight");
  unit.forward = SanmLayer{
      .heads = shape.heads,
      .attention_norm = add_layer_norm(model, unit, name("input_layernorm"), inputs, eps),
      .qkv = &Linear::add(model, unit, {inputs},
                          {{name("self_attn.q_proj"), width, true},
                           {name("self_attn.k_proj"), width, true},
                           {name("self_attn.v_proj"), width, true}}),
      .out = &Linear::add(model, unit, {width}, {{name("self_attn.o_proj"), width, true}}),
      .memory = kernel > 0 ? &model.add_parameter(
                                 unit, memory,
                                 model.random(memory, {width, 1, kernel}, 1 / std::sqrt(kernel)))
                           : nullptr,
      .mlp_norm = add_layer_norm(model, unit, name("post_attention_layernorm"), width, eps),
      .up = &Linear::add(model, unit, {width}, {{name("mlp.fc1"), shape.hidden, true}}),
      .down = &Linear::add(model, unit, {shape.hidden}, {{name("mlp.fc2"), width, true}}),
      .last_norm = ends_stack ? std::optional(add_layer_norm(model, unit, name("final_layernorm"),
                                                             width, eps))
                              : std::nullopt,
  };
}

class SanmTower final : public AudioTower {
 public:
  SanmTower(nn::Model& model, const SanmConfig& config)
      : config_(config),
        inputs_(config.bins * config.stacked),
        fbank_(config.bins),
        positions_(at::tensor(sinusoids(kMaxStates + 1, inputs_).load()).view({-1, inputs_})) {
    model.add_unit("encoder.positions").forward = [this](const Tensors&, const nn::Batch& batch) {
      const AudioInput& audio = speech(batch).audio;
      // The table goes to the device once, not once for each utterance.
      const at::Tensor table = nn::upload(positions_.narrow(0, 1, std::ranges::max(audio.states)),
                                          audio.features.device());
      Tensors places;
      for (const int64_t length : audio.states) places.push_back(table.narrow(0, 0, length));
      return Tensors{at::cat(places).add_(audio.features, std::sqrt(config_.encoder.width))};
    };
    for (int64_t i = 0; i < config.encoder.layers; ++i) {
      add_layer(model, fmt::format("encoder.layers.{}", i), config.encoder,
                i == 0 ? inputs_ : config.encoder.width, config.kernel, config.eps,
                i + 1 == config.first_stack || i + 1 == config.encoder.layers);
    }
    add_projector(model);
  }

  int64_t max_samples() const override { return kMaxStates * config_.stride * Fbank::kHop; }
  int64_t states(int64_t samples) const override {
    return (Fbank::frames(samples) + config_.stride - 1) / config_.stride;
  }
  int64_t tokens(int64_t samples) const override {
    return config_.low_frame_rate ? (states(samples) + 7) / 8 : states(samples);
  }

  at::Tensor features(std::vector<float> samples, at::Device device,
                      const Masker& mask) const override {
    const int64_t rows = states(std::ssize(samples));
    const at::Tensor frames = fbank_(std::move(samples), config_.gain, device);
    mask(frames);
    // Each state is the frames around its own, with the first and the last repeated.
    const at::TensorOptions integers = frames.options().dtype(at::kLong);
    const at::Tensor places = at::arange(rows, integers).unsqueeze(1) * config_.stride +
                              at::arange(config_.stacked, integers) - (config_.stacked - 1) / 2;
    return frames.index_select(0, places.clamp(0, frames.size(0) - 1).flatten())
        .view({rows, inputs_});
  }

  int64_t feature_elements(int64_t samples) const override { return states(samples) * inputs_; }

  double cost(int64_t samples) const override {
    const int64_t rows = states(samples);
    return config_.encoder.cost(rows, rows) + config_.adaptor.cost(rows, rows);
  }

  UnitMemory memory(const nn::Unit& unit, int64_t rows, int64_t /*tokens*/,
                    bool /*cuda*/) const override {
    if (unit.name.starts_with("projector.layers")) return config_.adaptor.memory(rows);
    if (unit.name.starts_with("encoder.layers")) return config_.encoder.memory(rows);
    if (unit.name != "projector") return {0, 0, 2 * rows * inputs_};
    return {rows * config_.encoder.width, rows * (config_.encoder.width + config_.projector_hidden),
            rows * config_.projector_hidden};
  }

 private:
  void add_projector(nn::Model& model) const {
    const LayerShape& adaptor = config_.adaptor;
    nn::Unit& unit = model.add_unit("projector");
    const Linear& first = Linear::add(model, unit, {config_.encoder.width},
                                      {{"projector.linear_1", config_.projector_hidden, true}});
    const Linear& second = Linear::add(model, unit, {config_.projector_hidden},
                                       {{"projector.linear_2", adaptor.width, true}});
    unit.forward = [&](const Tensors& x, const nn::Batch& batch) {
      const at::Tensor& keys = speech(batch).audio.row_keys;
      return Tensors{second(at::relu(first(x[0], keys)), keys)};
    };
    for (int64_t i = 0; i < adaptor.layers; ++i)
      add_layer(model, fmt::format("projector.layers.{}", i), adaptor, adaptor.width, 0,
                config_.adaptor_eps, false);
    if (!config_.low_frame_rate) return;
    model.add_unit("projector.first_rows").forward = [this](const Tensors& x,
                                                            const nn::Batch& batch) {
      const AudioInput& audio = speech(batch).audio;
      Tensors parts = x[0].split_with_sizes(audio.states);
      for (std::size_t i = 0; i < parts.size(); ++i)
        parts[i] = parts[i].narrow(0, 0, tokens(audio.samples[i]));
      return Tensors{at::cat(parts)};
    };
  }

  SanmConfig config_;
  int64_t inputs_;
  Fbank fbank_;
  at::Tensor positions_;
};

}  // namespace

std::unique_ptr<AudioTower> add_sanm_tower(nn::Model& model, const SanmConfig& config) {
  return std::make_unique<SanmTower>(model, config);
}

}  // namespace shardvox::asr
