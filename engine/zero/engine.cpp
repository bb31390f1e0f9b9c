#include "engine/zero/engine.h"

#include <c10/core/GradMode.h>

#include <ranges>
#include "engine/base/heartbeat.h"
#include "engine/zero/tape.h"

namespace shardvox::zero {
namespace {

using Kind = Action::Kind;

// The first two are a kernels::NormTotals.
enum Total : std::uint8_t { kSquares, kNonFinite, kLoss, kPredicted, kVotes };
constexpr int kMostVotes = 12;
constexpr int kTotalCount = kVotes + kMostVotes;

kernels::NormTotals* norm_in(const at::Tensor& totals) {
  return static_cast<kernels::NormTotals*>(totals.data_ptr());
}

bool finite(const at::Tensor& tensor) {
  return !tensor.defined() || tensor.isfinite().all().item<bool>();
}

bool all_finite(const nn::Unit& unit, const nn::Activations& activations) {
  const auto gradient_is_finite = [](const nn::Unit::Use& use) {
    return use.parameter->gradient_is_unset || finite(use.parameter->gradient);
  };
  return std::ranges::all_of(activations.chain, finite) &&
         std::ranges::all_of(activations.named | std::views::values, finite) &&
         std::ranges::all_of(unit.uses, gradient_is_finite);
}

std::vector<std::shared_ptr<Tape>> start_tapes(const Rounds& rounds,
                                               std::vector<nn::Activations> inputs = {}) {
  TORCH_CHECK(inputs.empty() || inputs.size() == rounds.size(), rounds.size(),
              " rounds cannot take the inputs of ", inputs.size());
  inputs.resize(rounds.size());
  std::vector<std::shared_ptr<Tape>> tapes(rounds.size());
  for (std::size_t round = 0; round < rounds.size(); ++round) {
    if (rounds[round])
      tapes[round] = std::make_shared<Tape>(*rounds[round], std::move(inputs[round]));
  }
  return tapes;
}

/// The job must know the footprint before the state is allocated, which may be what fails.
Footprint announced(Footprint footprint, comm::Job& job) {
  job.set_memory_use(footprint.describe());
  return footprint;
}

}  // namespace

Engine::Engine(const nn::Model& model, const Config& config, const optim::Config& optimizer,
               comm::Runtime& runtime)
    : model_(model),
      context_(model, config, runtime),
      footprint_(announced({model, context_}, runtime.job)),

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
  for (device::Stream* stream : {&context_.compute, &context_.comm_stream, &context_.io})
    context_.world.synchronize(stream->record());
}

const std::vector<Action>& Engine::schedule_of(const Pass& pass) {
  const bool train = pass.loss_scale != nullptr;
  std::vector<Action>& schedule = schedules_[{pass.units, train}];
  if (schedule.empty())
    schedule = plan_round(model_, context_.blocks, context_.config, pass.units, train);
  return schedule;
}

void Engine::run_to_loss(Pass pass, Tapes tapes) {
  state_.gradients.wait();  // in case the last gradient was dropped without an update
  context_.on_compute([this] { totals_.zero_(); });
  state_.gradients.begin_step(norm_in(totals_));

  pass.observer = [this, last = pass.units.end - 1, others = std::move(pass.observer)](
                      std::size_t index, const Action& action, const Tape& tape) {
    if (action.kind == Kind::forward && action.index == last) {
      const nn::Tensors& sums = tape.current();
      totals_[kLoss].add_(sums.at(0).detach());
      if (sums.size() > 1) totals_[kPredicted].add_(sums[1].detach());
    }
    if (others) others(index, action, tape);
  };
  run(pass, std::move(tapes));
}

