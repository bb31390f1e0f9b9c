#pragma once

#include "models/llm_asr/data/config.h"
#include "tools/app/corpus.h"
#include "tools/app/open_model.h"

namespace shardvox::app {

/// A MODEL, loaded whole on every rank. All ranks must make the same calls.
class Recogniser {
 public:
  /// `overrides` are "table.key=value".
  Recogniser(const std::string& model, const std::vector<std::string>& overrides, comm::Job& job);

  const asr::SpeechLlm& llm() const { return *llm_; }
  const fs::path& audio_root() const { return data_.audio_root; }
  at::Device device() const { return runtime_->device->torch(); }

  /// Loads the weights on its first call, so that bad input is reported before that wait.
  zero::Engine& engine();
  std::vector<asr::Hypothesis> transcribe(const asr::Corpus& corpus);

 private:
  asr::DataConfig data_;
  asr::DecodeConfig decode_;
  zero::Config zero_{.stage = 0};
  std::unique_ptr<comm::Runtime> runtime_;
  std::unique_ptr<asr::SpeechLlm> llm_;
  std::unique_ptr<zero::Engine> engine_;
};

}  // namespace shardvox::app
