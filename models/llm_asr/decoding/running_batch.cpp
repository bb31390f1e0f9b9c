#include "models/llm_asr/decoding/running_batch.h"

#include "models/llm_asr/decoding/candidates.h"

namespace shardvox::asr {

at::Tensor RunningBatch::run_prompts(Members& joining, const std::vector<Example>& examples,
                                     SpeechBatch& batch, const nn::Activations& audio) {
  const Decoder& decoder = llm_.decoder();
  Caches& caches = batch.text.caches;
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const Search search(llm_, examples[i], config_);
    Member& member = joining.emplace_back(Member{search, {decoder.layers(), search.capacity()}});
    caches.fill_text.push_back(&member.text);
    member.audio = decoder.audio_cache(batch.audio.states[i]);
    if (member.audio) caches.fill_audio.push_back(&*member.audio);
  }
  no_audio_ = audio.chain[0].new_empty({0, audio.chain[0].size(1)});
  at::Tensor logits = forward_(llm_.text_units(), batch, audio).chain.back();
  caches = {};
  return logits;
}

void RunningBatch::join(const std::vector<Example>& examples, std::vector<Receiver> receivers,
                        SpeechBatch& batch, const nn::Activations& audio) {
  Members joining;
  const at::Tensor logits = run_prompts(joining, examples, batch, audio);
  auto receiver = receivers.begin();
  for (Member& member : joining) {
    member.receiver = std::move(*receiver);
    ++receiver;
  }
  choose_tokens(joining, logits);
  members_.splice(members_.end(), joining);
}

void RunningBatch::step() {
  std::vector<std::pair<int64_t, int64_t>> tokens;  // ids with their rows
  std::vector<int64_t> positions;
  std::vector<nn::CachedSequences::Sequence> text;
  std::vector<nn::CachedSequences::Sequence> audio;
  for (const Member& member : members_) {
    for (const Search::Beam& beam : member.search.beams()) {
      tokens.emplace_back(beam.tokens.back(), std::ssize(positions));
      positions.push_back(member.search.position());
      text.push_back({&member.text, beam.slots});
      if (member.audio) audio.push_back({&*member.audio});
    }
  }
  const at::Device device = no_audio_.device();
  SpeechBatch batch;
  batch.text.packing.rows = std::ssize(positions);
  batch.text.tokens = {std::move(tokens), device};
  batch.text.audio_rows = no_audio_.new_empty({0}, at::kLong);
  llm_.decoder().set_positions(batch.text, positions, device);
  batch.text.caches.read_text.emplace(text, device);
  if (!audio.empty()) batch.text.caches.read_audio.emplace(audio, device);
  choose_tokens(members_, forward_(llm_.text_units(), batch, {.chain = {no_audio_}}).chain.back());
}

void RunningBatch::choose_tokens(Members& members, const at::Tensor& logits) const {
  std::vector<Prefix> prefixes;
  for (const Member& member : members) {
    for (const Search::Beam& beam : member.search.beams())
      prefixes.push_back({&member.search.turn(), &beam.tokens});
  }
  const std::vector<Candidates> candidates =
      best_candidates(logits, Search::candidates_wanted(config_), llm_.prompt().rules(), prefixes);
  std::size_t row = 0;
  for (Member& member : members) {
    Search& search = member.search;
    const std::size_t beams = search.beams().size();
    search.extend(std::span(candidates).subspan(row, beams));
    row += beams;
    if (search.done())
      member.receiver(llm_.prompt().read(search.turn(), search.result().tokens), search.result());
  }
  members.remove_if([](const Member& member) { return member.search.done(); });
}

void RunningBatch::rehearse_join(const std::vector<Example>& examples, SpeechBatch& batch,
                                 const nn::Activations& audio) {
  run_prompts(members_, examples, batch, audio);
}

void RunningBatch::rehearse_step() const {
  // A step's other tensors are a layer's width, and these are the vocabulary's.
  const at::Tensor logits =
      no_audio_.new_empty({size() * config_.beams, llm_.decoder().vocabulary()}, at::kFloat);
  const at::Tensor scores = at::empty_like(logits);
}

}  // namespace shardvox::asr
