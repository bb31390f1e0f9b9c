// PEFT's adapters that are a model or a part of one, which transformers applies unasked.
#pragma once

#include "engine/base/settings.h"
#include "hub/repository.h"

namespace shardvox::asr {

struct AdaptedModel {
  Location base;
  fs::path adapter;  ///< a local folder
};

/// What `files` stand for if they hold an adapter: that on the weights beside it, or else on the
/// base that it names. Throws InputError if it names none.
std::optional<AdaptedModel> find_adapted_model(const std::string& key,
                                               const hub::Repository& files);

/// The folders of an export's PEFT adapters, if any has been trained or scaled since the export.
std::vector<fs::path> changed_adapters(const fs::path& export_folder);

}  // namespace shardvox::asr
