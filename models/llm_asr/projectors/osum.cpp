#include "models/llm_asr/projectors/osum.h"

#include "engine/nn/transfer.h"
#include "models/llm_asr/encoders/convolution.h"
#include "models/llm_asr/encoders/sanm_layer.h"

namespace shardvox::asr {
namespace {

using nn::Linear;
using nn::Tensors;

constexpr std::array kOsumConvolutions{Conv1d{.taps = 3, .stride = 1, .before = 2},
                                       Conv1d{.taps = 3, .stride = 2, .before = 2},
                                       Conv1d{.taps = 3, .stride = 2, .before = 2}};
constexpr const char* kMarksName = "projector.marks.weight";
constexpr int64_t kMarks = 2;

/// fp32 [positions, width]: a sine and a cosine of each frequency in turn.
at::Tensor interleaved_sinusoids(int64_t positions, int64_t width) {
  constexpr double kLongestTimescale = 1e4;
  const at::Tensor frequencies =
      at::exp(at::arange(0, width, 2, at::kFloat) *
              (-std::log(kLongestTimescale) / static_cast<double>(width)));
  const at::Tensor angles = at::outer(at::arange(positions, at::kFloat), frequencies);
  return at::stack({angles.sin(), angles.cos()}, 2).flatten(1).narrow(1, 0, width).contiguous();
}

class OsumProjector final : public Projector {
 public:
  OsumProjector(const Encoder& source, const OsumConfig& config)
      : Projector(source),
        config_(config),
        selection_{.keeps_padding = config.keeps_padding},
        positions_(interleaved_sinusoids(rows(source.max_samples()), source.width())) {}

  void add_units(nn::Model& model) const override {
    add_downsampling(model);
    add_input(model);
    const LayerShape& shape = config_.shape;
    for (int64_t i = 0; i < shape.layers; ++i)
      add_sanm_layer(
          model, fmt::format("projector.layers.{}", i),
          {.shape = shape, .inputs = shape.width, .fsmn_kernel = 0, .eps = kLayerNormEps});
    add_output(model);
  }

  int64_t tokens(int64_t samples) const override {
    return rows(samples) == 0 ? 0 : rows(samples) + kMarks;
  }

  std::optional<int64_t> block_rows(int64_t samples) const override { return rows(samples); }

  double cost(int64_t samples) const override {
    return config_.shape.cost(rows(samples), rows(samples));
  }

  /// OSUM keeps the marks at the end of a table of speech tokens, which recognition does not use.
  Weights tidy(Weights weights) const override {
    const auto table = weights.find(kMarksName);
    if (table != weights.end() && table->second.shape.size() == 2 &&
        table->second.shape[0] > kMarks)
      table->second = slice_rows(table->second, table->second.shape[0] - kMarks, kMarks);
    return weights;
  }

 private:
  int64_t rows(int64_t samples) const {
    int64_t count = selection_.rows(encoder(), samples);
    for (const Conv1d& convolution : kOsumConvolutions) count = convolution.outputs(count);
    return count;
  }

  void add_downsampling(nn::Model& model) const {
    const int64_t width = encoder().width();
    nn::Unit& unit = model.add_unit("projector.conv");
    std::vector<const Linear*> linears;
    for (const Conv1d& convolution : kOsumConvolutions) {
      const std::string name = fmt::format("projector.conv.{}", linears.size());
      linears.push_back(
          &Linear::add(model, unit, {width, convolution.taps}, {{name, width, true}}));
    }
    unit.forward = [linears, this](const Tensors& input, const nn::Batch& batch) {
      const AudioInput& audio = speech(batch).audio;
      std::vector<int64_t> lengths = audio.samples;
      for (int64_t& length : lengths) length = selection_.rows(encoder(), length);
      at::Tensor x = selection_.apply(encoder(), input[0], audio);
      for (std::size_t i = 0; i < linears.size(); ++i) {
        x = nn::linear_gelu(*linears[i], kOsumConvolutions.at(i).patches(x, lengths));
        lengths = kOsumConvolutions.at(i).outputs(lengths);
      }
      return Tensors{x};
    };
  }

  void add_input(nn::Model& model) const {
    const int64_t width = encoder().width();
    nn::Unit& unit = model.add_unit("projector.input");
    const Linear& linear = Linear::add(model, unit, {width}, {{unit.name, width, true}});
    const nn::Norm norm = add_layer_norm(model, unit, "projector.input_norm", width);
    unit.forward = [&linear, norm, width, this](const Tensors& input, const nn::Batch& batch) {
      const std::vector<int64_t>& lengths = speech(batch).audio.block_packing.lengths;
      const at::Tensor x = norm(linear(input[0])).value;
      const at::Tensor table =
          nn::upload(positions_.narrow(0, 0, std::ranges::max(lengths)), x.device());
      Tensors embeddings;
      for (const int64_t length : lengths) embeddings.push_back(table.narrow(0, 0, length));
      return Tensors{at::add(at::cat(embeddings), x, std::sqrt(width)).to(x.scalar_type())};
    };
  }

  void add_output(nn::Model& model) const {
    const int64_t width = encoder().width();
    nn::Unit& unit = model.add_unit("projector.output");
    const nn::Norm norm = add_layer_norm(model, unit, "projector.output_norm", width);
    const Linear& linear = Linear::add(model, unit, {width}, {{unit.name, config_.outputs, true}});
    const nn::Parameter& marks = model.add_parameter(
        unit, kMarksName, normal_weight({kMarks, config_.outputs}, 1, model.seed(), kMarksName));
    unit.forward = [&linear, &marks, norm](const Tensors& x, const nn::Batch& batch) {
      const Tensors begin_and_end = marks.value.split(1);
      Tensors parts;
      for (const at::Tensor& utterance :
           linear(norm(x[0])).split_with_sizes(speech(batch).audio.block_packing.lengths))
        parts.insert(parts.end(), {begin_and_end[0], utterance, begin_and_end[1]});
      return Tensors{at::cat(parts)};
    };
  }

  OsumConfig config_;
  Stacking selection_;  ///< with stacks of one, it only picks the states that are used
  at::Tensor positions_;
};

}  // namespace

std::unique_ptr<Projector> make_osum_projector(const Encoder& encoder, const OsumConfig& config) {
  return std::make_unique<OsumProjector>(encoder, config);
}

}  // namespace shardvox::asr
