#include "io/text_stream.h"

#include <iconv.h>

#include <algorithm>
#include <utility>

#include "engine/base/ascii.h"
#include "engine/base/error.h"

namespace shardvox::io {

TextStream::TextStream(const fs::path& path)
    : name_(path), reader_(path, ArchiveReader::Kind::stream) {}

void TextStream::convert(std::string& bytes) {
  pending_ += bytes;
  bytes.resize(2 * pending_.size());
  char* in = pending_.data();
  char* out = bytes.data();
  std::size_t in_left = pending_.size();
  std::size_t out_left = bytes.size();
  iconv(utf16_.get(), &in, &in_left, &out, &out_left);
  if (in_left > 3 || in_left == pending_.size())
    throw InputError("{} is broken UTF-16; save it as UTF-8", name_);
  pending_.erase(0, pending_.size() - in_left);
  bytes.resize(bytes.size() - out_left);
}

bool TextStream::refill() {
  at_ = 0;
  buffer_.resize(1 << 18);
  buffer_.resize(reader_.read(buffer_));
  if (buffer_.empty() && pending_.empty()) return false;
  if (!std::exchange(started_, true)) {
    if (buffer_.starts_with("\xFF\xFE") || buffer_.starts_with("\xFE\xFF"))
      utf16_ = {iconv_open("UTF-8", "UTF-16"), iconv_close};
  }
  if (utf16_) convert(buffer_);
  std::size_t kept = 0;
  for (const char letter : buffer_) {
    if (!std::exchange(after_return_, letter == '\r') || letter != '\n')
      buffer_[kept++] = letter == '\r' ? '\n' : letter;
  }
  buffer_.resize(kept);
  return kept > 0 || refill();
}

std::string_view TextStream::peek() {
  if (at_ == buffer_.size()) refill();
  const std::string_view rest = std::string_view(buffer_).substr(at_);
  return rest.substr(rest.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

template <class Ends>
std::optional<TextStream::Record> TextStream::take(Ends ends) {
  Record record{"", line_};
  for (bool ended = false; !ended && (at_ < buffer_.size() || refill());) {
    const std::size_t first = at_;
    while (!ended && at_ < buffer_.size()) {
      line_ += buffer_[at_] == '\n' ? 1 : 0;
      ended = ends(buffer_[at_++]);
    }
    record.text.append(buffer_, first, at_ - first);
    if (record.text.size() > kMaxRecordBytes)
      throw InputError(
          "{}:{}: a record may be at most 1 MiB long; check for a missing line end or quote", name_,
          record.line);
  }
  if (record.text.empty()) return std::nullopt;
  // Files that were joined with cat have a mark on later lines too.
  if (record.text.starts_with("\xEF\xBB\xBF")) record.text.erase(0, 3);
  if (record.text.ends_with('\n')) record.text.pop_back();
  return record;
}

std::optional<TextStream::Record> TextStream::line() {
  while (auto record = take([](char letter) { return letter == '\n'; })) {
    if (!trim(record->text).empty()) return record;
  }
  return std::nullopt;
}

std::optional<TextStream::Record> TextStream::row(char delimiter) {
  // A quote counts only at the start of a cell, or where it doubles the one before.
  const auto ends = [delimiter, quoted = false, may_open = true](char letter) mutable {
    if (letter == '"' && (quoted || may_open)) {
      quoted = !quoted;
      may_open = true;
      return false;
    }
    may_open = letter == delimiter || (may_open && letter == ' ');
    return letter == '\n' && !quoted;
  };
  while (auto record = take(ends)) {
    if (!trim(record->text).empty()) return record;
  }
  return std::nullopt;
}

std::optional<TextStream::Record> TextStream::object() {
  const auto lead = take([](char letter) { return letter == '{'; });
  if (lead && lead->text.find_first_not_of("[],{ \t\n") != std::string::npos)
    throw InputError("{}:{}: expected an array of JSON objects", name_, line_);
  if (!lead || !lead->text.ends_with('{')) {
    if (lead && trim(lead->text).ends_with(']')) return std::nullopt;
    throw InputError("{}:{}: the JSON array has no end, so the file is truncated", name_, line_);
  }
  Record record = take([depth = 1, quoted = false, escaped = false](char letter) mutable {
                    if (std::exchange(escaped, quoted && !escaped && letter == '\\')) return false;
                    if (letter == '"') quoted = !quoted;
                    if (!quoted) depth += (letter == '{' ? 1 : 0) - (letter == '}' ? 1 : 0);
                    return depth == 0;
                  }).value_or(Record{"", line_});
  record.text.insert(record.text.begin(), '{');
  return record;
}

}  // namespace shardvox::io
