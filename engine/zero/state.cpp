#include "engine/zero/state.h"

#include "engine/base/hash.h"
#include "engine/base/heartbeat.h"
#include "engine/nn/transfer.h"
#include "kernels/cpu.h"

namespace shardvox::zero {
namespace {

constexpr int64_t kElementsPerRead = 1 << 18;

const Weight& starting_values(const nn::Parameter& parameter) {
  return parameter.source;
}

auto named_in(const Weights& weights) {
  return [&weights](const nn::Parameter& parameter) -> const Weight& {
    return weights.at(parameter.name);
  };
}

Weight weight_in(const Stash& stash, Range range, at::Device device, const device::Event& ready) {
  return {{range.count}, "memory", [=](int64_t first, std::span<float> to) {
            kernels::set_threads(1);  // this is the writer's thread, and the cores are compute's
            device::synchronize(ready);
            const auto decode = [&] { stash.decode(range.begin + first, to); };
            if (stash.is_on(device)) return nn::copy_aside(device, decode);
            decode();
          }};
}

}  // namespace

State::State(Context& context, const nn::Model& model, const optim::Config& config)
    : parameters(context),
      gradients(context),
      optimizer(context, model, config, parameters, gradients),
      snapshot(context, optimizer),
      context_(context) {
  heartbeat("loading weights");
  for (std::size_t block = 0; block < context.blocks.size(); ++block) {
    if (!context.blocks[block].trainable) load_frozen(block);
  }
  fill_trainable(starting_values);
}

void State::fill_trainable(const Source& source) const {
  for (const auto& [block, arrays] : optimizer.arrays()) {
    fill(parameters.kept(block), block, context_.parameter_range(block), source);
    if (context_.type != at::kFloat)
      fill(arrays.weight, block, context_.optimizer_range(block), source);
  }
}

void State::load_trainable(const Weights& weights) {
  fill_trainable(named_in(weights));
}

void State::stream(std::size_t block, Range range, const Source& source, const Taker& take) const {
  std::vector<float> buffer(std::min(range.count, kElementsPerRead));
  for (int64_t at = 0; at < range.count; at += std::ssize(buffer)) {
    const auto values = std::span(buffer).first(std::min(std::ssize(buffer), range.count - at));
    context_.blocks[block].read(range.begin + at, values, source);
    take(at, values);
    heartbeat();
  }
}

void State::fill(const Stash& stash, std::size_t block, Range range, const Source& source) const {
  stream(block, range, source,
         [&](int64_t at, std::span<const float> values) { stash.encode(at, values); });
}

void State::load_frozen(std::size_t block) {
  const Block& layout = context_.blocks[block];
  const Range unique = context_.unique(block);
  const bool streamed = layout.members.front().parameter->streamed;
  const Range range = streamed ? unique : context_.parameter_range(block);
  stream(block, range, starting_values, [&](int64_t at, std::span<const float> values) {
    if (!streamed) parameters.kept(block).encode(at, values);
    const int64_t start = range.begin + at;
    const int64_t begin = std::max(start, unique.begin);
    const int64_t end = std::min(start + std::ssize(values), unique.begin + unique.count);
    for (const ParameterSlice& piece : layout.pieces({begin, end - begin})) {
      const std::string& name = piece.parameter->name;
      const std::uint64_t key = hash(name);
      const float* own = &values[begin - start + piece.offset];
      std::uint64_t sum = 0;
      for (int64_t i = 0; i < piece.count; ++i)
        sum += kernels::combine(key ^ std::bit_cast<std::uint32_t>(own[i]), piece.first + i);
      checksums_[name.substr(0, name.find('.'))] += sum;
    }
  });
}

void State::load_moments(const Weights& means, const Weights& variances) {
  for (const auto& [block, arrays] : optimizer.arrays()) {
    fill(arrays.mean, block, context_.optimizer_range(block), named_in(means));
    fill(arrays.variance, block, context_.optimizer_range(block), named_in(variances));
  }
}

std::vector<SavedPiece> State::saved_pieces() const {
  return pieces_of(Snapshot::live_arrays(context_, optimizer), nullptr);
}

std::vector<SavedPiece> State::snapshot_pieces() const {
  return pieces_of(snapshot.copies(), snapshot.copied());
}

std::vector<SavedPiece> State::pieces_of(const std::map<std::size_t, Snapshot::Arrays>& arrays,
                                         const device::Event& ready) const {
  std::vector<SavedPiece> saved;
  for (std::size_t block = 0; block < context_.blocks.size(); ++block) {
    const Range unique = context_.unique(block);
    for (const ParameterSlice& piece : context_.blocks[block].pieces(unique)) {
      const nn::Parameter& parameter = *piece.parameter;
      if (parameter.trainable) {
        const Snapshot::Arrays& own = arrays.at(block);
        const auto in = [&](const Stash& stash) {
          return weight_in(stash, {piece.offset, piece.count}, context_.device.torch(), ready);
        };
        saved.push_back(
            {parameter.name, piece.first, in(own.weight), in(own.mean), in(own.variance)});
      } else if (parameter.stored()) {
        // From its source, since the copy in memory may have been rounded.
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

}  // namespace shardvox::zero
