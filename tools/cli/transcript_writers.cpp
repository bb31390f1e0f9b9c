#include "tools/cli/transcript_writers.h"

#include "data/manifests/flat_record.h"
#include "io/unicode.h"

namespace shardvox::cli {
namespace {

using data::Utterance;
using Format = TranscriptFormat;

/// The standard output, or a file that is made at the first write.
class Destination {
 public:
  explicit Destination(fs::path path) : path_(std::move(path)) {}

  void write(const std::string& text) {
    if (path_.empty()) {
      fmt::print("{}", text);
      if (std::fflush(stdout) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot write the output");
      return;
    }
    if (!file_) file_ = std::make_shared<File>(path_, File::Mode::create);
    file_->write(text);
  }

  /// A network file system reports a full disk only now.
  void finish() {
    if (file_) file_->sync();
  }

 private:
  fs::path path_;
  std::shared_ptr<File> file_;
};

/// With times in the recording, and none of no length, which no reader would take.
std::vector<asr::Piece> pieces_of(const Utterance& utterance, const asr::Hypothesis& heard) {
  std::vector<asr::Piece> pieces;
  for (asr::Piece piece : heard.pieces) {
    piece.start += utterance.audio.start;
    piece.end += utterance.audio.start;
    if (piece.end > piece.start || pieces.empty()) {
      pieces.push_back(piece);
    } else {
      asr::append_text(pieces.back().text, piece.text);
    }
  }
  if (pieces.empty() && heard.problem.empty())
    pieces.push_back(
        {utterance.audio.start, utterance.audio.start + utterance.seconds(), "", heard.confidence});
  return pieces;
}

std::string json_line(const Utterance& utterance, const asr::Hypothesis& heard) {
  Json line{{"audio", utterance.key},
            {"text", heard.text},
            {"language", heard.language},
            {"cut", heard.cut},
            {"pieces", Json::array()}};
  for (const asr::Piece& piece : heard.pieces)
    line["pieces"].push_back({{"start", piece.start}, {"end", piece.end}, {"text", piece.text}});
  if (!heard.problem.empty()) line["problem"] = heard.problem;
  return dump_json(line) + "\n";
}

std::string text_lines(const Utterance& utterance, const asr::Hypothesis& heard) {
  const std::string name = io::printable(
      utterance.keyed || utterance.audio.packed() ? utterance.key : utterance.audio.path);
  std::string lines;
  for (const asr::Piece& piece : pieces_of(utterance, heard))
    lines += fmt::format("{}\t{:.2f}\t{:.2f}\t{:.3f}\t{}\n", name, piece.start, piece.end,
                         piece.confidence, io::printable(piece.text));
  return lines;
}

/// A record for each piece, since a whole recording may be too long to train on.
std::string manifest_lines(const Utterance& utterance, const asr::Hypothesis& heard) {
  const std::vector<asr::Piece> pieces = pieces_of(utterance, heard);
  std::string lines;
  for (const asr::Piece& piece : pieces) {
    Utterance own = utterance;
    own.text = piece.text;
    if (!own.audio.command) own.audio.path = fs::absolute(own.audio.path);
    if (own.stated_language.empty()) own.stated_language = heard.language;
    if (pieces.size() > 1) own.key += fmt::format("@{:.2f}", piece.start);
    Json record = data::to_record(own);
    record.update({{"start", piece.start}, {"end", piece.end}, {"confidence", piece.confidence}});
    lines += dump_json(record) + "\n";
  }
  return lines;
}

std::string lines_of(Format format, const Utterance& utterance, const asr::Hypothesis& heard) {
  if (format == Format::bare_text) return heard.text + "\n";
  if (format == Format::json) return json_line(utterance, heard);
  return format == Format::text ? text_lines(utterance, heard) : manifest_lines(utterance, heard);
}

struct LineWriter {
  Format format;
  const std::vector<Utterance>* utterances;
  Destination destination;
  std::map<std::size_t, asr::Hypothesis> early;
  std::size_t next = 0;

