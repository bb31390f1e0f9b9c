#include "models/llm_asr/export/card_code.h"

#include "engine/base/text/unicode.h"
#include "lora/peft_config.h"
#include "models/llm_asr/decoding/search.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {
namespace {

std::string load_adapter(const SpeechLlm& llm, const std::string& model_class) {
  const bool is_on_modelscope = llm.architecture().pretrained.text.starts_with(hub::kModelScope);
  return fmt::format(
      R"(import peft

adapter = peft.PeftConfig.from_pretrained(folder)
{}
model = {}.from_pretrained(
    base, revision=adapter.revision or "main", dtype=torch.float32
)
# An adapter does not bring its settings for decoding with it.
model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
model = peft.PeftModel.from_pretrained(model, folder).get_base_model()
)",
      is_on_modelscope ? R"(import modelscope

name, _, revision = adapter.base_model_name_or_path.removeprefix("ms://").partition("@")
base = modelscope.snapshot_download(name, revision=revision))"
                       : "base = adapter.base_model_name_or_path",
      model_class);
}

}  // namespace

std::string python_literal(const std::string& text) {
  return replace_all(dump_json(text), "`", "\\x60");
}

std::string generate_after_prompt(const SpeechLlm& llm) {
  const int64_t lead = llm.prompt().lead_tokens(llm.prompt().for_decoding({}));
  return fmt::format(
      R"(ids = model.generate(**inputs, max_new_tokens=most_tokens{})
text = tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :].tolist(), skip_special_tokens=True)
)",
      lead > 0 ? fmt::format(" + {}", lead) : "");
}

std::string transcribe_from_prompt_text(const SpeechLlm& llm, const std::string& audio_token) {
  const Turn turn = llm.prompt().for_decoding({});
  const formats::Tokenizer& tokenizer = llm.tokenizer();
  const std::string prompt =
      tokenizer.raw_text_of(turn.before) + audio_token + tokenizer.raw_text_of(turn.after);
  return fmt::format(R"(prompt = {}
inputs = processor(text=[prompt], audio=[audio], sampling_rate=16000, return_tensors="pt")
tokenizer = processor.tokenizer
{})",
                     python_literal(prompt), generate_after_prompt(llm));
}

std::string python_script(const std::string& lines, const ExportOptions& options) {
  return fmt::format(
      R"(Save this as `transcribe.py`, and run `python transcribe.py MODEL AUDIO`, where MODEL is this
folder or its name on the hub. It needs transformers 5.

```python
import sys

import soundfile
import soxr
import torch
import transformers

folder, file = sys.argv[1:]
audio, rate = soundfile.read(file, dtype="float32", always_2d=True)
audio = audio.mean(1) if rate == 16000 else soxr.resample(audio.mean(1), rate, 16000)
most_tokens = int(len(audio) / 16000 * {}) + {}

{}print(*text.split())
```
)",
      options.decode.max_tokens_per_second, kSpareTokens, lines);
}

std::string transformers_usage(const SpeechLlm& llm, const ExportOptions& options,
                               const fs::path& folder) {
  const TransformersUse& use = llm.family().in_transformers;
  const std::string model_class =
      fmt::format("transformers.{}ForConditionalGeneration", use.classes);
  const bool is_adapter = fs::exists(folder / lora::kPeftConfigFile);
  std::string lines =
      is_adapter
          ? load_adapter(llm, model_class)
          : fmt::format("model = {}.from_pretrained(folder, dtype=torch.float32)\n", model_class);
  // transformers chooses a tokenizer with no config of its own by config.json, which an adapter
  // lacks.
  const bool needs_base = is_adapter && fs::exists(folder / "tekken.json");
  lines += fmt::format("processor = transformers.{}Processor.from_pretrained({})\n", use.classes,
                       needs_base ? "base" : "folder");
  return python_script(lines + use.transcribe(llm), options);
}

}  // namespace shardvox::asr
