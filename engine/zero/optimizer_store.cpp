#include "engine/zero/optimizer_store.h"

#include "engine/base/heartbeat.h"

namespace shardvox::zero {
namespace {

enum Array : std::uint8_t { kWeight, kGradient, kMean, kVariance, kCopy };

constexpr int64_t kWindowsPerBucket = 4;

}  // namespace

int64_t OptimizerStore::window_elements(const Partition& partition) {
  const Config& config = partition.config;
  const bool offloaded = config.offload_optimizer != Offload::none;
  if (!offloaded && config.moments == Config::Moments::fp32) return 0;
  // It shrinks with the bucket, so that a small model in a test still takes several.
  const int64_t wanted = config.bucket(partition.cuda && !offloaded) / kWindowsPerBucket;
  return std::max(kAlignment, wanted / kAlignment * kAlignment);
}

OptimizerStore::OptimizerStore(Context& context, const nn::Model& model,
                               const optim::Config& config, const ParameterStore& parameters,
                               const GradientStore& gradients)
    : context_(context),
      adam_(config, model),
      offloaded_(context.config.offload_optimizer != Offload::none),
      place_(offloaded_ ? at::kCPU : context.device.torch()),
      worker_(offloaded_ ? context.device.host() : context.compute) {
  heartbeat("allocating the optimizer state");
  const int64_t window = window_elements(context);
  for (std::size_t block = 0; block < context.blocks.size(); ++block) {
    if (!context.blocks[block].trainable) continue;
    const Range range = context.optimizer_range(block);
    const auto allocate = [&](Format format) {
      return context.allocate(format, range.count, context.config.offload_optimizer);
    };
    const Stash values = parameters.kept(block).part(range.within(context.parameter_range(block)));
    const bool mixed = context.type != at::kFloat;
    arrays_[block] = {mixed ? allocate({}) : values,
                      gradients.kept(block).part(range.within(context.gradient_range(block))),
                      allocate(context.moment_format(kernels::Quantisation::mean8)),
                      allocate(context.moment_format(kernels::Quantisation::variance8)),
                      mixed ? values : Stash()};
    const Arrays& all = arrays_[block];
    for (const ParameterSlice& piece : context.blocks[block].pieces(range))
      adam_.add(block, piece.offset, piece.count, *piece.parameter);
    const int64_t stride = window > 0 ? window : range.count;
    for (int64_t begin = 0; begin < range.count; begin += stride) {
      const Range some{begin, std::min(stride, range.count - begin)};
      work_.push_back({block,
                       begin,
                       {all.weight.part(some), all.gradient.part(some), all.mean.part(some),
                        all.variance.part(some), mixed ? all.copy.part(some) : Stash()}});
    }
  }
  if (context.config.moments == Config::Moments::int8) decoded_ = at::empty({2, window}, place_);
}

void OptimizerStore::check_out(Work& work, std::size_t window) {
  for (std::size_t i = 0; i < kArrays; ++i) {
    const Stash& part = work.parts.at(i);
    if (part.count() == 0 || part.is_on(place_)) {
      work.bytes.at(i) = part.memory();
      continue;
    }
    at::Tensor& room = windows_.at(window).at(i);
    if (!room.defined())
      room = at::empty({part.format().bytes(window_elements(context_))},
                       context_.device.host_options(at::kByte));
    work.bytes.at(i) = room.narrow(0, 0, part.bytes());
    context_.load(part, work.bytes.at(i));  // the copy too: Adam leaves its padding alone
    work.loaded = context_.io.record();
  }
}

void OptimizerStore::apply(const Work& work, const optim::Adam::Step& step,
                           const kernels::NormTotals* norm) {
  const auto floats = [&](Array array) {
    if (work.parts.at(array).format().is_quantised())
      return decoded_[array - kMean].data_ptr<float>();
    return static_cast<float*>(work.bytes.at(array).data_ptr());
  };
  const auto codes = [&](Array array) { return work.bytes.at(array).data_ptr<std::uint8_t>(); };
  const auto quantisation = [&](Array array) { return work.parts.at(array).format().quantisation; };
  const int64_t count = work.parts[kWeight].count();
  const std::vector<Array> is_quantised =
      decoded_.defined() ? std::vector{kMean, kVariance} : std::vector<Array>();
  const at::Tensor& copy = work.bytes[kCopy];

  for (const Array array : is_quantised)
    worker_.run(kernels::Dequantise{
        codes(array), {floats(array)}, count / kAlignment, quantisation(array)});
  adam_.update({work.block,
                work.begin,
                count,
                floats(kWeight),
                floats(kGradient),
                floats(kMean),
                floats(kVariance),
                {copy.defined() ? copy.data_ptr() : nullptr, device::kernel_type(context_.type)}},
               step, norm, worker_);
  for (const Array array : is_quantised)
    worker_.run(kernels::Quantise{floats(array), codes(array), count / kAlignment,
                                  quantisation(array), kernels::combine(step.number, array)});
}

void OptimizerStore::check_in(const Work& work) {
  context_.io.follow(worker_);
  for (const Array array : {kWeight, kMean, kVariance, kCopy}) {
    const Stash& part = work.parts.at(array);
    if (part.count() > 0 && !part.is_on(place_)) context_.store(work.bytes.at(array), part);
  }
}

void OptimizerStore::update(const optim::Adam::Step& step, const kernels::NormTotals* norm,
                            const std::function<void(std::size_t)>& updated) {
  if (work_.empty()) return;
  check_out(work_.front(), 0);
  for (std::size_t i = 0; i < work_.size(); ++i) {
    // Transfers run in order, so this window is refilled only after it has been written out.
    if (i + 1 < work_.size()) check_out(work_[i + 1], (i + 1) % 2);
    worker_.wait(work_[i].loaded);
    apply(work_[i], step, norm);
    if (work_[i].loaded) check_in(work_[i]);
    const bool ends_block = i + 1 == work_.size() || work_[i + 1].block != work_[i].block;
    if (ends_block && !offloaded_) updated(work_[i].block);
  }
  if (!offloaded_) return;
  context_.compute_after(context_.io.record());
  for (const auto& [block, all] : arrays_) updated(block);
}

}  // namespace shardvox::zero
