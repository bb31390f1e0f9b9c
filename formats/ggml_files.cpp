#include "formats/ggml_files.h"

#include "engine/base/heartbeat.h"

#include <ranges>

namespace shardvox::formats {
namespace {

enum class GgmlType : std::uint8_t { f32 = 0, f16 = 1 };
enum class GgufType : std::uint8_t { u32 = 4, i32 = 5, f32 = 6, boolean = 7, text = 8, list = 9 };

/// Little-endian fields, as this machine has them.
class Fields {
 public:
  template <class T, class Value>
  void add(Value value) {
    const auto stored = static_cast<T>(value);
    bytes_.append(reinterpret_cast<const char*>(&stored), sizeof(T));
  }
  void add_bytes(std::string_view bytes) { bytes_ += bytes; }
  /// After its length.
  template <class Length>
  void add_text(std::string_view text) {
    add<Length>(text.size());
    add_bytes(text);
  }
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

GgmlType ggml_type(const Weight& weight) {
  return weight.type == kernels::DType::f16 ? GgmlType::f16 : GgmlType::f32;
}

int64_t stored_bytes(const Weight& weight) {
  return element_count(weight.shape) * kernels::size_of(weight.type);
}

void write_elements(File& file, const Weight& weight) {
  weight.stream_bytes([&](std::span<const std::byte> bytes) {
    file.write(bytes);
    heartbeat();
  });
}

void add_gguf_list(Fields& fields, const Json& list) {
  const bool of_texts = list.empty() || list.front().is_string();
  fields.add<uint32_t>(of_texts ? GgufType::text : GgufType::i32);
  fields.add<uint64_t>(list.size());
  for (const Json& item : list) {
    of_texts ? fields.add_text<uint64_t>(item.get<std::string>())
             : fields.add<int32_t>(item.get<int32_t>());
  }
}

void add_gguf_value(Fields& fields, const Json& value) {
  if (value.is_array()) {
    fields.add<uint32_t>(GgufType::list);
    add_gguf_list(fields, value);
  } else if (value.is_string()) {
    fields.add<uint32_t>(GgufType::text);
    fields.add_text<uint64_t>(value.get<std::string>());
  } else if (value.is_boolean()) {
    fields.add<uint32_t>(GgufType::boolean);
    fields.add<uint8_t>(value.get<bool>());
  } else if (value.is_number_float()) {
    fields.add<uint32_t>(GgufType::f32);
    fields.add<float>(value.get<double>());
  } else {
    fields.add<uint32_t>(GgufType::u32);
    fields.add<uint32_t>(value.get<uint32_t>());
  }
}

/// What follows `bytes` up to GGUF's alignment.
std::string gguf_padding(int64_t bytes) {
  constexpr int64_t kAlignment = 32;
  std::string zeros((kAlignment - bytes % kAlignment) % kAlignment, '\0');
  return zeros;
}

}  // namespace

void write_gguf(const fs::path& path, const Json& metadata, const Weights& tensors) {
  constexpr uint32_t kVersion = 3;
  Fields header;
  header.add_bytes("GGUF");
  header.add<uint32_t>(kVersion);
  header.add<uint64_t>(tensors.size());
  header.add<uint64_t>(metadata.size());
  for (const auto& item : metadata.items()) {
    header.add_text<uint64_t>(item.key());
    add_gguf_value(header, item.value());
  }
  int64_t offset = 0;
  for (const auto& [name, weight] : tensors) {
    header.add_text<uint64_t>(name);
    header.add<uint32_t>(weight.shape.size());
    for (const int64_t size : weight.shape | std::views::reverse) header.add<uint64_t>(size);
    header.add<uint32_t>(ggml_type(weight));
    header.add<uint64_t>(offset);
    offset += stored_bytes(weight) + std::ssize(gguf_padding(stored_bytes(weight)));
  }

  File file(path, File::Mode::create);
  file.write(header.bytes() + gguf_padding(std::ssize(header.bytes())));
  for (const auto& [name, weight] : tensors) {
    write_elements(file, weight);
    file.write(gguf_padding(stored_bytes(weight)));
  }
  file.sync();
}

void write_whisper_cpp(const fs::path& path, const WhisperCppModel& model) {
  File file(path, File::Mode::create);
  const WhisperCppModel::Sizes& sizes = model.sizes;
  Fields header;
  header.add_bytes("lmgg");  // "ggml" as an integer
  for (const int64_t size : {sizes.vocabulary, sizes.audio_context, sizes.audio_width,
                             sizes.audio_heads, sizes.audio_layers, sizes.text_context,
                             sizes.text_width, sizes.text_heads, sizes.text_layers, sizes.mel_bins})
    header.add<int32_t>(size);
  header.add<int32_t>(GgmlType::f16);
  for (const int64_t size : model.mel_filters.shape) header.add<int32_t>(size);
  file.write(header.bytes());
  write_elements(file, model.mel_filters);

  Fields vocabulary;
  vocabulary.add<int32_t>(model.tokens.size());
  for (const std::string& token : model.tokens) vocabulary.add_text<int32_t>(token);
  file.write(vocabulary.bytes());

  for (const auto& [name, weight] : model.tensors) {
    Fields tensor;
    tensor.add<int32_t>(weight.shape.size());
    tensor.add<int32_t>(name.size());
    tensor.add<int32_t>(ggml_type(weight));
    for (const int64_t size : weight.shape | std::views::reverse) tensor.add<int32_t>(size);
    tensor.add_bytes(name);
    file.write(tensor.bytes());
    write_elements(file, weight);
  }
  file.sync();
}

}  // namespace shardvox::formats
