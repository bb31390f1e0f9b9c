// Which language a model is told for an utterance, in training and in decoding alike.
#pragma once

#include <functional>
#include <mutex>

#include "data/manifests/utterance.h"

namespace shardvox::asr {

class LanguageResolver {
 public:
  struct Rules {
    /// The model's own word for a language as someone wrote it; none if it has none. A model that
    /// is never told a language has no such function.
    std::function<std::optional<std::string>(const std::string&)> spell;
    /// Whether the model does as well when it is not told a real language that it has no word for.
    bool may_go_untold = false;
    /// Whether a transcript's prefix is in the model's own syntax, and so needs no check.
    bool trusts_prefixes = false;
    std::string model = "this model";  ///< for messages
    std::string advice;                ///< on a language that it lacks
  };

  /// `fallback` is data.language. Throws InputError if the model has no such language.
  LanguageResolver(Rules rules, const std::string& fallback);

  /// The first of the utterance's own that the model has, or else the fallback. Empty if the model
  /// is not told one. Throws InputError if it can be told neither.
  std::string of(const data::Language& language) const;
  bool takes(const data::Language& language) const;
  /// Whether the utterance states a language that the model has.
  bool has_own(const data::Language& language) const { return own(language).has_value(); }
  bool is_told() const { return static_cast<bool>(rules_.spell); }
  const std::string& fallback() const { return fallback_; }

 private:
  std::optional<std::string> own(const data::Language& language) const;
  [[noreturn]] void refuse(const std::string& written) const;

  Rules rules_;
  std::string fallback_;
  mutable std::once_flag warned_;
};

}  // namespace shardvox::asr
