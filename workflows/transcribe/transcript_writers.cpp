#include "workflows/transcribe/transcript_writers.h"

#include "data/identity/speech_span.h"
#include "data/manifests/flat_record.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/printable.h"
#include "engine/base/text/unicode.h"
#include "workflows/setup/output_files.h"

namespace shardvox::asr {
namespace {

using data::Utterance;
using Format = TranscriptFormat;

/// The standard output, or a file.
class Destination {
 public:
  Destination(OutputGate& gate, const Output& output) {
    if (!output.path.empty()) file_ = std::make_shared<OutputFile>(gate, output);
  }

  void write(const std::string& text) {
    if (file_) return file_->write(text);
    fmt::print("{}", text);
    if (std::fflush(stdout) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }

  void finish() {
    if (file_) file_->finish();
  }

 private:
  std::shared_ptr<OutputFile> file_;
};

Output output_named(const fs::path& path) {
  return named_output("transcribe", "--output", path);
}

/// Pieces are timed as the utterance was played, which may be at another speed than its file's.
double seconds_in_file(const Utterance& utterance, double played_seconds) {
  return utterance.audio.start + played_seconds * utterance.audio.speed;
}

/// The pieces with times in the recording, and none of no length, which no reader would take.
std::vector<Piece> pieces_of(const Utterance& utterance, const Hypothesis& hypothesis) {
  std::vector<Piece> pieces;
  for (Piece piece : hypothesis.pieces) {
    piece.start = seconds_in_file(utterance, piece.start);
    piece.end = seconds_in_file(utterance, piece.end);
    if (piece.end > piece.start || pieces.empty()) {
      pieces.push_back(piece);
    } else {
      append_text(pieces.back().text, piece.text);
    }
  }
  if (pieces.empty() && hypothesis.problem.empty())
    pieces.push_back({utterance.audio.start, seconds_in_file(utterance, utterance.seconds()), "",
                      hypothesis.confidence});
  return pieces;
}

std::string json_line(const Utterance& utterance, const Hypothesis& hypothesis) {
  Json line{{"audio", utterance.key},
            {"text", hypothesis.text},
            {"language", hypothesis.language},
            {"cut", hypothesis.cut},
            {"pieces", Json::array()}};
  for (const Piece& piece : hypothesis.pieces)
    line["pieces"].push_back({{"start", seconds_in_file(utterance, piece.start)},
                              {"end", seconds_in_file(utterance, piece.end)},
                              {"text", piece.text}});
  if (!hypothesis.problem.empty()) line["problem"] = hypothesis.problem;
  return dump_json(line);
}

std::string name_of(const Utterance& utterance) {
  return printable(utterance.keyed || utterance.audio.packed() ? utterance.key
                                                               : utterance.audio.path);
}

std::string csv_cell(const std::string& text) {
  return '"' + replace_all(text, "\"", "\"\"") + '"';
}

std::string csv_lines(const Utterance& utterance, const Hypothesis& hypothesis) {
  std::string lines;
  for (const Piece& piece : pieces_of(utterance, hypothesis))
    lines += fmt::format("{},{:.2f},{:.2f},{:.3f},{}\n", csv_cell(name_of(utterance)), piece.start,
                         piece.end, piece.confidence, csv_cell(printable(piece.text)));
  return lines;
}

std::string text_lines(const Utterance& utterance, const Hypothesis& hypothesis) {
  const std::string name = name_of(utterance);
  std::string lines;
  for (const Piece& piece : pieces_of(utterance, hypothesis))
    lines += fmt::format("{}\t{:.2f}\t{:.2f}\t{:.3f}\t{}\n", name, piece.start, piece.end,
                         piece.confidence, printable(piece.text));
  return lines;
}

/// A record for each piece, since a whole recording may be too long to train on.
std::string manifest_lines(const Utterance& utterance, const Hypothesis& hypothesis) {
  const std::vector<Piece> pieces = pieces_of(utterance, hypothesis);
  std::string lines;
  for (const Piece& piece : pieces) {
    Utterance own = utterance;
    own.text = piece.text;
    if (!own.audio.command) own.audio.path = fs::absolute(own.audio.path);
    if (own.language.from_column.empty()) own.language.from_column = hypothesis.language;
    if (pieces.size() > 1) own.key += fmt::format("@{:.2f}", piece.start);
    Json record = data::to_record(own);
    record.update({{"start", piece.start}, {"end", piece.end}, {"confidence", piece.confidence}});
    lines += dump_json(record) + "\n";
  }
  return lines;
}

std::string lines_of(Format format, const Utterance& utterance, const Hypothesis& hypothesis) {
  if (format == Format::bare_text) return printable(hypothesis.text) + "\n";
  if (format == Format::json) return json_line(utterance, hypothesis) + "\n";
  if (format == Format::json_array) return json_line(utterance, hypothesis);
  if (format == Format::csv) return csv_lines(utterance, hypothesis);
  return format == Format::text ? text_lines(utterance, hypothesis)
                                : manifest_lines(utterance, hypothesis);
}

struct LineWriter {
  Format format;
  const std::vector<Utterance>* utterances;
  Destination destination;
  std::map<std::size_t, Hypothesis> early;
  std::size_t next = 0;

