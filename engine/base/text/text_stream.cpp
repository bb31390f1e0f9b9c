#include "engine/base/text/text_stream.h"

#include "engine/base/error.h"
#include "engine/base/text/ascii.h"

namespace shardvox {
namespace {

/// Is shown the characters after a JSON object's opening brace, and spots the closing one.
class EndOfObject {
 public:
  bool operator()(char letter) {
    if (escaped_) {
      escaped_ = false;
    } else if (letter == '"') {
      quoted_ = !quoted_;
    } else if (quoted_) {
      escaped_ = letter == '\\';
    } else if (letter == '{') {
      ++depth_;
    } else if (letter == '}') {
      --depth_;
    }
    return depth_ == 0;
  }

 private:
  int depth_ = 1;
  bool quoted_ = false;
  bool escaped_ = false;
};

}  // namespace

TextStream::TextStream(const fs::path& path)
    : name_(path), reader_(path, ArchiveReader::Kind::stream), decoder_(name_) {}

bool TextStream::refill() {
  constexpr std::size_t kPieceBytes = 1 << 18;
  at_ = 0;
  buffer_.clear();
  for (bool ended = false; buffer_.empty() && !ended;) {
    std::string bytes(kPieceBytes, '\0');
    bytes.resize(reader_.read(bytes));
    ended = bytes.empty();
    append_with_plain_line_ends(decoder_.decode(std::move(bytes), ended));
  }
  return !buffer_.empty();
}

void TextStream::append_with_plain_line_ends(std::string_view text) {
  for (const char letter : text) {
    const bool completes_crlf = after_return_ && letter == '\n';
    after_return_ = letter == '\r';
    if (!completes_crlf) buffer_.push_back(after_return_ ? '\n' : letter);
  }
}

std::string_view TextStream::peek() {
  if (at_ == buffer_.size()) refill();
  return std::string_view(buffer_).substr(at_);
}

void TextStream::check_size(const Record& record) const {
  if (record.text.size() <= kMaxRecordBytes) return;
  throw InputError(
      "{}:{}: a record may be at most 1 MiB long; check for a missing line end or quote", name_,
      record.line);
}

template <class Ends>
std::optional<TextStream::Record> TextStream::take(Ends ends) {
  Record record{"", line_};
  for (bool ended = false; !ended && (at_ < buffer_.size() || refill());) {
    const std::size_t first = at_;
    for (; !ended && at_ < buffer_.size(); ++at_) {
      if (buffer_[at_] == '\n') ++line_;
      ended = ends(buffer_[at_]);
    }
    record.text.append(buffer_, first, at_ - first);
    check_size(record);
  }
  if (record.text.empty()) return std::nullopt;
  // Files that were joined with cat have a mark on later lines too.
  if (record.text.starts_with(kByteOrderMark)) record.text.erase(0, kByteOrderMark.size());
  if (record.text.ends_with('\n')) record.text.pop_back();
  return record;
}

std::optional<TextStream::Record> TextStream::any_line() {
  return take([](char letter) { return letter == '\n'; });
}

std::optional<TextStream::Record> TextStream::line() {
  while (auto record = any_line()) {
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
  Record record = take(EndOfObject()).value_or(Record{"", line_});
  record.text.insert(record.text.begin(), '{');
  return record;
}

}  // namespace shardvox
