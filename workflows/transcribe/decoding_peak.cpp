#include "workflows/transcribe/decoding_peak.h"

#include <ranges>

#include "data/manifests/reader.h"
#include "engine/plan/rehearse.h"
#include "models/llm_asr/decoding/running_batch.h"
#include "models/llm_asr/prompts/hotwords.h"
#include "workflows/transcribe/transcription.h"

namespace shardvox::asr {
namespace {

/// The samples that are read ahead, and those of the group that joins.
int64_t samples_in_hand(const std::vector<std::vector<Example>>& sets, const DecodeConfig& decode) {
  // That group is copied from its recordings, and the heap may keep what they held.
  constexpr int64_t kCopiesOfJoiningGroup = 2;
  const int64_t count = (Transcriber::kReadersOnCpu + kCopiesOfJoiningGroup) * decode.group_size();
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
  if (examples.empty()) return;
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

int64_t largest_gpu_batch(const std::function<bool(int64_t)>& fits) {
  int64_t batch_size = kLargestGpuBatch;
  while (batch_size > 1 && !fits(batch_size)) batch_size /= 2;
  return batch_size;
}

std::vector<Example> longest_examples(std::vector<data::Utterance> utterances, const SpeechLlm& llm,
                                      const DecodeConfig& decode, int ranks,
                                      const std::string& shared_hotwords) {
  std::ranges::stable_sort(utterances, std::greater{}, &data::Utterance::samples);
  const int64_t piece = longest_piece(llm, decode);
  const int64_t longest = llm.long_form().longest_example(llm, decode);
  std::vector<Example> examples;
  for (std::size_t i = 0; i < utterances.size() && std::ssize(examples) < decode.batch_size;
       i += ranks) {
    data::Utterance utterance = std::move(utterances[i]);
    add_hotwords(utterance, shared_hotwords);
    const int64_t pieces = (utterance.samples + piece - 1) / piece;
    utterance.samples = std::min(utterance.samples, longest);
    // One that cannot be decoded takes no memory, and is reported when its turn comes.
    data::fill_or_note(utterance, [&] {
      Example example{utterance, llm.prompt().for_decoding(utterance)};
      example.padding = decode.padding_samples();
      examples.insert(examples.end(), std::min(pieces, decode.batch_size - std::ssize(examples)),
                      example);
    });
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
