#pragma once

#include "workflows/setup/run_config.h"

namespace shardvox::asr {

/// The validation scores of `model` as "after", and those at its run's start as "before", by set.
/// It has none if it is an average, or a final/ that has left its run's folder. A set that may
/// share speech with the training data is left out.
Json scores_in_run(const fs::path& model, const Json& history, const data::IndexConfig& config);

/// The share of the way back to its start that a run moved its `final/`; 0 for any other model.
double blend_in_run(const fs::path& model);

/// The keys on its licence in the front matter of a model's own card.
Json licence_of(const hub::Repository& files);

/// README.md, as the Hugging Face hub shows it. `usage` is Markdown.
std::string model_card(const SpeechLlm& llm, const ExportOptions& options,
                       const std::string& library, const std::string& usage);

}  // namespace shardvox::asr
