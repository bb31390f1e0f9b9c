#pragma once

#include "engine/base/settings.h"

namespace shardvox::asr {

/// What a model is. It is stored with the model, and `model.from` restores it.
struct Architecture {
  enum class Window : std::uint8_t { padded, exact };

  Location pretrained;
  Location encoder;
  Location decoder;
  Window window = Window::padded;
  std::string prompt;
  std::string stop_token;
  std::optional<std::string> language;
  std::string projector = "stack";
  int64_t stack = 5;
  int64_t projector_hidden = 2048;
  std::optional<int64_t> projector_layers;
  std::optional<int64_t> projector_heads;
  std::optional<std::string> partial_stack;
  std::optional<std::string> projected_states;
  std::optional<std::string> front_end;
  std::optional<std::string> task;
  std::optional<std::string> quantize;
  std::optional<bool> no_speech;
  std::optional<bool> untie_head;
  std::optional<bool> cut_hotwords;
  bool shapes_only = false;  ///< no setting: a plan needs no weight's values, so none is downloaded

  /// Every key that has a value.
  Json to_json() const {
    Architecture copy = *this;
    Settings settings;
    copy.describe(settings);
    return settings.to_json();
  }

  void describe(Settings& settings) {
    settings.add("model.pretrained", pretrained,
                 "A whole model, Qwen3-ASR, Fun-ASR-Nano, Voxtral, Qwen2-Audio or Whisper: a "
                 "folder, a hub name (optionally `@revision`, and after `ms://` on ModelScope) or "
                 "an rclone remote.");
    settings.add("model.encoder", encoder,
                 "The Whisper, wav2vec 2.0, HuBERT or WavLM model of a composed speech LLM: a "
                 "folder, a hub name or a remote.");
    settings.add("model.decoder", decoder,
                 "The Llama, Qwen2 or Qwen3 model that goes with `model.encoder`.");
    settings.add("model.encoder_window", window, {"30s", "exact"},
                 "Whisper encodes each utterance padded to 30 s, as it was trained, or only its "
                 "own frames, which is far faster. The other encoders never pad.");
    settings.add("model.prompt", prompt,
                 "The text before the transcript, with `{audio}` where the speech goes, or one of "
                 "`chatml`, `llama3`, `slam` and `funasr`. By default the family's own.");
    settings.add("model.stop_token", stop_token,
                 "The token that ends a transcript. By default the prompt's, or else the decoder's "
                 "first `eos_token_id`.");
    settings.add("data.language", language,
                 "The language, by name or code, for a model that is told it. A transcript's own "
                 "prefix wins, and so does an utterance's `language` if the model knows it.");
    settings
        .add("model.task", task,
             "What Whisper is asked for: the words spoken, which is the default, or their English.")
        .one_of({"transcribe", "translate"});
    settings.add("model.no_speech", no_speech,
                 "Whether Whisper may answer with no text. Training on examples of no speech sets "
                 "it. By default as its `generation_config.json` has it.");
    settings.add(
        "model.untie_head", untie_head,
        "Give the output layer a table of its own, where the base shares the embedding's. An "
        "adapter that has its own sets it.");
    settings.add("model.cut_hotwords", cut_hotwords,
                 "Decode with the start of a list of hotwords that is too long for Whisper's "
                 "prompt. By default such a list is refused.");
    settings
        .add("model.front_end", front_end,
             "Whose features and frame rate Fun-ASR-Nano gets. By default those of the layout that "
             "it came in.")
        .one_of({"transformers", "funasr"});
    settings
        .add("model.projector.kind", projector,
             "All join encoder states. `stack` then applies linear, ReLU, linear, and `linear` "
             "one layer. `transformer` is `stack` with FunASR's transformer blocks after it, and "
             "`osum` OSUM's adapter. With Whisper, `voxtral` is the one that transformers and "
             "llama.cpp can serve.")
        .one_of({"stack", "linear", "voxtral", "transformer", "osum"});
    settings
        .add("model.projector.layers", projector_layers,
             "Its transformer blocks. By default 2, or for `osum` 4.")
        .between(0, 64);
    settings
        .add("model.projector.heads", projector_heads,
             "Their attention heads. By default 8, or for `osum` 4.")
        .between(1, 1024);
    settings
        .add(
            "model.projector.partial", partial_stack,
            "What becomes of an utterance's last stack if it is not full. By default it is padded.")
        .one_of({"pad", "drop"});
    settings
        .add("model.projector.states", projected_states,
             "With a 30 s window, whether the padding's states become tokens too. By default they "
             "do not.")
        .one_of({"audio", "all"});
    settings.add("model.projector.stack", stack, "How many states become one token.")
        .between(1, 1500);
    settings
        .add("model.projector.hidden", projector_hidden,
             "The width between its two layers, or for `osum` inside its blocks' feed-forward "
             "layers.")
        .between(1, 1 << 20);
    settings
        .add("model.quantize", quantize,
             "Keep the frozen matrices of the decoder's layers in 8 or 4 bits, as QLoRA does.")
        .one_of({"none", "int8", "nf4"});
    settings.declare(Effect::resolved, {"model.", "data.language"});
    settings.declare(Effect::input, {"model.pretrained", "model.encoder", "model.decoder"});
    settings.declare(Effect::resolved, {"model.encoder_window"});
    settings.declare(Effect::result, {"model.no_speech"});
    settings.declare(Effect::validation, {"model.cut_hotwords"});
  }
};

/// Starts of names in a file, each with the start that it stands for in the model.
struct ScopeMap {
  std::vector<std::string> pairs;
};

/// A table, a list of pairs, or FunASR's flat list or string with commas.
inline void read_setting(const Given& given, ScopeMap& field) {
  field.pairs.clear();
  const auto add = [&](const Json& value) {
    std::vector<std::string> words;
    shardvox::read_setting(given.with(value), words);
    for (const std::string& word : words) {
      for (std::size_t at = 0; at <= word.size();) {
        const std::size_t end = std::min(word.find(',', at), word.size());
        const std::string start = word.substr(at, end - at);
        field.pairs.push_back(start == "None" || start == "none" ? "" : start);
        at = end + 1;
      }
    }
  };
  for (const auto& item : given.value.items()) {
    if (given.value.is_object()) add(item.key());
    add(item.value());
  }
  if (field.pairs.size() % 2 != 0)
    given.refuse("pairs of a prefix in the file and one in the model");
}

inline Json write_setting(const ScopeMap& field) {
  return field.pairs;
}

/// A file of weights to load over the base.
struct InitFile {
  Location path;
  ScopeMap scope_map;
  std::vector<std::string> excludes;
  std::optional<bool> optimizer;

