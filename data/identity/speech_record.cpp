#include "data/identity/speech_record.h"

#include <algorithm>
#include <cstring>

namespace shardvox::data {
namespace {

void merge(std::vector<SpeechSpan>& spans, const std::vector<SpeechSpan>& more) {
  spans.insert(spans.end(), more.begin(), more.end());
  std::ranges::sort(spans);
  spans.erase(std::ranges::unique(spans).begin(), spans.end());
}

template <class T>
void append(std::string& bytes, std::span<const T> values) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

std::vector<SpeechSpan> spans_in(std::string_view bytes) {
  std::vector<SpeechSpan> spans(bytes.size() / sizeof(SpeechSpan));
  std::ranges::copy(bytes, reinterpret_cast<char*>(spans.data()));
  return spans;
}

}  // namespace

void SpeechRecord::add(const SpeechRecord& other) {
  merge(trained, other.trained);
  merge(held_out, other.held_out);
}

std::string SpeechRecord::to_bytes() const {
  const std::array<std::uint64_t, 2> counts{trained.size(), held_out.size()};
  std::string bytes;
  append<std::uint64_t>(bytes, counts);
  append<SpeechSpan>(bytes, trained);
  append<SpeechSpan>(bytes, held_out);
  return bytes;
}

SpeechRecord SpeechRecord::parse(std::string_view bytes, std::string_view where) {
  if (bytes.empty()) return {};
  std::array<std::uint64_t, 2> counts{};
  const bool has_counts = bytes.size() >= sizeof counts;
  if (has_counts) {
    std::memcpy(counts.data(), bytes.data(), sizeof counts);
    bytes.remove_prefix(sizeof counts);
  }
  const auto [trained, held_out] = counts;
  const std::size_t spans = bytes.size() / sizeof(SpeechSpan);
  if (!has_counts || bytes.size() % sizeof(SpeechSpan) != 0 || trained > spans ||
      held_out != spans - trained)
    throw InputError("{} is damaged; copy the model again", where);
  const std::size_t middle = trained * sizeof(SpeechSpan);
  return {spans_in(bytes.substr(0, middle)), spans_in(bytes.substr(middle))};
}

}  // namespace shardvox::data
