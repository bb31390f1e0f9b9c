#pragma once

#include "workflows/recipes/config_builder.h"

namespace shardvox::asr {

/// Both trainers count audio in frames of 10 ms.
inline constexpr double kRecipeFramesPerSecond = 100;

/// Another trainer's keys, on their way into a config of ours. Each ends up beside the setting that
/// it became, or in a list at the end: as having no effect, or as something that Shardvox lacks.
/// Keys are dotted, and patterns are those of nn::matches().
class Recipe {
 public:
  /// `builder` must outlive it. `gpus` are those that the recipe ran on.
  Recipe(const JsonObject& tree, ConfigBuilder& builder, int64_t gpus);

  ConfigBuilder& builder() { return builder_; }
  int64_t gpus() const { return gpus_; }
  /// The keys, for reading one without accounting for it.
  const JsonObject& keys() const { return keys_; }

  /// Reads a key for the next set().
  template <class T>
  T take(const std::string& key, T fallback) {
    use(key);
    return keys_.get<T>(key, std::move(fallback));
  }
  /// Reads a key as text for the next set(). A number gives its digits.
  std::string take_text(const std::string& key, const std::string& fallback = "");
  /// Reads a list, or a text with commas, for the next set().
  std::vector<std::string> take_words(const std::string& key,
                                      std::vector<std::string> fallback = {});
  void use(const std::string& key);

  /// Sets one of our keys, unless the user has, with the keys taken since the last as its comment.
  void set(const std::string& own_key, const Json& value, const std::string& remark = "");
  /// Says that the keys taken since the last set() have no effect after all.
  void drop_taken();
  /// Applies the file that a key names. As in the trainers, it wins over the recipe, except for the
  /// batch, and for the schedule unless it also has the optimizer.
  void take_deepspeed_config(const std::string& key);
  /// The keys of the DeepSpeed file; none without one.
  const JsonObject& deepspeed() const { return deepspeed_; }
  /// Sets `own_key` to the value of `key`, if the recipe has that.
  void copy(const std::string& key, const std::string& own_key);

  // These apply to the keys that nothing has accounted for yet.
  void have_no_effect(std::initializer_list<const char*> patterns);
  /// Lists the keys as something that Shardvox lacks. One that is 0 or false has no effect instead.
  void lacks(const std::string& pattern, const std::string& what);
  /// Lists something as lacking whatever the key's value, and also if the key is absent.
  void lacks_by_default(const std::string& key, const std::string& what);

  [[noreturn]] void refuse(const std::string& key, std::string_view cause) const;

  /// Returns the config, and warns of what is lacking.
  std::string finish(const std::string& trainer);

 private:
  std::vector<std::string> extract(const std::string& pattern);

  ConfigBuilder& builder_;
  int64_t gpus_;
  JsonObject keys_;
  JsonObject deepspeed_{Json::object(), ""};
  std::set<std::string> left_;
  std::vector<std::string> taken_;
  std::set<std::string> without_effect_;
  std::vector<std::string> lacking_;
};

}  // namespace shardvox::asr
