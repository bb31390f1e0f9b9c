#include "engine/zero/engine.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>

#include "engine/zero/tape.h"

namespace shardvox::zero {
namespace {

using Kind = Action::Kind;

// The first two are a kernels::NormTotals.
enum Total : std::uint8_t { kSquares, kNonFinite, kLoss, kPredicted, kVotes, kTotalCount = 16 };

bool finite(const at::Tensor& tensor) {
  return !tensor.defined() || tensor.isfinite().all().item<bool>();
}

}  // namespace

Engine::Engine(const nn::Model& model, const Config& config, const optim::Config& optimizer,
               comm::Runtime& runtime)
    : model_(model),
      context_(model, config, runtime),
      training_(plan_round(model, context_.blocks, config.prefetch, true)),
      evaluation_(plan_round(model, context_.blocks, config.prefetch, false)),
      state_(context_, model, optimizer),
      totals_(context_.zeros(kTotalCount, at::kDouble)),
      scratch_(context_.zeros(kernels::SquaredNorm::kScratch, at::kDouble)) {
  runtime.job.barrier();  // loading may take one rank far longer than a collective is allowed
}

Engine::~Engine() {
  try {
    context_.comm.synchronize(context_.comm.stream().record());  // they may still use the buffers
  } catch (const std::exception& error) {
    context_.runtime.job.abort(1, error.what());
  }
}

void Engine::run(const Rounds& rounds, const std::vector<Action>& schedule, double loss_scale,
                 const Observer& observer) {
  totals_.zero_();
  state_.gradients.begin_step();
  for (const auto& batch : rounds) {
    std::optional<Tape> tape;
    if (batch) tape.emplace(*batch, loss_scale);
    for (std::size_t place = 0; place < schedule.size(); ++place) {
      const auto& [kind, index] = schedule[place];
      switch (kind) {
        case Kind::fetch:
          state_.parameters.fetch(index);
          break;
        case Kind::acquire:
          state_.parameters.acquire(index);
          break;
        case Kind::release:
          state_.parameters.release(index);
          break;
        case Kind::open:
          state_.gradients.open(index);
          break;
        case Kind::reduce:
          state_.gradients.close(index, false);
          break;
        case Kind::finish:
          state_.gradients.close(index, &batch == &rounds.back());
          break;
        case Kind::forward:
        case Kind::backward:
          if (tape) visit(schedule[place], *tape);
          if (tape && observer) observer(place, schedule[place], *batch, *tape);
      }
    }
  }
}

void Engine::visit(const Action& action, Tape& tape) {
  const nn::Unit& unit = model_.units()[action.index];
  const bool forward = action.kind == Kind::forward;
  comm::Job& job = context_.runtime.job;
  job.activity().set(fmt::format("running {} {}", unit.name, forward ? "forward" : "backward"));
  const Trace::Span span(job.trace(), Trace::Lane::compute,
                         unit.name + (forward ? "" : ", backward"));
  if (!forward) return tape.backward(unit);
  tape.forward(unit);
  if (&unit != &model_.units().back()) return;
  for (int64_t i = 0; i < std::min<int64_t>(2, std::ssize(tape.current())); ++i)
    totals_[kLoss + i].add_(tape.current()[i].detach());
}

void Engine::accumulate(const Rounds& rounds, double loss_scale) {
  run(rounds, training_, loss_scale);
}

Totals Engine::update(const optim::Adam::Step& step, const std::vector<double>& votes) {
  comm::Job& job = context_.runtime.job;
  job.activity().set("updating the weights");
  state_.gradients.wait();
  auto* norm = reinterpret_cast<kernels::NormTotals*>(totals_.data_ptr<double>());
  {
    const Trace::Span span(job.trace(), Trace::Lane::compute, "gradient norm");
    for (std::size_t block = 0; block < context_.blocks.size(); ++block) {
      if (!context_.blocks[block].trainable) continue;
      const at::Tensor shard = state_.gradients.reduced(block, context_.shard(block));
      context_.compute.run(kernels::SquaredNorm{shard.data_ptr<float>(), shard.numel(), norm,
                                                scratch_.data_ptr<double>()});
    }
    totals_[kNonFinite].add_(totals_[kLoss].isfinite().logical_not());
  }
  reduce_totals(votes);
  {
    const Trace::Span span(job.trace(), Trace::Lane::compute, "update");
    state_.adam.update(step, norm, context_.compute);
  }
  state_.parameters.publish();
  return read_totals(votes.size(), step.unscale);
}

Totals Engine::evaluate(const Rounds& rounds) {
  const c10::NoGradGuard no_graph;
  run(rounds, evaluation_, 0);
  reduce_totals({});
  return read_totals(0, 1);
}

void Engine::reduce_totals(const std::vector<double>& votes) {
  for (int64_t i = 0; i < std::ssize(votes); ++i) totals_[kVotes + i].fill_(votes[i]);
  context_.comm_after_compute();
  context_.comm.all_reduce(totals_.data_ptr<double>(), kTotalCount);
  context_.compute_after(context_.comm.stream().record());
}

Totals Engine::read_totals(std::size_t votes, double unscale) {
  context_.comm.synchronize(context_.compute.record());
  const at::Tensor host = totals_.cpu();
  const double* totals = host.const_data_ptr<double>();
  return {totals[kLoss],
          totals[kPredicted],
          std::sqrt(totals[kSquares]) * unscale,
          totals[kNonFinite] != 0,
          {totals + kVotes, totals + kVotes + votes}};
}

void Engine::with_all_parameters(const std::function<void()>& body) {
  const c10::NoGradGuard no_graph;
  const std::size_t blocks = context_.blocks.size();
  for (std::size_t block = 0; block < blocks; ++block) state_.parameters.fetch(block);
  for (std::size_t block = 0; block < blocks; ++block) state_.parameters.acquire(block);
  body();
  for (std::size_t block = 0; block < blocks; ++block) state_.parameters.release(block);
  context_.pool.clear();  // or it would keep a whole model's worth of buffers
  context_.runtime.job.barrier();
}

std::string Engine::find_non_finite(const Rounds& rounds, double loss_scale) {
  comm::Job& job = context_.runtime.job;
  std::pair<std::size_t, std::string> first{training_.size(), "in the sum of the gradients"};
  run(rounds, training_, loss_scale,
      [&](std::size_t place, const Action& action, const nn::Batch& batch, const Tape& tape) {
        const nn::Unit& unit = model_.units()[action.index];
        const auto sound = [](const nn::Unit::Use& use) { return finite(use.parameter->gradient); };
        if (place >= first.first ||
            (std::ranges::all_of(tape.current(), finite) && std::ranges::all_of(unit.uses, sound)))
          return;
        first = {place, fmt::format("in the {} pass of {}, on {}, with {}",
                                    action.kind == Kind::forward ? "forward" : "backward",
                                    unit.name, job.name(job.rank()), batch.describe())};
      });
  state_.gradients.wait();
  for (const std::string& other : job.all_gather(dump_json(first)))
    first = std::min(first, Json::parse(other).get<decltype(first)>());
  return first.second;
}

}  // namespace shardvox::zero
