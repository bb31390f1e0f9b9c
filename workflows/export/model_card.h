#pragma once

#include "workflows/setup/run_config.h"

namespace shardvox::asr {

/// The validation scores of `model` as "after", and those at its run's start as "before", by set.
/// It has none if it is an average, or a final/ that has left its run's folder. A set that may
/// share speech with the training data is left out.
Json scores_in_run(const fs::path& model, const Json& history, const data::IndexConfig& config);

/// README.md, as the Hugging Face hub shows it. `history` is a Description's, and `usage` Markdown.
std::string model_card(const Json& history, const std::string& usage);

}  // namespace shardvox::asr
