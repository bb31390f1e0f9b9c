// The list of the families, and the choice among them.
#pragma once

#include "models/llm_asr/families/family.h"

namespace shardvox::asr {

/// The composed family, and then whole_families().
std::span<const FamilyEntry> all_families();

/// The families that `model.pretrained` can name.
std::span<const FamilyEntry> whole_families();

/// Reads configs and tensor headers. Throws InputError for a model that no family knows.
Family open_family(const Architecture& architecture);

/// Whether a folder has the config file of some family's pretrained model.
bool holds_pretrained_model(const fs::path& folder);

/// Each format that some family exports to, once, starting with the default.
std::vector<FormatName> all_export_formats();

/// Throws InputError, naming the families that have the format, if this one lacks it.
const ExportFormat& find_export_format(const Family& family, const std::string& name);

/// A value for a key, with the reason for it.
struct Suggestion {
  std::string key;
  Json value;
  std::string reason;
};

/// What makes a new composed model train fast, as far as it suits the parts that the user chose.
std::vector<Suggestion> suggest_composition(const Architecture& architecture);

}  // namespace shardvox::asr
