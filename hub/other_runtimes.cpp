#include "hub/other_runtimes.h"

#include "engine/base/text/unicode.h"

namespace shardvox::hub {

void refuse_converted_model(const std::string& key, const fs::path& path) {
  static const Regex readable(
      R"(^(model|pytorch_model|adapter_model)[-.].*\b(safetensors|pt|json)$|^model\.(safetensors|pt)$|^(pytorch|adapter)_model\.bin$|^model\.json$)");
  static const std::vector<std::pair<Regex, const char*>> runtimes{
      {Regex(R"(^vocabulary\.(json|txt)$|^model\.bin$)"), "CTranslate2 and faster-whisper"},
      {Regex(R"(^ggml.*\.bin$)"), "whisper.cpp"},
      {Regex(R"(\.gguf$)"), "llama.cpp"},
      {Regex(R"(^onnx$|\.onnx$)"), "ONNX Runtime"},
      {Regex(R"(^openvino.*\.xml$)"), "OpenVINO"},
      {Regex(R"(^weights\.(npz|safetensors)$)"), "MLX"},
      {Regex(R"(\.ml(modelc|package)$)"), "Core ML"},
      {Regex(R"(\.nemo$)"), "NeMo"},
      {Regex(R"(^tf_model\.h5$|^flax_model\.msgpack$)"), "TensorFlow or Flax"}};
  std::vector<std::string> names;
  std::error_code no_folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, no_folder))
    names.push_back(repair_utf8(entry.path().filename().native()));
  if (no_folder) names.push_back(repair_utf8(path.filename().native()));
  const auto has = [&](const Regex& pattern) {
    return std::ranges::any_of(names,
                               [&](const std::string& name) { return pattern.occurs_in(name); });
  };
  if (has(readable)) return;
  for (const auto& [pattern, runtime] : runtimes) {
    if (has(pattern))
      throw InputError(
          "{}: {} is a model for {}, which cannot be read here; give the transformers model that "
          "it was made from",
          key, path.string(), runtime);
  }
}

}  // namespace shardvox::hub