void Engine::run(const Pass& pass, Tapes tapes) {
  const bool train = pass.loss_scale != nullptr;
  const std::vector<Action>& schedule = schedule_of(pass);
  std::optional<double> scale;
  // Unit-major order walks the schedule once for all rounds, and the usual order once for each.
  const std::size_t together = context_.config.unit_major ? tapes.size() : 1;
  for (std::size_t first = 0; first < tapes.size(); first += together) {
    const std::span walking = std::span(tapes).subspan(first, together);
    const bool last_round = first + together == tapes.size();
    for (std::size_t index = 0; index < schedule.size(); ++index) {
      const Action action = schedule[index];
      if (!action.runs_a_unit()) {
        move_state(action, last_round);
        continue;
      }
      if (action.kind == Kind::backward && !scale) scale = pass.loss_scale();
      for (const std::shared_ptr<Tape>& tape : walking) {
        if (!tape) continue;
        context_.on_compute([=, this, observer = pass.observer] {
          visit(action, *tape, train, scale.value_or(0));
          if (observer) observer(index, action, *tape);
        });
      }
    }
    std::ranges::fill(walking, nullptr);  // frees what they still hold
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
    case Kind::reduce:
      return state_.gradients.close(action.index, /*last=*/false);
    case Kind::finish:
      return state_.gradients.close(action.index, /*last=*/last_round);
    case Kind::forward:
    case Kind::backward:
      return;
  }
}

void Engine::visit(const Action& action, Tape& tape, bool train, double loss_scale) {
  const nn::Unit& unit = model_.units()[action.index];
  const bool forward = action.kind == Kind::forward;
  heartbeat(fmt::format("running {} {}", unit.name, forward ? "forward" : "backward"));
  const auto span =
      context_.timeline.enter(Trace::Lane::compute, unit.name + (forward ? "" : ", backward"));
  const c10::AutoGradMode graph(train);
  tape.run(model_, action, train && recomputed_[action.index], loss_scale);
}

void Engine::accumulate(const Rounds& rounds, const std::function<double()>& loss_scale) {
  accumulate(model_.all_units(), rounds, {}, loss_scale);
}

void Engine::accumulate(nn::UnitRange units, const Rounds& rounds,
                        std::vector<nn::Activations> inputs,
                        const std::function<double()>& loss_scale) {
  run_to_loss({units, loss_scale}, start_tapes(rounds, std::move(inputs)));
}

std::vector<nn::Activations> Engine::forward(nn::UnitRange units, const Rounds& rounds,
                                             std::vector<nn::Activations> inputs) {
  const Tapes tapes = start_tapes(rounds, std::move(inputs));
  run({units}, tapes);
  context_.world.synchronize(context_.compute.record());
  std::vector<nn::Activations> outputs;
  for (const std::shared_ptr<Tape>& tape : tapes)
    outputs.push_back(tape ? tape->activations() : nn::Activations());
  return outputs;
}

void Engine::update(const optim::Adam::Step& step, const std::vector<double>& votes) {
  heartbeat("updating the weights");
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
  context_.comm_stream.follow(context_.compute);
  context_.world.all_reduce(totals_.data_ptr<double>(), kTotalCount);
  context_.compute_after(context_.comm_stream.record());
  device::copy(context_.compute, host_totals_.data_ptr(), totals_.data_ptr(),
               static_cast<int64_t>(totals_.nbytes()));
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
  run_to_loss({model_.all_units()}, start_tapes(rounds));
  reduce_totals({});
  end_step();
  return totals();
}

void Engine::load_trainable(const Weights& weights) {
  drain();
  state_.load_trainable(weights);
  drain();
  context_.runtime.job.barrier();  // loading may take one rank far longer than a collective may
}

std::string Engine::find_non_finite(const Rounds& rounds, double loss_scale) {
  comm::Job& job = context_.runtime.job;
  // The earliest index in the schedule that has such a value, and its description.
  std::pair<std::size_t, std::string> first{SIZE_MAX, "in the sum of the gradients"};
  const auto check = [&](std::size_t index, const Action& action, const Tape& tape) {
    const nn::Unit& unit = model_.units()[action.index];
    if (index >= first.first || all_finite(unit, tape.activations())) return;
    first = {index, fmt::format("in the {} pass of {}, on {}, with {}",
                                action.kind == Kind::forward ? "forward" : "backward", unit.name,
                                job.name(job.rank()), tape.batch().describe())};
  };
  run_to_loss({model_.all_units(), [loss_scale] { return loss_scale; }, check},
              start_tapes(rounds));
  state_.gradients.wait();
  drain();
  for (const std::string& other : job.all_gather(dump_json(first)))
    first = std::min(first, Json::parse(other).get<decltype(first)>());
  return first.second;
}

}  // namespace shardvox::zero