  void describe(Settings& settings) {
    settings.add("path", path, "A file or a DeepSpeed checkpoint, here or on an rclone remote.");
    settings.add("scope_map", scope_map, "Prefixes in the file, each with one in the model.");
    settings.add("excludes", excludes, "Prefixes or patterns, after that mapping, to leave alone.");
    settings.add("optimizer", optimizer, "Go on from a checkpoint's step, with its Adam moments.");
  }
};

/// Where a run's weights start from, and which of them train.
struct StartConfig {
  Location from;
  std::vector<InitFile> init;
  std::vector<std::string> freeze{"encoder", "decoder"};
  std::vector<std::string> allow_missing;
  std::string initializer = "pytorch";
  bool allow_other_base = false;

  /// The key that every command takes which opens a MODEL.
  void describe_base_check(Settings& settings) {
    settings.add("model.allow_other_base", allow_other_base,
                 "Use a MODEL on base weights other than those that it was trained on.");
  }

  void describe(Settings& settings) {
    settings.add("model.from", from,
                 "A MODEL to start from, with its architecture, prompt, weights and adapters, and "
                 "a fresh optimizer.");
    settings.add(
        "model.init", init,
        "Safetensors or PyTorch files, or DeepSpeed checkpoints, to load over the base, as "
        "tables of `path`, `scope_map`, `excludes` and `optimizer`.");
    settings
        .add("model.initializer", initializer,
             "For the matrices that no file has. All but `pytorch` start biases at zero, as FunASR "
             "does.")
        .one_of(
            {"pytorch", "xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal"});
    settings.add("model.freeze", freeze,
                 "Dotted prefixes, or patterns with `*`, of parameters that do not train. Adapters "
                 "train unless a pattern has `lora_` in it, and their `modules_to_save` unless a "
                 "pattern names less than the encoder or the decoder.");
    settings.add(
        "model.allow_missing", allow_missing,
        "Prefixes or patterns of parameters that may start at random because no file has them.");
    describe_base_check(settings);
    settings.declare(Effect::input, {"model.from", "model.init"});
    settings.declare(Effect::result, {"model.initializer"});
    settings.declare(Effect::none, {"model.allow_"});
  }
};

}  // namespace shardvox::asr
