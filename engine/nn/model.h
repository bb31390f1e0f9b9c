// The contract between a model and the engine: a model is an ordered list of units.
#pragma once

#include <ATen/ATen.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/weights.h"
#include "kernels/quantise.h"

namespace shardvox::nn {

using Tensors = std::vector<at::Tensor>;

/// A handle on a named tensor, or on some of its rows. The engine decides where the data lives.
struct Parameter {
  enum class Origin : std::uint8_t {
    initial,  ///< nothing was loaded: `source` is the initialiser
    base,     ///< the pretrained model that a result refers to, and so need not store
    loaded,   ///< any other file
  };

  std::string name;
  Shape shape;
  Weight source;      ///< the starting values of the whole named tensor
  int64_t first = 0;  ///< where this handle's elements start in that tensor
  Origin origin = Origin::initial;
  bool trainable = true;
  bool adapter = false;  ///< an addition to the module that its name starts with
  double lr_factor = 1;  ///< on the rate that the config gives it
  /// Asks to lie right after another parameter, so that one product can serve both.
  const Parameter* follows = nullptr;
  /// How a frozen parameter is kept between uses.
  kernels::Quantisation quantisation = kernels::Quantisation::none;
  /// Set by the engine: a use that is `rows_only` must read its rows from `source`.
  bool streamed = false;

  /// The values, in the compute type. Their memory is valid only while a unit that uses it runs,
  /// but the tensor and views of it may be saved for that unit's backward pass.
  at::Tensor value;
  /// The fp32 gradient, bound only during the backward pass of a unit that uses it. Ops add to it,
  /// and the engine adds whatever autograd returns for `value`.
  at::Tensor gradient;
  /// Set by the engine, whose backward pass asks for the gradient of everything that a unit reads.
  bool in_engine = false;
  /// A model may set this on a Linear's weight if no other op adds to its `gradient`. The step's
  /// first product then replaces the gradient, which the engine leaves unset in place of zeroing
  /// it.
  bool writes_whole_gradient = false;
  bool gradient_is_unset = false;

  void zero_unset_gradient() {
    if (!gradient_is_unset) return;
    gradient.zero_();
    gradient_is_unset = false;
  }

  int64_t count() const { return element_count(shape); }
  /// Whether a checkpoint or a finished model must hold it.
  bool stored() const { return trainable || origin != Origin::base; }
};

/// The value of an optional parameter: undefined if there is none.
inline at::Tensor value_of(const Parameter* parameter) {
  return parameter == nullptr ? at::Tensor() : parameter->value;
}

/// One rank's micro-batch. A model derives its own.
class Batch {
 public:
  virtual ~Batch() = default;
  /// Names the examples, for an error message.
  virtual std::string describe() const = 0;
};

class Linear;

/// A piece of a model that runs as one autograd graph. Only its own parameters need be present.
///
/// Each unit hands the next a list of tensors, the chain. A tensor that must pass units by, such as
/// a skip connection or an encoder's states, is a named activation instead: one unit `writes` it,
/// any later ones `read` it, and their gradients add up.
struct Unit {
  /// Whether the backward pass reads a value. If not, stage 3 need not gather it again.
  enum class Reread : std::uint8_t { always, if_trainable, never };

  struct Use {
    Parameter* parameter;
    Reread reread = Reread::always;
    bool rows_only = false;  ///< it looks up a few rows, as an embedding does
  };

  std::string name;
  std::vector<Use> uses;
  /// Takes the chain followed by `reads`, and returns the new chain followed by `writes`. The first
  /// unit's chain is empty. The last returns fp32 scalars: the summed loss and, optionally, how
  /// many labels it predicted.
  std::function<Tensors(Tensors, const Batch&)> forward;
  /// False if `forward` changes its inputs, so that it cannot be recomputed.
  bool repeatable = true;
  std::vector<std::string> reads;
  std::vector<std::string> writes;
};

/// Consecutive units of a model, from `first` up to `end`.
struct UnitRange {
  std::size_t first = 0;
  std::size_t end = 0;

  auto operator<=>(const UnitRange&) const = default;
};

/// What lies between two units, for one micro-batch.
struct Activations {
  Tensors chain;
  std::map<std::string, at::Tensor> named;

  /// The argument of the unit's `forward`. It empties the chain.
  Tensors take_inputs(const Unit& unit);
  /// Takes the result of the unit's `forward`.
  void put_outputs(const Unit& unit, Tensors outputs);
};

/// Owns units, parameters and linear layers. References to them stay valid.
class Model {
 public:
  explicit Model(std::uint64_t seed);
  ~Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  Unit& add_unit(std::string name);
  /// A parameter that no unit uses yet.
  Parameter& add_parameter(std::string name, Weight initial);
  Parameter& add_parameter(Unit& unit, std::string name, Weight initial);
  Linear& add_linear(std::unique_ptr<Linear> linear);

  /// The uniform initialiser, keyed by the model's seed and `name`.
  Weight random(const std::string& name, Shape shape, double bound) const {
    return random_weight(std::move(shape), bound, seed_, name);
  }

  std::uint64_t seed() const { return seed_; }
  const std::deque<Unit>& units() const { return units_; }
  UnitRange all_units() const { return {0, units_.size()}; }
  std::deque<Parameter>& parameters() { return parameters_; }
  const std::deque<Parameter>& parameters() const { return parameters_; }
  const std::vector<std::unique_ptr<Linear>>& linears() const { return linears_; }

  /// Runs units with no engine, so their parameters must all be present.
  Activations forward(UnitRange range, Activations activations, const Batch& batch) const;

  /// Makes each parameter that `weights` names start from there, and returns the names that
  /// matched nothing. Throws InputError listing any with the wrong shape.
  std::vector<std::string> load(const Weights& weights, Parameter::Origin origin);

 private:
  std::uint64_t seed_;
  std::deque<Unit> units_;
  std::deque<Parameter> parameters_;
  std::vector<std::unique_ptr<Linear>> linears_;
};

/// Whether `pattern` is `name`, a dotted prefix of it, or a shell pattern for one of those.
bool matches(const std::string& pattern, const std::string& name);

/// Throws InputError naming `key` if `pattern` matches no parameter.
void require_match(const Model& model, const std::string& key, const std::string& pattern);

}  // namespace shardvox::nn