  void operator()(std::size_t place, asr::Hypothesis heard) {
    early[place] = std::move(heard);
    for (; early.contains(next); ++next) {
      destination.write(lines_of(format, utterances->at(next), early.at(next)));
      early.erase(next);
    }
    if (next == utterances->size()) destination.finish();
  }
};

std::string cue_time(double seconds, char decimal_mark) {
  const std::chrono::hh_mm_ss time(
      std::chrono::round<std::chrono::milliseconds>(std::chrono::duration<double>(seconds)));
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", time.hours().count(), time.minutes().count(),
                     time.seconds().count(), decimal_mark, time.subseconds().count());
}

/// WebVTT takes these three for markup.
std::string escaped_for_vtt(const std::string& text) {
  const std::map<char, std::string> entities{{'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}};
  std::string safe;
  for (const char letter : text)
    safe += entities.contains(letter) ? entities.at(letter) : std::string(1, letter);
  return safe;
}

std::string subtitles_of(Format format, std::vector<asr::Piece> pieces) {
  const bool is_vtt = format == Format::vtt;
  const char decimal_mark = is_vtt ? '.' : ',';
  std::ranges::stable_sort(pieces, {}, &asr::Piece::start);
  std::erase_if(pieces, [](const asr::Piece& piece) { return piece.text.empty(); });
  std::string file = is_vtt ? "WEBVTT\n\n" : "";
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const std::string text = io::printable(pieces[i].text);
    file +=
        fmt::format("{}\n{} --> {}\n{}\n\n", i + 1, cue_time(pieces[i].start, decimal_mark),
                    cue_time(pieces[i].end, decimal_mark), is_vtt ? escaped_for_vtt(text) : text);
  }
  return file;
}

std::string suffix_of(Format format) {
  return format == Format::vtt ? ".vtt" : ".srt";
}

fs::path recording_of(const Utterance& utterance) {
  if (utterance.audio.command || utterance.audio.packed())
    throw InputError("{}: subtitles are for audio in a file of its own; use --format jsonl",
                     utterance.where());
  return fs::absolute(utterance.audio.path).lexically_normal();
}

fs::path common_folder(const fs::path& file, const fs::path& other) {
  fs::path folder = file.parent_path();
  while (*other.lexically_relative(folder).begin() == "..") folder = folder.parent_path();
  return folder;
}

class SubtitleWriter {
 public:
  SubtitleWriter(Format format, const fs::path& output, const std::vector<Utterance>& utterances)
      : format_(format), utterances_(&utterances) {
    for (const Utterance& utterance : utterances) files_[recording_of(utterance)].missing += 1;
    if (!names_subtitle_file(format, output)) {
      name_files_in(output);
    } else if (files_.size() > 1) {
      throw InputError("each of the {} recordings needs a file of its own; give --output a folder",
                       files_.size());
    } else if (!files_.empty()) {
      files_.begin()->second.path = output;
    }
  }

  void operator()(std::size_t place, const asr::Hypothesis& heard) {
    const Utterance& utterance = utterances_->at(place);
    Subtitles& own = files_.at(recording_of(utterance));
    std::ranges::move(pieces_of(utterance, heard), std::back_inserter(own.pieces));
    own.missing -= 1;
    const bool all_failed = own.pieces.empty();
    if (own.missing > 0 || all_failed) return;
    if (own.path.has_parent_path()) fs::create_directories(own.path.parent_path());
    Destination destination(own.path);
    destination.write(subtitles_of(format_, std::move(own.pieces)));
    destination.finish();
  }

 private:
  struct Subtitles {
    fs::path path;
    std::size_t missing = 0;  ///< utterances
    std::vector<asr::Piece> pieces;
  };

  /// As the recordings lie below the folder that holds them all.
  void name_files_in(const fs::path& folder) {
    if (fs::exists(folder) && !fs::is_directory(folder))
      throw InputError("--output: {} is a file; name a folder, or a file that ends in {}",
                       folder.string(), suffix_of(format_));
    if (files_.empty()) return;
    // The paths are sorted, so what the first and the last share, all do.
    const fs::path common = common_folder(files_.begin()->first, files_.rbegin()->first);
    std::multiset<fs::path> stems;
    for (const auto& [recording, own] : files_)
      stems.insert(fs::path(recording).replace_extension());
    for (auto& [recording, own] : files_) {
      // a.wav and a.mp3 keep their suffixes.
      const fs::path stem = fs::path(recording).replace_extension();
      own.path = folder / (stems.count(stem) > 1 ? recording : stem).lexically_relative(common);
      own.path += suffix_of(format_);
    }
    fs::create_directories(folder);
  }

  Format format_;
  const std::vector<Utterance>* utterances_;
  std::map<fs::path, Subtitles> files_;  ///< by their recordings
};

}  // namespace

bool names_subtitle_file(TranscriptFormat format, const fs::path& output) {
  return output.empty() || output.extension() == suffix_of(format);
}

TranscriptWriter transcript_writer(TranscriptFormat format, const fs::path& output,
                                   const std::vector<data::Utterance>& utterances) {
  if (is_subtitles(format)) return SubtitleWriter(format, output, utterances);
  return LineWriter{format, &utterances, Destination(output)};
}

}  // namespace shardvox::cli
