#include "models/llm_asr/decoding/long_form.h"

#include "models/llm_asr/decoding/recording.h"

namespace shardvox::asr {

std::unique_ptr<Recording> LongForm::open(const SpeechLlm& llm, const data::Utterance& utterance,
                                          std::vector<float> samples,
                                          const DecodeConfig& config) const {
  return decode_by_pauses(llm, utterance, std::move(samples), longest_piece(llm, config));
}

int64_t LongForm::longest_example(const SpeechLlm& llm, const DecodeConfig& config) const {
  return longest_piece(llm, config);
}

void LongForm::check(const DecodeConfig& config) const {
  if (config.timestamps || config.earlier_text)
    throw InputError(
        "decode.timestamps and decode.earlier_text need a model that writes timestamps; leave them "
        "out");
  if (config.padding_seconds.has_value())
    throw InputError(
        "decode.padding_seconds needs a model whose decoder attends to a padded window; leave it "
        "out");
}

}  // namespace shardvox::asr
