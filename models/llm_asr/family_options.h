// A family declares its own keys in a struct with `void describe(Settings&)`, which no code outside
// the family sees. These types carry such structs between the config and their families.
#pragma once

#include <any>

#include "engine/base/settings.h"

namespace shardvox::asr {

/// One family's struct of options, whatever its type.
struct OptionTable {
  std::string family;  ///< the owner's name, which the registry fills in
  std::any defaults;
  std::any value;
  void (*describe)(std::any& value, Settings&);
  /// Unlike std::any's own assignment, this keeps the struct at its address.
  void (*assign)(std::any& to, const std::any& from);

  template <Table T>
  static OptionTable of() {
    return {
        .defaults = T(),
        .value = T(),
        .describe = [](std::any& own, Settings& keys) { std::any_cast<T&>(own).describe(keys); },
        .assign =
            [](std::any& to, const std::any& from) {
              std::any_cast<T&>(to) = std::any_cast<const T&>(from);
            }};
  }
};

/// The options of all the families, since a config is read before its family is known.
class FamilyOptions {
 public:
  /// The options that are part of a model, and are stored with it.
  static FamilyOptions of_models();
  /// The options that only training reads.
  static FamilyOptions of_training();

  FamilyOptions(const FamilyOptions&) = default;
  /// Settings that are bound to this object stay bound. `other` must be from the same function.
  FamilyOptions& operator=(const FamilyOptions& other);
  ~FamilyOptions() = default;

  void describe(Settings& settings);

  template <Table T>
  const T& get() const {
    for (const OptionTable& table : tables_) {
      if (const T* options = std::any_cast<T>(&table.value)) return *options;
    }
    throw std::logic_error("no family's entry lists these options");
  }

  /// Throws InputError if a key of any other family is not at its default. Keys that change only
  /// scores pass, since `eval --against` gives the same keys to models of two families.
  void refuse_all_but(const std::string& family) const;

 private:
  explicit FamilyOptions(std::vector<OptionTable> tables) : tables_(std::move(tables)) {}

  std::vector<OptionTable> tables_;
};

/// A setting that is one value of an enum, or unset.
template <class Enum>
struct Choice {
  std::vector<std::string> names;  ///< of the enum's values, which count from 0
  std::optional<Enum> value;

  void describe_as(std::string key, Settings& settings, std::string meaning) {
    settings.add(std::move(key), *this, std::move(meaning)).one_of(names).form =
        Settings::Form::text;
  }
};

template <class Enum>
void read_setting(const Given& given, Choice<Enum>& field) {
  const auto found = std::ranges::find(field.names, given.value.get<std::string>());
  field.value = static_cast<Enum>(found - field.names.begin());
}

template <class Enum>
Json write_setting(const Choice<Enum>& field) {
  return field.value ? Json(field.names.at(static_cast<std::size_t>(*field.value))) : Json();
}

}  // namespace shardvox::asr
