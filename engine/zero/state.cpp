#include "engine/zero/state.h"

#include <bit>

#include "engine/base/hash.h"
#include "kernels/pack.h"
#include "kernels/random.h"

namespace shardvox::zero {
namespace {

void upload(std::span<const float> values, const at::Tensor& flat, int64_t offset) {
  if (flat.is_cpu())
    return kernels::run(
        kernels::Pack{{values.data()}, device::buffer(flat) + offset, std::ssize(values)});
  part(flat, {offset, std::ssize(values)})
      .copy_(at::from_blob(const_cast<float*>(values.data()), {std::ssize(values)}));
}

Weight live_weight(const at::Tensor& flat) {
  return {{flat.numel()}, "memory", [flat](int64_t first, std::span<float> to) {
            if (flat.is_cpu()) {  // LibTorch's copy would start a team of threads beside compute's
              std::copy_n(flat.const_data_ptr<float>() + first, to.size(), to.data());
            } else {
              at::from_blob(to.data(), {std::ssize(to)}).copy_(part(flat, {first, std::ssize(to)}));
            }
          }};
}

}  // namespace

State::State(Context& context, const nn::Model& model, const optim::Config& optimizer)
    : parameters(context), gradients(context), adam(optimizer, model), context_(context) {
  context.runtime.job.activity().set("loading weights");
  for (std::size_t block = 0; block < context.blocks.size(); ++block) {
    context.blocks[block].trainable ? load_trainable(block) : load_frozen(block);
  }
}

void State::fill(const at::Tensor& flat, const Piece& piece, const Weight& source) const {
  source.stream(piece.first, piece.count, [&](int64_t at, std::span<const float> values) {
    upload(values, flat, piece.offset + at);
    context_.runtime.job.activity().tick();
  });
}

void State::load_frozen(std::size_t block) {
  const Range resident = parameters.resident_range(block);
  const Range shard = context_.shard(block);
  for (const Piece& piece : context_.blocks[block].pieces(resident)) {
    const std::string& name = piece.parameter->name;
    const std::uint64_t key = hash(name);
    std::uint64_t sum = 0;
    piece.parameter->source.stream(
        piece.first, piece.count, [&](int64_t at, std::span<const float> values) {
          upload(values, parameters.resident(block), piece.offset + at);
          // Each element is summed by the one rank whose shard holds it.
          const int64_t skip = shard.begin - (resident.begin + piece.offset + at);
          for (int64_t i = std::max<int64_t>(skip, 0);
               i < std::min(skip + shard.count, std::ssize(values)); ++i) {
            sum += kernels::combine(key ^ std::bit_cast<std::uint32_t>(values[i]),
                                    piece.first + at + i);
          }
          context_.runtime.job.activity().tick();
        });
    checksums_[name.substr(0, name.find('.'))] += sum;
  }
}

void State::load_trainable(std::size_t block) {
  const Range resident = parameters.resident_range(block);
  const Range owned = context_.owned(block);
  for (const Piece& piece : context_.blocks[block].pieces(resident))
    fill(parameters.resident(block), piece, piece.parameter->source);

  optim::Adam::Buffers& buffers = buffers_[block];
  const at::Tensor values =
      part(parameters.resident(block), {owned.begin - resident.begin, owned.count});
  const bool mixed = context_.type != at::kFloat;
  buffers = {.weight = mixed ? context_.zeros(owned.count, at::kFloat) : values,
             .gradient = gradients.reduced(block, owned),
             .copy = mixed ? values : at::Tensor(),
             .mean = context_.zeros(owned.count, at::kFloat),
             .variance = context_.zeros(owned.count, at::kFloat)};
  for (const Piece& piece : context_.blocks[block].pieces(owned)) {
    if (mixed) fill(buffers.weight, piece, piece.parameter->source);
    adam.add(buffers, piece.offset, piece.count, *piece.parameter);
  }
}

void State::load_moments(const Weights& means, const Weights& variances) {
  for (const auto& [block, buffers] : buffers_) {
    for (const Piece& piece : context_.blocks[block].pieces(context_.owned(block))) {
      fill(buffers.mean, piece, means.at(piece.parameter->name));
      fill(buffers.variance, piece, variances.at(piece.parameter->name));
    }
  }
}

std::vector<SavedPiece> State::saved_pieces() const {
  std::vector<SavedPiece> saved;
  for (std::size_t block = 0; block < context_.blocks.size(); ++block) {
    const Range shard = context_.shard(block);
    for (const Piece& piece : context_.blocks[block].pieces(shard)) {
      const nn::Parameter& parameter = *piece.parameter;
      if (parameter.trainable) {
        const optim::Adam::Buffers& buffers = buffers_.at(block);
        const Range range{shard.begin - context_.owned(block).begin + piece.offset, piece.count};
        saved.push_back({parameter.name, piece.first, live_weight(part(buffers.weight, range)),
                         live_weight(part(buffers.mean, range)),
                         live_weight(part(buffers.variance, range))});
      } else if (parameter.stored()) {
        // From its source, since the copy in memory may have been rounded to 16 bits.
        const auto read = [&parameter, first = piece.first](int64_t at, std::span<float> to) {
          parameter.source.read(first + at, to);
        };
        saved.push_back(
            {parameter.name, piece.first, {{piece.count}, parameter.source.origin, read}});
      }
    }
  }
  return saved;
}

StateBytes State::bytes() const {
  int64_t optimizer = 0;
  for (const auto& [block, buffers] : buffers_) {
    optimizer += static_cast<int64_t>(buffers.mean.nbytes()) * (buffers.copy.defined() ? 3 : 2);
  }
  return {parameters.bytes(), gradients.bytes(), optimizer};
}

}  // namespace shardvox::zero
