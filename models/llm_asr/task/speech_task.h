#pragma once

#include "engine/train/task.h"
#include "models/llm_asr/saved_model.h"
#include "models/llm_asr/task/data_sets.h"
#include "models/llm_asr/task/example_maker.h"
#include "models/llm_asr/task/prefetcher.h"
#include "models/llm_asr/task/review.h"
#include "models/llm_asr/task/run_config.h"
#include "models/llm_asr/task/step_loader.h"

namespace shardvox::asr {

/// Speech recognition, as the trainer sees it.
class SpeechTask final : public train::Task {
 public:
  /// Opens the data. All ranks must call, and all three arguments must outlive the task.
  SpeechTask(const RunConfig& config, SpeechLlm& llm, comm::Runtime& runtime);

  const data::Corpus& corpus() const { return data_.train.corpus; }
  const std::vector<DataSet>& valid() const { return data_.valid; }
  /// As Transcriber takes it, for valid.decode. All ranks must set the same.
  void set_gathers_once(bool gathers) { gathers_once_ = gathers; }
  const ExampleMaker& examples() const { return examples_; }

  nn::Model& model() override { return llm_.model(); }
  void initialise(const zero::Config& zero) override;
  std::optional<train::Handover> handover() const override;
  Json description() const override;
  train::Terms terms() const override;
  std::vector<train::Invariant> invariants() const override;
  int64_t steps_left(train::Position position, int64_t epochs) const override;
  void seek(train::Position position, int64_t steps) override;
  train::Step next() override { return complete(steps_->take(), data_.train); }
  std::vector<checkpoint::Score> validation_sets() const override;
  std::vector<checkpoint::Score> validate(zero::Engine& engine) override;
  void review(zero::Engine& engine, const std::vector<checkpoint::Score>& before,
              const std::vector<checkpoint::Score>& after) override;
  Weights average(const std::vector<Weights>& checkpoints) const override;
  void write_model(const fs::path& folder, const Weights& weights) const override;

 private:
  Description describe_model() const;
  using Steps = Prefetcher<LoadedStep>;

  /// The last one asked for is kept, since a large corpus takes a second to shuffle.
  std::shared_ptr<const data::Epoch> epoch(int64_t number) const;
  /// This rank's part of a batch, with no augmentation.
  LoadedStep load_plain(const data::Corpus& corpus, std::span<const data::Item> batch) const;
  /// Joins the teams' shares, and takes every rank's failures out.
  train::Step complete(LoadedStep loaded, const DataSet& set);
  checkpoint::Score score(const DataSet& set, zero::Engine& engine);
  /// skipped.jsonl and held_out.jsonl.
  void write_lists(bool resumed);

  const RunConfig& config_;
  SpeechLlm& llm_;
  comm::Runtime& runtime_;
  StepLoader loader_;
  RunData data_;
  bool gathers_once_ = true;
  ExampleMaker examples_;
  TranscriptSymptoms symptoms_;  ///< of the first validation set
  mutable std::pair<int64_t, std::shared_ptr<const data::Epoch>> epoch_;
  std::unique_ptr<Steps> steps_;
};

}  // namespace shardvox::asr
