#include "engine/zero/schedule.h"

#include <algorithm>
#include <map>

namespace shardvox::zero {
namespace {

using Kind = Action::Kind;

/// The visits, first to last, through which a block is held.
struct Hold {
  std::size_t block;
  std::size_t first;
  std::size_t last;
};

/// Whether a pass needs the block for one use of a parameter in it.
using Needs = std::function<bool(Kind, const nn::Unit::Use&, const Block&)>;

bool trains(const nn::Unit& unit) {
  return std::ranges::any_of(unit.uses,
                             [](const nn::Unit::Use& use) { return use.parameter->trainable; });
}

/// A visit is one unit's forward or backward pass.
std::vector<Action> plan_visits(const nn::Model& model, nn::UnitRange units, bool train) {
  TORCH_CHECK(units.first <= units.end && units.end <= model.units().size(), "the model has ",
              model.units().size(), " units, not the range from ", units.first, " to ", units.end);
  std::vector<Action> visits;
  for (std::size_t unit = units.first; unit < units.end; ++unit)
    visits.push_back({Kind::forward, unit});
  if (!train) return visits;

  std::size_t first_trained = units.first;
  while (first_trained < units.end && !trains(model.units()[first_trained])) ++first_trained;
  for (std::size_t unit = units.end; unit > first_trained; --unit)
    visits.push_back({Kind::backward, unit - 1});
  return visits;
}

/// In order of their first visit. A block is held from its first use in a pass to its last, unless
/// it is shared: its users may be the two ends of the model.
std::vector<Hold> plan_holds(const nn::Model& model, const std::vector<Block>& blocks,
                             const std::vector<Action>& visits, const Needs& needs) {
  std::map<const nn::Parameter*, std::size_t> home;
  for (std::size_t block = 0; block < blocks.size(); ++block) {
    for (const Block::Member& member : blocks[block].members) home[member.parameter] = block;
  }
  std::vector<Hold> holds;
  std::map<std::size_t, std::size_t> latest;
  for (std::size_t visit = 0; visit < visits.size(); ++visit) {
    for (const nn::Unit::Use& use : model.units()[visits[visit].index].uses) {
      const std::size_t block = home.at(use.parameter);
      if (!needs(visits[visit].kind, use, blocks[block])) continue;
      if (const auto found = latest.find(block); found != latest.end()) {
        Hold& hold = holds[found->second];
        if (visit <= hold.last + 1 ||
            (!blocks[block].shared && visits[hold.last].kind == visits[visit].kind)) {
          hold.last = visit;
          continue;
        }
      }
      latest[block] = holds.size();
      holds.push_back({block, visit, visit});
    }
  }
  return holds;
}

bool needs_value(Kind pass, const nn::Unit::Use& use) {
  using Reread = nn::Unit::Reread;
  return pass == Kind::forward || use.reread == Reread::always ||
         (use.reread == Reread::if_trainable && use.parameter->trainable);
}

bool needs_bucket(Kind pass, const nn::Unit::Use& /*use*/, const Block& block) {
  return pass == Kind::backward && block.trainable;
}

}  // namespace

std::vector<bool> plan_recomputation(const nn::Model& model, const Config& config) {
  const auto& units = model.units();
  std::vector<bool> chosen(units.size());
  const bool all = (config.recompute || config.unit_major) && config.recompute_units.empty();
  for (const std::string& pattern : all ? std::vector<std::string>{"*"} : config.recompute_units) {
    std::vector<std::string> others;
    bool found = all;
    for (std::size_t unit = 0; unit < units.size(); ++unit) {
      if (!units[unit].repeatable) continue;
      others.push_back(units[unit].name);
      if (!nn::matches(pattern, units[unit].name)) continue;
      chosen[unit] = true;
      found = true;
    }
    if (!found)
      throw InputError("train.recompute_units: \"{}\" matches no unit; did you mean \"{}\"?",
                       pattern, nearest(pattern, others));
  }
  return chosen;
}

std::vector<Action> plan_round(const nn::Model& model, const std::vector<Block>& blocks,
                               const Config& config, bool train) {
  return plan_round(model, blocks, config, model.all_units(), train);
}

std::vector<Action> plan_round(const nn::Model& model, const std::vector<Block>& blocks,
                               const Config& config, nn::UnitRange units, bool train) {
  const std::vector<Action> visits = plan_visits(model, units, train);
  std::vector<std::vector<Action>> before(visits.size());
  std::vector<std::vector<Action>> after(visits.size());

  // Each fetch starts `prefetch` visits early, counting only the visits that acquire a block.
  const std::vector<Hold> values = plan_holds(
      model, blocks, visits, [&](Kind pass, const nn::Unit::Use& use, const Block& block) {
        return needs_value(pass, use) && !(use.rows_only && is_streamed(config, block));
      });
  std::vector<std::size_t> acquiring;
  for (const Hold& hold : values) {
    if (acquiring.empty() || acquiring.back() != hold.first) acquiring.push_back(hold.first);
    const int64_t earlier = std::max<int64_t>(0, std::ssize(acquiring) - 1 - config.prefetch);
    before[acquiring[earlier]].push_back({Kind::fetch, hold.block});
    after[hold.last].push_back({Kind::release, hold.block});
  }
  for (const Hold& hold : values) before[hold.first].push_back({Kind::acquire, hold.block});

  const std::vector<Hold> buckets = plan_holds(model, blocks, visits, needs_bucket);
  for (auto hold = buckets.begin(); hold != buckets.end(); ++hold) {
    const bool again =
        std::ranges::find(hold + 1, buckets.end(), hold->block, &Hold::block) != buckets.end();
    before[hold->first].push_back({Kind::open, hold->block});
    after[hold->last].push_back({again ? Kind::reduce : Kind::finish, hold->block});
  }

  std::vector<Action> actions;
  for (std::size_t visit = 0; visit < visits.size(); ++visit) {
    actions.insert(actions.end(), before[visit].begin(), before[visit].end());
    actions.push_back(visits[visit]);
    actions.insert(actions.end(), after[visit].begin(), after[visit].end());
  }

  // The update reads every trainable block's gradient, so none may be left from the step before.
  for (std::size_t block = 0; train && block < blocks.size(); ++block) {
    if (!blocks[block].trainable || std::ranges::count(buckets, block, &Hold::block) > 0) continue;
    actions.push_back({Kind::open, block});
    actions.push_back({Kind::finish, block});
  }
  return actions;
}

}  // namespace shardvox::zero
