#include "workflows/transcribe/recogniser.h"

#include "engine/base/files/cache.h"
#include "engine/base/hash.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/plan/footprint.h"
#include "models/llm_asr/forced_ids.h"
#include "models/llm_asr/serving.h"
#include "workflows/setup/key_hints.h"
#include "workflows/setup/precision.h"
#include "workflows/transcribe/decoding_peak.h"

namespace shardvox::asr {
namespace {

std::string key_of(const std::string& assignment) {
  return assignment.substr(0, assignment.find('='));
}

bool names_a_base(const std::string& assignment) {
  return std::ranges::any_of(kBases,
                             [&](const auto& base) { return key_of(assignment) == base.first; });
}

/// Whether the command line gives a key that bears on the scores another value than is stored.
bool departs_from(const Json& stored, const Settings& settings) {
  return std::ranges::any_of(settings.keys(), [&](const Settings::Key& key) {
    const bool is_stored = key.name.starts_with("model.") || key.name == kLanguageKey ||
                           std::ranges::count(kServingKeys, key.name) > 0;
    return key.is_from_command_line && is_stored && key.effect != Effect::input &&
           key.write() != stored.value(key.name, key.default_value);
  });
}

/// Asks a pretrained model for what its files force, where the user has not asked otherwise.
void ask_as_forced(SpeechLlm& llm) {
  const Json asked = llm.architecture().to_json();
  const Json forced = forced_request(llm);
  for (const auto& item : forced.items()) {
    if (!asked.contains(item.key()) && !llm.try_to_ask(item.key(), item.value()))
      throw InputError(
          "the model's forced_decoder_ids give {} = {}, which it cannot be asked for; set that key",
          item.key(), dump_json(item.value()));
  }
}

/// Gives two models that are compared the same value for a key of kRequestKeys, if it can be done.
/// The `leader`'s value wins, except that a result of Shardvox's keeps its own.
void match_request(const char* key, Recogniser& leader, Recogniser& follower) {
  const Json leaders = leader.settings().value(key, Json());
  const Json followers = follower.settings().value(key, Json());
  if (leaders == followers) return;
  // A model that detects the language must not be told one that the other happens to force.
  if (leaders.is_null() && !follower.is_saved_model() &&
      forced_request(follower.llm()).contains(key)) {
    follower.try_to_ask(key, key == std::string_view(kLanguageKey) ? "" : "transcribe");
    log::info("neither model gets the {} = {} of forced_decoder_ids", key, dump_json(followers));
    return;
  }
  const bool both_have_it = !leaders.is_null() && !followers.is_null();
  const bool keeps_its_own = both_have_it && follower.is_saved_model();
  Recogniser& asked = leaders.is_null() ? leader : follower;
  const Json& value = leaders.is_null() ? followers : leaders;
  if (!keeps_its_own && asked.try_to_ask(key, value)) {
    log::info("both models get {} = {}", key, dump_json(value));
  } else if (both_have_it) {
    log::info("each model keeps its own {}: {} and {}", key, dump_json(leaders),
              dump_json(followers));
  }
}

}  // namespace

Recogniser::Recogniser(const std::string& model, const std::vector<std::string>& overrides,
                       comm::Job& job, const Recogniser* first) {
  Settings settings;
  add_key_hints(settings);
  comm::RuntimeConfig runtime;
  Architecture architecture;
  StartConfig start{.freeze = {"*"}};
  runtime.describe(settings);
  architecture.describe(settings);
  start.describe_base_check(settings);
  data_.describe(settings);
  decode_.describe(settings);
  zero_.describe_inference(settings);
  for (const std::string& assignment : overrides) {
    if (first == nullptr || !names_a_base(assignment)) settings.read_override(assignment);
  }
  placement_is_given_ = settings.given("zero.stage") || settings.given("zero.offload_parameters");
  choose_stage_for_offload(zero_, settings);
  batch_size_is_given_ = settings.given("decode.batch_size");
  zero_.check(job.size());
  job.set_memory_advice(
      "Lower decode.batch_size, or set train.precision=bf16, model.quantize=nf4 or "
      "zero.offload_parameters=disk");
  runtime_ = first != nullptr ? first->runtime_ : std::make_shared<comm::Runtime>(job, runtime);
  hardware_ = Hardware::of(*runtime_);

  std::optional<SavedModel> saved;
  if (!model.empty()) {
    Location location;
    read_setting({model, "MODEL", {}}, location);
    saved = open_saved_model("MODEL", location, settings, job);
  }
  if (saved) {
    history_ = saved->description.history;
    saved_folder_ = saved->folder;
    stored_settings_ = saved->description.settings;
    stored_settings_.update(saved->description.serving);
    Json defaults = stored_settings_;
    defaults.erase(kPrecisionKey);  // it holds only where the device suits it
    take_stored_settings(*saved, defaults, settings);
  }
  for (const std::string& assignment : overrides) {
    if (first == nullptr || !saved || !names_a_base(assignment)) continue;
    const std::string key = key_of(assignment);
    const bool is_for_this_base =
        !first->is_saved_model() ||
        first->stored_settings_.value(key, "") == stored_settings_.value(key, "");
    if (is_for_this_base) settings.read_override(assignment);
  }
  is_as_stored_ = !departs_from(stored_settings_, settings);

  lora::Config adapters;
  add_outside_adapters(saved, architecture, adapters, job);
  llm_ = build_model(architecture, /*seed=*/0, zero_.bucket(hardware_.cuda), job);
  if (!architecture.untie_head.has_value() && has_own_head(*llm_, saved, adapters, job)) {
    architecture.untie_head = true;
    llm_ = build_model(architecture, /*seed=*/0, zero_.bucket(hardware_.cuda), job);
  }
  if (!saved) {
    ask_as_forced(*llm_);
    architecture = llm_->architecture();
  }
  zero_.precision =
      choose_precision(zero_.precision, hardware_, llm_->family().overflows_fp16,
                       hardware_.cuda ? stored_precision(stored_settings_) : std::nullopt);
  llm_->long_form().check(decode_);
  data_.index.manifest.cleanup.language = llm_->prompt().languages().fallback();
  if (model.empty()) start.allow_missing = {"projector"};
  set_starting_point(*llm_, saved, start, adapters);
  if (job.leads()) files_ = files_of_model(*llm_, saved_folder_);
  result_settings_ = settings.to_json_without({Effect::none});
  settings_ = settings.to_json();
  for (const char* key :
       {"zero.stage", "zero.offload_parameters", "zero.offload_dir", "model.allow_other_base"})
    settings_.erase(key);
  for (nn::Parameter& parameter : llm_->model().parameters()) parameter.trainable = false;
}

void Recogniser::note_setting(const std::string& key, const Json& value) {
  settings_[key] = value;
  result_settings_[key] = value;
}

bool Recogniser::try_to_ask(const std::string& key, const Json& value) {
  if (!llm_->try_to_ask(key, value)) return false;
  note_setting(key, value);
  return true;
}

void Recogniser::match(Recogniser& first) {
  // A tuned model knows what the data is, and a pretrained one has only its defaults.
  const bool leads = is_saved_model() && !first.is_saved_model();
  for (const char* key : kRequestKeys)
    match_request(key, leads ? *this : first, leads ? first : *this);
  first.data_.index.manifest.cleanup.language = first.llm_->prompt().languages().fallback();
  // A tuned model's limit suits its data, and a pretrained one has only the default.
  const double own = decode_.max_tokens_per_second;
  double limit = first.decode_.max_tokens_per_second;
  if (is_saved_model()) limit = first.is_saved_model() ? std::max(own, limit) : own;
  first.decode_.max_tokens_per_second = limit;
  first.note_setting("decode.max_tokens_per_second", limit);
  decode_ = first.decode_;
  const Json shared = serving_keys_in(first.settings_);
  for (const auto& item : shared.items()) note_setting(item.key(), item.value());
}

Json Recogniser::serving() const {
  Json serving = serving_keys_in(settings_);
  if (stored_settings_.contains(kPrecisionKey))
    serving[kPrecisionKey] = stored_settings_.at(kPrecisionKey);
  return serving;
}

const std::string& Recogniser::fingerprint() {
  if (!fingerprint_.empty()) return fingerprint_;
  Weights weights;
  for (const nn::Parameter& parameter : llm_->model().parameters())
    weights[parameter.name] = parameter.source;
  Hasher hasher;
  hasher.add(sample_checksum(weights));  // for a blend, which no file holds
  hasher.add(dump_json(result_settings_));
  for (const fs::path& file : files_) hasher.add(file_stamp(file));
  fingerprint_ = to_hex(hasher.digest());
  return fingerprint_;
}

zero::Partition Recogniser::partition() const {
  return {llm_->model(), zero_, hardware_.cuda, /*own_rank=*/0, hardware_.placement};
}

int64_t Recogniser::room_beside_weights() const {
  const zero::Partition layout = partition();
  const zero::Footprint weights(llm_->model(), layout);
  return hardware_.usable_memory() - weights.device.total() - weights.inference_buffers -
         zero::gpu_library_bytes(layout);
}

Transcriber Recogniser::fitted_to_device(Transcriber transcriber,
                                         const std::vector<data::Utterance>& utterances) {
  if (!hardware_.cuda) return transcriber;
  transcriber.readers = hardware_.gpu_workers();
  if (batch_size_is_given_) return transcriber;

  engine();  // it settles where the weights lie
  const zero::Partition layout = partition();
  const int64_t room = room_beside_weights();
  DecodeConfig trial = transcriber.config;
  trial.batch_size = kLargestGpuBatch;
  if (transcriber.scores_labels)  // then no utterance is cut
    trial.piece_seconds = static_cast<double>(llm_->encoder().max_samples()) / data::kSampleRate;
  // Ranks share out audio and not utterances, so any one may get a full batch.
  const std::vector<std::vector<Example>> longest{
      longest_examples(utterances, *llm_, trial, /*ranks=*/1, transcriber.hotwords)};
  trial.batch_size = largest_gpu_batch([&](int64_t batch_size) {
    heartbeat();
    trial.batch_size = batch_size;
    return measure_decoding_peak(longest, *llm_, trial, layout) <= room;
  });
  // To score labels, a whole batch runs at once, as only a group otherwise does.
  transcriber.config.batch_size = transcriber.scores_labels ? trial.group_size() : trial.batch_size;
  log::info("decoding up to {} at once, in {}", transcriber.config.batch_size,
            settings_.at("train.precision").get<std::string>());
  return transcriber;
}

void Recogniser::choose_placement() {
  constexpr const char* kOtherWays =
      "Try train.precision=bf16 or model.quantize=nf4, or zero.stage=0 to load them whole all the "
      "same";
  if (room_beside_weights() >= 0) return;
  zero_.stage = 3;
  if (room_beside_weights() >= 0) {
    log::warn("the weights leave too little room, so the ranks share them, which is slow. {}",
              kOtherWays);
    return;
  }
  const zero::Footprint shard(llm_->model(), partition());
  const bool fits_host = shard.device.total() <= hardware_.usable_host_memory();
  zero_.offload_parameters = fits_host ? zero::Offload::cpu : zero::Offload::disk;
  log::warn(
      "the weights leave too little room, so they are read from {} for each token, which is slow. "
      "{}",
      fits_host ? "host memory" : "their files", kOtherWays);
}

bool Recogniser::should_merge_adapters() const {
  // A quantised weight would lose the adapter's small term, and one that is read from its file
  // would be merged again for each token.
  if (llm_->architecture().is_quantised() || zero_.offload_parameters == zero::Offload::disk)
    return false;
  return decode_.merge_adapters.value_or(zero_.precision == zero::Precision::fp32);
}

zero::Engine& Recogniser::engine() {
  if (engine_) return *engine_;
  if (!placement_is_given_) choose_placement();
  if (zero_.offload_parameters == zero::Offload::disk && zero_.offload_dir.empty()) {
    zero_.offload_dir = cache_folder();
    fs::create_directories(zero_.offload_dir);
  }
  if (should_merge_adapters()) llm_->merge_adapters();
  engine_ = std::make_unique<zero::Engine>(llm_->model(), zero_, optim::Config(), *runtime_);
  return *engine_;
}

void Recogniser::unload() {
  engine_.reset();
  for (nn::Parameter& parameter : llm_->model().parameters()) parameter.value.reset();
}

}  // namespace shardvox::asr
