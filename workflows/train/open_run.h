#pragma once

#include "workflows/setup/open_model.h"
#include "workflows/setup/run_data.h"
#include "workflows/train/example_maker.h"

namespace shardvox::asr {

/// A run's model and data. Its config has all but the memory plan, which is made from these.
struct OpenRun {
  /// All ranks must call.
  OpenRun(const BoundConfig& given, const Hardware& hardware, comm::Job& job)
      : OpenRun(resolve_model(given, hardware, job), job) {}

  const BoundConfig bound;
  const std::unique_ptr<SpeechLlm> llm;
  RunData data;
  const ExampleMaker examples;

 private:
  OpenRun(ResolvedModel model, comm::Job& job)
      : bound(model.bound),
        llm(std::move(model.llm)),
        data(bound.config, *llm, job),
        examples(bound.config, *llm, data.train.corpus) {}
};

}  // namespace shardvox::asr
