#pragma once

#include "engine/train/task.h"
#include "models/llm_asr/weights/saved_model.h"
#include "workflows/setup/prefetcher.h"
#include "workflows/train/diagnostics.h"
#include "workflows/train/epochs.h"
#include "workflows/train/open_run.h"
#include "workflows/train/step_loader.h"

namespace shardvox::asr {

/// Speech recognition, as the trainer sees it.
class SpeechTask final : public train::Task {
 public:
  /// `config` is the run's with its memory plan. All ranks must call, and all three arguments must
  /// outlive the task.
  SpeechTask(const RunConfig& config, OpenRun& run, comm::Runtime& runtime);

  nn::Model& model() override { return llm_.model(); }
  void initialise(const zero::Config& zero) override;
  std::optional<train::ImportedState> imported_state() const override;
  Json description() const override;
  Files files() const override;
  std::map<std::string, std::string> attachments() const override;
  Json state() const override { return epochs_.state(); }
  train::Position resume(const train::Resumption& from) override;
  train::Terms terms() const override;
  std::vector<train::Invariant> invariants() const override { return invariants_; }
  int64_t steps_left(train::Position position, int64_t epochs) const override;
  void seek(train::Position position, int64_t steps) override;
  train::Step next() override { return complete(steps_->take(), data_.train); }
  std::vector<checkpoint::Score> validation_sets() const override;
  std::vector<checkpoint::Score> validate(zero::Engine& engine) override;
  std::vector<checkpoint::Score> validate_start(zero::Engine& engine) override;
  std::vector<checkpoint::Score> validate_cheaply(zero::Engine& engine) override;
  void finish_validating(zero::Engine& engine, std::vector<checkpoint::Score>& scores) override;
  bool has_failed(zero::Engine& engine) override;
  void review(zero::Engine& engine, const std::vector<checkpoint::Score>& before,
              const std::vector<checkpoint::Score>& after) override;
  Weights average(const std::vector<Weights>& checkpoints) const override;
  Weights blend(const Weights& trained, Weights start, double share) const override;
  void write_model(const fs::path& folder, const Weights& weights) const override;

 private:
  const data::Corpus& corpus() const { return data_.train.corpus; }
  Description describe_model() const;
  using Steps = Prefetcher<LoadedStep>;

  /// RunData::speech() as bytes. For rank 0.
  const std::string& speech() const;
  /// This rank's part of a batch, with no augmentation.
  LoadedStep load_plain(const data::Corpus& corpus, std::span<const data::Item> batch) const;
  /// Joins the teams' shares, and takes every rank's failures out.
  train::Step complete(LoadedStep loaded, const DataSet& set);
  checkpoint::Score score(const DataSet& set, zero::Engine& engine);
  /// For each validation set, if valid.decode asks for them.
  void add_error_rates(const DecodeConfig& decode, zero::Engine& engine,
                       std::vector<checkpoint::Score>& scores);
  std::vector<data::Scored> transcribe(const DataSet& set, const DecodeConfig& decode,
                                       zero::Engine& engine);
  void open_skip_list();
  std::string held_out_manifest() const;
  /// A run from before wrong audio was skipped would now train otherwise than it began to.
  void require_skipping_is_admitted(const data::Problem& problem) const;

  const RunConfig& config_;
  SpeechLlm& llm_;
  comm::Runtime& runtime_;
  StepLoader loader_;
  RunData& data_;
  const ExampleMaker& examples_;
  TranscriptSymptoms symptoms_;  ///< of the first validation set
  Epochs epochs_;
  std::vector<train::Invariant> invariants_;
  Json changes_ = Json::array();
  bool goes_on_in_the_data_ = false;
  mutable std::string speech_;
  std::unique_ptr<Steps> steps_;
};

}  // namespace shardvox::asr
