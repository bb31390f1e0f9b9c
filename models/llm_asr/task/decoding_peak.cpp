#include "models/llm_asr/task/decoding_peak.h"

#include <ranges>

#include "engine/zero/rehearse.h"
#include "models/llm_asr/task/rank_decoder.h"

namespace shardvox::asr {
namespace {

/// Those that are read ahead, and those of the group that joins.
int64_t samples_in_hand(const std::vector<std::vector<Example>>& sets, const DecodeConfig& decode) {
  const int64_t count = (RankDecoder::kReadingsAhead + 1) * decode.group_size();
  int64_t most = 0;
  for (const std::vector<Example>& examples : sets) {
    int64_t samples = 0;
    for (const Example& example : examples | std::views::take(count))
      samples += example.utterance.samples;
    most = std::max(most, samples);
  }
  return most;
}

void rehearse_decoding(const SpeechLlm& llm, const DecodeConfig& decode,
                       std::span<const Example> examples) {
  const Forward forward = [&](nn::UnitRange units, const SpeechBatch& batch,
                              nn::Activations input) {
    return llm.model().forward(units, std::move(input), batch);
  };
  RunningBatch running(llm, decode, forward);
  while (!examples.empty() && running.size() + decode.group_size() <= decode.batch_size) {
    const int64_t count = std::min(decode.group_size(), std::ssize(examples));
    std::vector<Example> group(examples.begin(), examples.begin() + count);
    examples = examples.subspan(count);
    const std::unique_ptr<SpeechBatch> batch = llm.collate(group, at::kMeta);
    running.rehearse_join(group, *batch, forward(llm.audio_units(), *batch, {}));
  }
  running.rehearse_step();
}

}  // namespace

std::vector<Example> first_decoded(const data::Corpus& corpus, const SpeechLlm& llm,
                                   const DecodeConfig& decode, int ranks) {
  std::vector<data::Item> items(corpus.pool().items.begin(), corpus.pool().items.end());
  std::ranges::stable_sort(items, std::greater{}, [](data::Item item) { return item.samples; });
  std::vector<Example> examples;
  for (std::size_t i = 0; i < items.size() && std::ssize(examples) < decode.batch_size;
       i += ranks) {
    data::Utterance utterance = corpus.at(items[i]);
    utterance.samples = std::min(utterance.samples, decode.piece_samples());
    examples.push_back({utterance, llm.prompt().for_decoding(utterance)});
    examples.back().padding = decode.padding_samples();
  }
  return examples;
}

int64_t measure_decoding_peak(const std::vector<std::vector<Example>>& batches,
                              const SpeechLlm& llm, const DecodeConfig& decode,
                              const zero::Partition& partition) {
  const int64_t bytes = zero::measure_inference_peak(partition, [&] {
    for (const std::vector<Example>& examples : batches) rehearse_decoding(llm, decode, examples);
  });
  if (partition.cuda) return bytes;
  return bytes + samples_in_hand(batches, decode) * int64_t{sizeof(float)};
}

}  // namespace shardvox::asr
