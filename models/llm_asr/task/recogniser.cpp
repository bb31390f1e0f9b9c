#include "models/llm_asr/task/recogniser.h"

namespace shardvox::asr {

Recogniser::Recogniser(const std::string& model, const std::vector<std::string>& overrides,
                       comm::Job& job, const Recogniser* first) {
  Settings settings;
  comm::RuntimeConfig runtime;
  Architecture architecture;
  runtime.describe(settings);
  architecture.describe(settings);
  data_.describe(settings);
  decode_.describe(settings);
  zero_.describe_precision(settings);
  for (const std::string& assignment : overrides) settings.read_override(assignment);
  runtime_ = first != nullptr ? first->runtime_ : std::make_shared<comm::Runtime>(job, runtime);

  Location location;
  read_setting({model, "MODEL", {}}, location);
  const auto saved = open_saved_model("MODEL", location, settings, job);
  is_saved_model_ = saved.has_value();
  llm_ =
      build_model(architecture, /*seed=*/0, zero_.bucket(runtime_->device->torch().is_cuda()), job);
  check_precision(*llm_, zero_);
  prepare_decoding(*llm_, decode_, job);
  set_starting_point(*llm_, saved, {.freeze = {"*"}}, {}, job.activity());
  settings_ = settings.to_json();
  for (nn::Parameter& parameter : llm_->model().parameters()) parameter.trainable = false;
}

zero::Engine& Recogniser::engine() {
  if (!engine_)
    engine_ = std::make_unique<zero::Engine>(llm_->model(), zero_, optim::Config(), *runtime_);
  return *engine_;
}

void Recogniser::unload() {
  engine_.reset();
  for (nn::Parameter& parameter : llm_->model().parameters()) parameter.value.reset();
}

}  // namespace shardvox::asr
