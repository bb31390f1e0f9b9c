#include "workflows/setup/precision.h"

#include "models/llm_asr/serving.h"

namespace shardvox::asr {

zero::Precision choose_precision(zero::Precision asked, const Hardware& hardware,
                                 bool overflows_fp16, std::optional<zero::Precision> resumed) {
  using zero::Precision;
  if (asked == Precision::bf16 && !hardware.has_bf16)
    throw InputError(
        "train.precision = bf16 needs sm_80 or later, and a GPU of this job is older; set it to "
        "auto");
  if (asked == Precision::fp16 && overflows_fp16)
    throw InputError("this model's activations overflow fp16; set train.precision to auto");
  if (asked != Precision::automatic) return asked;

  if (resumed && (resumed != Precision::bf16 || hardware.has_bf16)) return *resumed;
  if (!hardware.cuda) return Precision::fp32;
  if (hardware.has_bf16) return Precision::bf16;
  return overflows_fp16 ? Precision::fp32 : Precision::fp16;
}

std::optional<zero::Precision> stored_precision(const Json& stored) {
  if (!stored.contains(kPrecisionKey)) return std::nullopt;
  zero::Config config;
  Settings settings;
  config.describe_precision(settings);
  settings.read_table({{{kPrecisionKey, stored.at(kPrecisionKey)}}, "the stored settings", {}});
  return config.precision;
}

}  // namespace shardvox::asr
