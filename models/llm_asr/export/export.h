// The ways to write a model for other programs. A family lists those that suit it in
// Family::exports, and docs/serving.md states what each holds.
#pragma once

#include "engine/base/json.h"
#include "engine/base/weights.h"
#include "models/llm_asr/decoding/config.h"

namespace shardvox::asr {

class SpeechLlm;
struct StoredFormat;

struct FormatName {
  std::string_view name;    ///< what `export --format` asks for it by
  std::string_view reader;  ///< the program that loads it
};

inline constexpr FormatName kTransformersFormat{"transformers", "transformers"};

struct ExportOptions {
  bool merge = false;  ///< whole weights, in place of adapters
  bool round = false;  ///< changed weights go back to the base's type, rather than stay fp32
  Json history = Json::object();  ///< for the Description
  std::string speech;             ///< for the Description
  Json serving = Json::object();  ///< for the Description
  DecodeConfig decode;            ///< which has those settings
};

struct ExportFormat {
  using Usage = std::function<std::string(const SpeechLlm&, const ExportOptions&, const fs::path&)>;

  std::string_view name;
  /// Writes into an empty folder, a tensor at a time.
  std::function<void(const SpeechLlm&, const ExportOptions&, const fs::path&)> write;
  Usage usage;                   ///< Markdown for the model card, once the folder is written
  bool narrows_weights = false;  ///< so that its scores are not the model's
};

/// An export whose bases have been written.
struct WrittenBases {
  fs::path folder;
  Json locations;   ///< by scope: where a loader finds its "model", and any "adapter"
  Weights unbased;  ///< the modules that no base holds
  DecodeConfig decode;
};

/// Adds to an export what loads it, if no library has a class for the whole model.
using LoaderWriter = std::function<void(const SpeechLlm&, const WrittenBases&)>;

/// Takes all the weights, by our names and with any adapters merged, and an empty folder.
using MergedWriter =
    std::function<void(const SpeechLlm&, const Weights&, const ExportOptions&, const fs::path&)>;

/// The default format: each base's adapters, or its whole weights in the layout that came in. The
/// folder is a MODEL too.
ExportFormat bases_format(const LoaderWriter& write_loader = {});

/// Whole weights in `layout`, whatever layout came in. The folder is a MODEL too.
ExportFormat layout_format(FormatName format, const StoredFormat& layout);

/// Files of another program's own, which keep neither the base's layout nor its types.
ExportFormat merged_format(FormatName format, const MergedWriter& write, ExportFormat::Usage usage);

/// Makes the folder of a merged_format() a MODEL too, which refers to the bases as they came.
ExportFormat with_model_description(ExportFormat format);

}  // namespace shardvox::asr
