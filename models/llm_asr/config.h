#pragma once

#include "engine/base/settings.h"

namespace shardvox::asr {

/// What a model is. It is stored with the model, and `model.from` restores it.
struct Architecture {
  enum class Window : std::uint8_t { padded, exact };

  Location encoder;
  Location decoder;
  Window window = Window::padded;
  std::string prompt = "USER: {audio} Transcribe speech to text.\nASSISTANT: ";
  std::string stop_token;
  std::string projector = "stack";
  int64_t stack = 5;
  int64_t projector_hidden = 2048;
  std::optional<std::string> quantize;

  void describe(Settings& settings) {
    settings.add(
        "model.encoder", encoder,
        "A Whisper model: a folder, a hub name (optionally `@revision`) or an rclone remote.");
    settings.add("model.decoder", decoder, "A Llama, Qwen2 or Qwen3 model, likewise.");
    settings.add("model.encoder_window", window, {"30s", "exact"},
                 "Encode each utterance padded to 30 s, as Whisper was trained, or only its own "
                 "frames, which is far faster.");
    settings.add("model.prompt", prompt,
                 "The text before the transcript, with `{audio}` where the speech goes. Special "
                 "tokens in it are recognised, and no BOS is added.");
    settings.add(
        "model.stop_token", stop_token,
        "The token that ends a transcript. By default the decoder's first `eos_token_id`.");
    settings
        .add("model.projector.kind", projector,
             "`stack` joins encoder states, then applies linear, ReLU, linear.")
        .one_of({"stack"});
    settings.add("model.projector.stack", stack, "How many states become one token.")
        .between(1, 1500);
    settings.add("model.projector.hidden", projector_hidden, "The width between its two layers.")
        .between(1, 1 << 20);
    settings
        .add("model.quantize", quantize,
             "Keep the frozen matrices of the decoder's layers in 8 or 4 bits, as QLoRA does.")
        .one_of({"none", "int8", "nf4"});
  }
};

/// A safetensors file whose tensors have the model's own names.
struct InitFile {
  Location path;

  void describe(Settings& settings) {
    settings.add("path", path, "A file, or one on an rclone remote.");
  }
};

/// Where a run's weights start from, and which of them train.
struct StartConfig {
  Location from;
  std::vector<InitFile> init;
  std::vector<std::string> freeze{"encoder", "decoder"};
  std::vector<std::string> allow_missing;

  void describe(Settings& settings) {
    settings.add("model.from", from,
                 "A MODEL to start from, with its architecture, prompt, weights and adapters, and "
                 "a fresh optimizer.");
    settings.add("model.init", init,
                 "Safetensors files to load over the base, as `{ path = \"file\" }`. Names start "
                 "with `encoder.`, `projector.` or `decoder.`.");
    settings.add("model.freeze", freeze,
                 "Dotted prefixes, or patterns with `*`, of parameters that do not train. Adapters "
                 "train unless a pattern has `lora_` in it.");
    settings.add("model.allow_missing", allow_missing,
                 "Likewise, parameters that may start at random because no file has them.");
  }
};

}  // namespace shardvox::asr
