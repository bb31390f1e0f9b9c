#include "engine/nn/model.h"

#include <fnmatch.h>

#include <set>

#include "engine/base/error.h"
#include "engine/nn/linear.h"

namespace shardvox::nn {

Tensors Activations::take_inputs(const Unit& unit) {
  Tensors inputs;
  inputs.swap(chain);
  for (const std::string& name : unit.reads) {
    const auto found = named.find(name);
    TORCH_CHECK(found != named.end(), "the unit ", unit.name, " reads the activation \"", name,
                "\", which no unit before it wrote");
    inputs.push_back(found->second);
  }
  return inputs;
}

void Activations::put_outputs(const Unit& unit, Tensors outputs) {
  TORCH_CHECK(outputs.size() >= unit.writes.size(), "the unit ", unit.name, " writes ",
              unit.writes.size(), " activations, but returned ", outputs.size(), " tensors");
  const std::size_t chained = outputs.size() - unit.writes.size();
  for (std::size_t i = 0; i < unit.writes.size(); ++i) named[unit.writes[i]] = outputs[chained + i];
  outputs.resize(chained);
  chain = std::move(outputs);
}

Model::Model(std::uint64_t seed) : seed_(seed) {}
Model::~Model() = default;

Unit& Model::add_unit(std::string name) {
  return units_.emplace_back(Unit{std::move(name)});
}

Parameter& Model::add_parameter(std::string name, Weight initial) {
  Shape shape = initial.shape;
  return parameters_.emplace_back(Parameter{std::move(name), std::move(shape), std::move(initial)});
}

Parameter& Model::add_parameter(Unit& unit, std::string name, Weight initial) {
  Parameter& parameter = add_parameter(std::move(name), std::move(initial));
  unit.uses.push_back({&parameter});
  return parameter;
}

Linear& Model::add_linear(std::unique_ptr<Linear> linear) {
  return *linears_.emplace_back(std::move(linear));
}

Activations Model::forward(UnitRange range, Activations activations, const Batch& batch) const {
  for (std::size_t index = range.first; index < range.end; ++index) {
    const Unit& unit = units_.at(index);
    activations.put_outputs(unit, unit.forward(activations.take_inputs(unit), batch));
  }
  return activations;
}

std::vector<std::string> Model::load(const Weights& weights, Parameter::Origin origin) {
  std::set<std::string> used;
  std::vector<std::string> misfits;
  std::string file;
  for (Parameter& parameter : parameters_) {
    const auto found = weights.find(parameter.name);
    if (found == weights.end()) continue;
    const Weight& weight = found->second;
    const bool first_use = used.insert(parameter.name).second;
    if (weight.shape == parameter.source.shape) {
      parameter.source = weight;
      parameter.origin = origin;
    } else if (first_use) {
      file = weight.origin;
      misfits.push_back(fmt::format("{} is {}, expected {}", parameter.name,
                                    to_string(weight.shape), to_string(parameter.source.shape)));
    }
  }
  if (!misfits.empty()) {
    throw InputError(
        "{} has weights of the wrong shape: {}. Make the config describe the model that they came "
        "from",
        file, list_some(misfits, 4));
  }
  std::vector<std::string> unused;
  for (const auto& [name, weight] : weights) {
    if (!used.contains(name)) unused.push_back(name);
  }
  return unused;
}

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
}

void require_match(const Model& model, const std::string& key, const std::string& pattern) {
  std::set<std::string> prefixes;
  for (const Parameter& parameter : model.parameters()) {
    const std::string& name = parameter.name;
    if (matches(pattern, name)) return;
    for (auto dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1))
      prefixes.insert(name.substr(0, dot));
  }
  throw InputError("{}: \"{}\" matches no parameter; did you mean \"{}\"?", key, pattern,
                   nearest(pattern, {prefixes.begin(), prefixes.end()}));
}

}  // namespace shardvox::nn
