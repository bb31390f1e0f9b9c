#include "engine/zero/engine.h"

#include <c10/core/GradMode.h>

#include "engine/zero/tape.h"

namespace shardvox::zero {
namespace {

using Kind = Action::Kind;

// The first two are a kernels::NormTotals.
enum Total : std::uint8_t { kSquares, kNonFinite, kLoss, kPredicted, kVotes };
constexpr int kTotalCount = 16;

kernels::NormTotals* norm_in(const at::Tensor& totals) {
  return static_cast<kernels::NormTotals*>(totals.data_ptr());
}

bool finite(const at::Tensor& tensor) {
  return !tensor.defined() || tensor.isfinite().all().item<bool>();
}

Footprint announced(Footprint footprint, comm::Job& job) {
  job.set_memory_advice(footprint.advice());
  return footprint;
}

}  // namespace

Engine::Engine(const nn::Model& model, const Config& config, const optim::Config& optimizer,
               comm::Runtime& runtime)
    : model_(model),
      context_(model, config, runtime),
      footprint_(announced({model, context_}, runtime.job)),
      training_(plan_round(model, context_.blocks, config, true)),
      evaluation_(plan_round(model, context_.blocks, config, false)),
      recomputed_(plan_recomputation(model, config)),
      state_(context_, model, optimizer),
      totals_(at::empty({kTotalCount}, context_.device.options(at::kDouble))),
      host_totals_(at::empty({kTotalCount}, context_.device.host_options(at::kDouble))) {
  drain();
  runtime.job.barrier();  // loading may take one rank far longer than a collective is allowed
}

Engine::~Engine() {
  try {
    drain();  // they may still use the buffers
  } catch (const std::exception& error) {
    context_.runtime.job.abort(1, error.what());
  }
}

void Engine::drain() {
  context_.timeline.stop();
  for (device::Stream* stream : {&context_.compute, &context_.wire, &context_.io})
    context_.world.synchronize(stream->record());
}

void Engine::run(const Rounds& rounds, const std::function<double()>& loss_scale,
                 const Observer& observer) {
  const bool train = loss_scale != nullptr;
  const std::vector<Action>& schedule = train ? training_ : evaluation_;
  state_.gradients.wait();  // in case the last gradient was dropped without an update
  context_.on_compute([this] { totals_.zero_(); });
  state_.gradients.begin_step(norm_in(totals_));
  std::optional<double> scale;
  const std::size_t together = context_.config.unit_major ? rounds.size() : 1;
  for (std::size_t first = 0; first < rounds.size(); first += together) {
    std::vector<std::shared_ptr<Tape>> tapes;
    for (const auto& batch : std::span(rounds).subspan(first, together)) {
      if (batch) tapes.push_back(std::make_shared<Tape>(*batch));
    }
    for (std::size_t place = 0; place < schedule.size(); ++place) {
      const Action& action = schedule[place];
      if (action.kind != Kind::forward && action.kind != Kind::backward) {
        move_state(action, first + together == rounds.size());
        continue;
      }
      if (action.kind == Kind::backward && !scale) scale = loss_scale();
      for (const auto& tape : tapes) {
        context_.on_compute([=, this] {
          visit(action, *tape, train, scale.value_or(0));
          if (observer) observer(place, *tape);
        });
      }
    }
  }
  context_.timeline.stop();
}

void Engine::move_state(const Action& action, bool last_round) {
  switch (action.kind) {
    case Kind::fetch:
      return state_.parameters.fetch(action.index);
    case Kind::acquire:
      return state_.parameters.acquire(action.index);
    case Kind::release:
      return state_.parameters.release(action.index);
    case Kind::open:
      return state_.gradients.open(action.index);
    default:
      return state_.gradients.close(action.index, action.kind == Kind::finish && last_round);
  }
}

void Engine::visit(const Action& action, Tape& tape, bool train, double loss_scale) {
  const nn::Unit& unit = model_.units()[action.index];
  const bool forward = action.kind == Kind::forward;
  comm::Job& job = context_.runtime.job;
  job.activity().set(fmt::format("running {} {}", unit.name, forward ? "forward" : "backward"));
  const auto span =
      context_.timeline.enter(Trace::Lane::compute, unit.name + (forward ? "" : ", backward"));
  const c10::AutoGradMode graph(train);
  if (!forward) return tape.backward(unit, loss_scale);
  tape.forward(unit, train && recomputed_[action.index]);
  if (&unit != &model_.units().back()) return;
  for (int64_t i = 0; i < std::min<int64_t>(2, std::ssize(tape.current())); ++i)
    totals_[kLoss + i].add_(tape.current()[i].detach());
}

void Engine::accumulate(const Rounds& rounds, const std::function<double()>& loss_scale) {
  run(rounds, loss_scale);
}

void Engine::update(const optim::Adam::Step& step, const std::vector<double>& votes) {
  comm::Job& job = context_.runtime.job;
  job.activity().set("updating the weights");
  state_.gradients.wait();
  reduce_totals(votes);
  const bool on_host = context_.config.offload_optimizer != Offload::none;
  if (on_host) context_.world.synchronize(context_.compute.record());
  const auto span = context_.timeline.enter(Trace::Lane::compute, "update");
  state_.optimizer.update(step, norm_in(on_host ? host_totals_ : totals_),
                          [&](std::size_t block) { state_.parameters.publish(block); });
  end_step();
  unscale_ = step.unscale;
}

void Engine::end_step() {
  spans_totalled_ = context_.timeline.stop();
  totalled_ = context_.compute.record();
}

void Engine::reduce_totals(const std::vector<double>& votes) {
  context_.on_compute([this, votes] {
    // Zero times the loss is NaN unless the loss is finite. isfinite() would take six launches.
    totals_[kNonFinite].add_(totals_[kLoss], /*alpha=*/0);
    for (int64_t i = 0; i < std::ssize(votes); ++i) {
      if (votes[i] != 0) totals_[kVotes + i].fill_(votes[i]);
    }
  });
  context_.wire.follow(context_.compute);
  context_.world.all_reduce(totals_.data_ptr<double>(), kTotalCount);
  context_.compute_after(context_.wire.record());
  device::copy(context_.compute, host_totals_.data_ptr(), totals_.data_ptr(),
               kTotalCount * int64_t{8});
}

Totals Engine::totals() {
  context_.world.synchronize(totalled_);
  context_.timeline.report(spans_totalled_);
  const auto* sums = host_totals_.const_data_ptr<double>();
  return {sums[kLoss],
          sums[kPredicted],
          std::sqrt(sums[kSquares]) * unscale_,
          sums[kNonFinite] != 0,
          {sums + kVotes, sums + kTotalCount}};
}

Totals Engine::evaluate(const Rounds& rounds) {
  run(rounds, nullptr);
  reduce_totals({});
  end_step();
  return totals();
}

void Engine::with_all_parameters(const std::function<void()>& body) {
  const c10::NoGradGuard no_graph;
  const std::size_t blocks = context_.blocks.size();
  for (std::size_t block = 0; block < blocks; ++block) state_.parameters.fetch(block);
  for (std::size_t block = 0; block < blocks; ++block) state_.parameters.acquire(block);
  drain();
  body();
  for (std::size_t block = 0; block < blocks; ++block) state_.parameters.release(block);
  drain();
  context_.pool.clear();  // or it would keep a whole model's worth of buffers
  context_.runtime.job.barrier();
}

std::string Engine::find_non_finite(const Rounds& rounds, double loss_scale) {
  comm::Job& job = context_.runtime.job;
  std::pair<std::size_t, std::string> first{training_.size(), "in the sum of the gradients"};
  run(
      rounds, [loss_scale] { return loss_scale; },
      [&](std::size_t place, const Tape& tape) {
        const nn::Unit& unit = model_.units()[training_[place].index];
        const auto sound = [](const nn::Unit::Use& use) { return finite(use.parameter->gradient); };
        if (place >= first.first ||
            (std::ranges::all_of(tape.current(), finite) && std::ranges::all_of(unit.uses, sound)))
          return;
        first = {place, fmt::format("in the {} pass of {}, on {}, with {}",
                                    training_[place].kind == Kind::forward ? "forward" : "backward",
                                    unit.name, job.name(job.rank()), tape.batch().describe())};
      });
  state_.gradients.wait();
  drain();
  for (const std::string& other : job.all_gather(dump_json(first)))
    first = std::min(first, Json::parse(other).get<decltype(first)>());
  return first.second;
}

}  // namespace shardvox::zero
