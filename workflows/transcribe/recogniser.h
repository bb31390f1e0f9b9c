#pragma once

#include "models/llm_asr/weights/blend.h"
#include "workflows/setup/open_model.h"
#include "workflows/transcribe/transcription.h"

namespace shardvox::asr {

/// A MODEL that only decodes. All ranks must make the same calls.
class Recogniser {
 public:
  /// `overrides` are "table.key=value", and with an empty `model` they name its parts. A process
  /// has one runtime, so a second recogniser shares the `first`'s. It takes the overrides that say
  /// where a base is only if they are for its own.
  Recogniser(const std::string& model, const std::vector<std::string>& overrides, comm::Job& job,
             const Recogniser* first = nullptr);

  /// It must come before the weights are loaded.
  void blend_with_base(double share) { asr::blend_with_base(*llm_, share); }

  /// As SpeechLlm::try_to_ask().
  bool try_to_ask(const std::string& key, const Json& value);
  /// For a comparison: each is asked for what only the other was, and this one searches as `first`
  /// does.
  void match(Recogniser& first);
  /// The normaliser for scores, which may have to read a file.
  data::Cleanup normaliser() const { return open_normaliser(*llm_, decode_, runtime_->job); }

  const SpeechLlm& llm() const { return *llm_; }
  /// Whether MODEL is the result of a run, rather than a pretrained model.
  bool is_saved_model() const { return !saved_folder_.empty(); }
  /// Whether no override makes it another model than the one that was validated.
  bool is_as_stored() const { return is_as_stored_; }
  /// Description::serving, with any overrides.
  Json serving() const;
  /// SavedModel::folder, or empty for a pretrained model.
  const fs::path& saved_folder() const { return saved_folder_; }
  /// Description::history of the MODEL.
  const Json& history() const { return history_; }
  /// The files that the model is read from.
  const std::vector<fs::path>& files() const { return files_; }
  const data::ReadConfig& data() const { return data_; }
  /// The settings that decide a transcript and its score.
  const Json& settings() const { return settings_; }
  /// It changes with the model's files, and with any setting that can change a transcript. For rank
  /// 0.
  const std::string& fingerprint();
  comm::Runtime& runtime() { return *runtime_; }
  Transcriber transcriber() const {
    return {*llm_, decode_, data_.index.audio_reader(), data_.max_bad_share > 0};
  }

  /// On a GPU, gives `transcriber` enough readers and, unless the settings have one, the largest
  /// batch of these utterances that fits. It loads the weights.
  Transcriber fitted_to_device(Transcriber transcriber,
                               const std::vector<data::Utterance>& utterances);

  /// Loads the weights on its first call, so that bad input is reported before that wait. Unless
  /// the settings say otherwise, each rank holds them whole if they fit, or else a shard, or else
  /// none.
  zero::Engine& engine();
  /// Frees the weights.
  void unload();

 private:
  void note_setting(const std::string& key, const Json& value);
  zero::Partition partition() const;
  /// The memory that is left for decoding, with the weights placed as they now are.
  int64_t room_beside_weights() const;
  void choose_placement();
  bool should_merge_adapters() const;

  data::ReadConfig data_;
  DecodeConfig decode_;
  zero::Config zero_{.stage = 0, .precision = zero::Precision::automatic};
  Hardware hardware_;
  bool is_as_stored_ = true;
  Json stored_settings_ = Json::object();  ///< those of the MODEL, with its serving settings
  bool placement_is_given_ = false;
  bool batch_size_is_given_ = false;
  Json settings_;
  Json history_ = Json::object();
  std::string fingerprint_;
  Json result_settings_;  ///< the settings that can change a transcript
  fs::path saved_folder_;
  std::vector<fs::path> files_;  ///< on rank 0
  std::shared_ptr<comm::Runtime> runtime_;
  std::unique_ptr<SpeechLlm> llm_;
  std::unique_ptr<zero::Engine> engine_;
};

}  // namespace shardvox::asr
