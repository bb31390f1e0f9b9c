#pragma once

#include "engine/base/weights.h"

namespace shardvox::asr {

/// Compares every value, since training may have changed only a few rows.
bool have_equal_values(const Weight& one, const Weight& other);

/// How the names in a model's files map to ours, by their starts. The first rule that fits applies.
struct Naming {
  struct Rule {
    std::string stored;
    /// Several names split the stored tensor by rows, and none drops it.
    std::vector<std::string> own;
  };

  std::vector<Rule> rules;

  /// A name that no rule fits stays as it is.
  std::vector<std::string> own_names(const std::string& stored) const;
  std::string stored_name(const std::string& own) const;

  /// Throws InputError if two tensors that differ would get one name.
  Weights to_own(const Weights& stored) const;
  Weights to_stored(const Weights& own) const;
};

}  // namespace shardvox::asr