  void operator()(std::size_t index, Hypothesis hypothesis) {
    early[index] = std::move(hypothesis);
    for (; early.contains(next); ++next) {
      if (format == Format::csv && next == 0)
        destination.write("audio,start,end,confidence,text\n");
      if (format == Format::json_array) destination.write(next == 0 ? "[\n" : ",\n");
      destination.write(lines_of(format, utterances->at(next), early.at(next)));
      early.erase(next);
    }
    if (next < utterances->size()) return;
    if (format == Format::json_array) destination.write("\n]\n");
    destination.finish();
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

/// SRT has no escapes, so an invisible word joiner breaks what players would take for markup.
std::string escaped_for_srt(std::string text) {
  for (const auto& [markup, broken] :
       {std::pair{"<", "<\u2060"}, {"{", "{\u2060"}, {"-->", "--\u2060>"}})
    text = replace_all(text, markup, broken);
  return text;
}

std::string subtitles_of(Format format, std::vector<Piece> pieces) {
  const bool is_vtt = format == Format::vtt;
  const char decimal_mark = is_vtt ? '.' : ',';
  std::ranges::stable_sort(pieces, {}, &Piece::start);
  std::erase_if(pieces, [](const Piece& piece) { return piece.text.empty(); });
  std::string file = is_vtt ? "WEBVTT\n\n" : "";
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const std::string text = printable(pieces[i].text);
    file += fmt::format("{}\n{} --> {}\n{}\n\n", i + 1, cue_time(pieces[i].start, decimal_mark),
                        cue_time(pieces[i].end, decimal_mark),
                        is_vtt ? escaped_for_vtt(text) : escaped_for_srt(text));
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

/// It tells one recording from another, even after a move. Empty if it cannot be read.
std::string content_id_of(const fs::path& recording) {
  if (!fs::is_regular_file(recording)) return "";
  try {
    return std::to_string(data::recording_by_content({.path = recording}, {}));
  } catch (const InputError&) {
    return "";
  }
}

/// As the recordings lie below the folder that holds them all.
std::map<fs::path, Output> subtitles_in_folder(Format format, const fs::path& folder,
                                               const std::set<fs::path>& recordings) {
  if (fs::exists(folder) && !fs::is_directory(folder))
    throw InputError("--output: {} is a file; name a folder, or a file that ends in {}",
                     folder.string(), suffix_of(format));
  // The paths are sorted, so what the first and the last share, all do.
  const fs::path common = common_folder(*recordings.begin(), *recordings.rbegin());
  std::multiset<fs::path> stems;
  for (const fs::path& recording : recordings)
    stems.insert(fs::path(recording).replace_extension());
  std::map<fs::path, Output> outputs;
  for (const fs::path& recording : recordings) {
    // a.wav and a.mp3 keep their suffixes, and so does a.wav.flac beside a.wav.
    const fs::path stem = fs::path(recording).replace_extension();
    const bool is_ambiguous = stems.count(stem) > 1 || recordings.contains(stem);
    const fs::path name = (is_ambiguous ? recording : stem).lexically_relative(common);
    // The user did not name this file, so only the same recording's subtitles replace it.
    const std::string writer = "transcribe " + content_id_of(recording);
    outputs[recording] = {"--output", (folder / name).concat(suffix_of(format)), writer};
  }
  return outputs;
}

/// By their recordings.
std::map<fs::path, Output> subtitle_files(Format format, const fs::path& output,
                                          const std::vector<Utterance>& utterances) {
  std::set<fs::path> recordings;
  for (const Utterance& utterance : utterances) recordings.insert(recording_of(utterance));
  if (!names_subtitle_file(format, output)) return subtitles_in_folder(format, output, recordings);
  if (recordings.size() > 1)
    throw InputError("each of the {} recordings needs a file of its own; give --output a folder",
                     recordings.size());
  return {{*recordings.begin(), output_named(output)}};
}

class SubtitleWriter {
 public:
  SubtitleWriter(Format format, const fs::path& output, OutputGate& gate,
                 const std::vector<Utterance>& utterances)
      : format_(format), gate_(&gate), utterances_(&utterances) {
    for (const auto& [recording, own] : subtitle_files(format, output, utterances))
      files_[recording].output = own;
    for (const Utterance& utterance : utterances) files_.at(recording_of(utterance)).missing += 1;
    if (names_subtitle_file(format, output)) {
      only_file_.emplace(gate, output_named(output));
    } else {
      fs::create_directories(output);
    }
  }

  void operator()(std::size_t index, const Hypothesis& hypothesis) {
    const Utterance& utterance = utterances_->at(index);
    Subtitles& own = files_.at(recording_of(utterance));
    const data::AudioSource& audio = utterance.audio;
    const bool is_new = own.spans.emplace(audio.start, utterance.samples, audio.channel).second;
    if (is_new) std::ranges::move(pieces_of(utterance, hypothesis), std::back_inserter(own.pieces));
    own.missing -= 1;
    const bool all_failed = own.pieces.empty();
    if (own.missing > 0 || all_failed) return;
    if (!only_file_) fs::create_directories(own.output.path.parent_path());
    Destination destination = only_file_ ? *only_file_ : Destination(*gate_, own.output);
    destination.write(subtitles_of(format_, std::move(own.pieces)));
    destination.finish();
  }

 private:
  struct Subtitles {
    Output output;
    std::size_t missing = 0;                               ///< utterances
    std::set<std::tuple<double, int64_t, int64_t>> spans;  ///< one that is named twice counts once
    std::vector<Piece> pieces;
  };

  Format format_;
  OutputGate* gate_;
  const std::vector<Utterance>* utterances_;
  std::optional<Destination> only_file_;
  std::map<fs::path, Subtitles> files_;  ///< by their recordings
};

}  // namespace

bool names_subtitle_file(TranscriptFormat format, const fs::path& output) {
  return output.empty() || lower_case(output.extension().string()) == suffix_of(format);
}

TranscriptWriter transcript_writer(TranscriptFormat format, const fs::path& output,
                                   OutputGate& gate,
                                   const std::vector<data::Utterance>& utterances) {
  if (is_subtitles(format)) return SubtitleWriter(format, output, gate, utterances);
  return LineWriter{format, &utterances, Destination(gate, output_named(output))};
}

std::map<std::size_t, std::string> unwritable_utterances(
    TranscriptFormat format, const fs::path& output, OutputGate& gate,
    const std::vector<data::Utterance>& utterances) {
  const bool fills_a_folder = is_subtitles(format) && !names_subtitle_file(format, output);
  std::map<fs::path, Output> subtitles;
  if (fills_a_folder) subtitles = subtitle_files(format, output, utterances);
  std::map<std::size_t, std::string> problems;
  for (std::size_t index = 0; index < utterances.size(); ++index) {
    const Utterance& utterance = utterances[index];
    if (!utterance.problem.empty()) continue;
    try {
      if (fills_a_folder) gate.check_file(subtitles.at(recording_of(utterance)));
      if (format == Format::jsonl)
        data::require_path_as_text({.path = fs::absolute(utterance.audio.path)});
    } catch (const InputError& error) {
      problems[index] = error.what();
    }
  }
  return problems;
}

}  // namespace shardvox::asr
