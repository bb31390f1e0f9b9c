#include "models/llm_asr/decoders/token_tables.h"

#include "models/llm_asr/families/naming.h"

namespace shardvox::asr {

void TokenTables::add_embedding(nn::Model& model, int64_t slice_elements) {
  const auto table = [&](const std::string& name) {
    return nn::Vocabulary(model, name, vocabulary_, width_, slice_elements);
  };
  embedding_ = table(embedding_name_);
  head_ = tied_ ? *embedding_ : table(kHead);
  embedding_->add_embedding(
      model, [](const nn::Batch& batch) -> const nn::Tokens& { return speech(batch).text.tokens; });
}

void TokenTables::add_loss(nn::Model& model) const {
  head_->add_loss(model, [](const nn::Batch& batch) -> const at::Tensor& {
    return speech(batch).text.targets;
  });
}

void TokenTables::untie() {
  was_untied_ = tied_;
  tied_ = false;
}

bool TokenTables::would_split(const Weights& changes) const {
  const auto embedding = changes.find(embedding_name_);
  const auto head = changes.find(kHead);
  if (!tied_ || (embedding == changes.end() && head == changes.end())) return false;
  if (embedding == changes.end() || head == changes.end()) return true;
  return !have_equal_values(embedding->second, head->second);
}

bool TokenTables::has_own_head(const Weights& weights) const {
  return weights.contains(kHead) && weights.contains(embedding_name_) && would_split(weights);
}

const std::string& TokenTables::head_name() const {
  static const std::string own = kHead;
  return tied_ ? embedding_name_ : own;
}

void TokenTables::add_untied_head(Weights& weights) const {
  if (was_untied_ && weights.contains(embedding_name_))
    weights.emplace(kHead, weights.at(embedding_name_));
}

Weights TokenTables::tidy(Weights weights) const {
  if (!tied_) return weights;
  // A file may hold the table under either name, or both.
  if (const auto head = weights.extract(kHead)) weights.emplace(embedding_name_, head.mapped());
  return weights;
}

void TokenTables::add_tied_head(Weights& weights) const {
  if (tied_ && weights.contains(embedding_name_)) weights[kHead] = weights.at(embedding_name_);
}

}  // namespace shardvox::asr
