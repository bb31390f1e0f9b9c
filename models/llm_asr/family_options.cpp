#include "models/llm_asr/family_options.h"

#include "models/llm_asr/families/registry.h"

namespace shardvox::asr {
namespace {

std::vector<OptionTable> tables_of_all(std::optional<OptionTable> FamilyEntry::* kind) {
  std::vector<OptionTable> tables;
  for (const FamilyEntry& entry : all_families()) {
    const std::optional<OptionTable>& table = entry.*kind;
    if (!table) continue;
    tables.push_back(*table);
    tables.back().family = entry.name;
  }
  return tables;
}

}  // namespace

FamilyOptions FamilyOptions::of_models() {
  return FamilyOptions(tables_of_all(&FamilyEntry::model_options));
}

FamilyOptions FamilyOptions::of_training() {
  return FamilyOptions(tables_of_all(&FamilyEntry::training_options));
}

FamilyOptions& FamilyOptions::operator=(const FamilyOptions& other) {
  if (this == &other) return *this;
  for (std::size_t i = 0; i < tables_.size(); ++i)
    tables_[i].assign(tables_[i].value, other.tables_.at(i).value);
  return *this;
}

void FamilyOptions::describe(Settings& settings) {
  for (OptionTable& table : tables_) table.describe(table.value, settings);
}

void FamilyOptions::refuse_all_but(const std::string& family) const {
  for (const OptionTable& table : tables_) {
    if (table.family == family) continue;
    // A key takes for its default what its field holds when it is described.
    std::any options = table.defaults;
    Settings settings;
    table.describe(options, settings);
    table.assign(options, table.value);
    for (const Settings::Key& key : settings.keys()) {
      const Json value = key.write();
      const bool is_former_default = !value.is_null() && value == key.former_default;
      if (key.effect != Effect::validation && value != key.default_value && !is_former_default)
        throw InputError("{} is for {} alone, not for {}; leave it out", key.name, table.family,
                         family);
    }
  }
}

}  // namespace shardvox::asr
