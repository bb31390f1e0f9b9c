#include "models/llm_asr/decoders/token_tables.h"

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
