#pragma once

#include "engine/train/task.h"
#include "models/llm_asr/data/prefetcher.h"
#include "models/llm_asr/data/sampler.h"
#include "tools/app/run_config.h"

namespace shardvox::app {

/// Speech recognition, as the trainer sees it.
class SpeechTask final : public train::Task {
 public:
  /// Reads the manifests. All ranks must call, and all three arguments must outlive the task.
  SpeechTask(const RunConfig& config, asr::SpeechLlm& llm, comm::Runtime& runtime);

  const asr::Corpus& corpus() const { return train_; }

  nn::Model& model() override { return llm_.model(); }
  Json description() const override;
  std::map<std::string, std::string> identity() const override;
  int64_t steps_left(train::Position position, int64_t epochs) const override;
  void seek(train::Position position, int64_t steps) override;
  train::Step next() override { return steps_->take(); }
  std::vector<checkpoint::Score> validation_sets() const override;
  std::vector<checkpoint::Score> validate(zero::Engine& engine) override;
  void write_model(const fs::path& folder, const Weights& weights) const override;

 private:
  using Steps = asr::Prefetcher<train::Step>;

  std::vector<asr::Indices> epoch(int64_t number) const {
    return asr::sample_epoch(train_, config_.data, config_.seed, number);
  }
  /// This rank's share of a global batch. `noise` keys the step's dropout.
  train::Step prepare(const asr::Corpus& corpus, const asr::Indices& batch,
                      std::optional<std::uint64_t> noise) const;
  checkpoint::Score score(const std::string& name, const asr::Corpus& corpus, zero::Engine& engine);

  const RunConfig& config_;
  asr::SpeechLlm& llm_;
  comm::Runtime& runtime_;
  asr::Corpus train_;
  std::vector<std::pair<std::string, asr::Corpus>> valid_;
  std::unique_ptr<Steps> steps_;
};

}  // namespace shardvox::app
