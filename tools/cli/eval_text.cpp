#include "tools/cli/eval_text.h"

#include "engine/base/text/plural.h"
#include "engine/base/text/printable.h"
#include "engine/base/text/unicode.h"

namespace shardvox::cli {
namespace {

std::string percent(const Json& share) {
  return share.is_null() ? "none" : fmt::format("{:.2f}%", 100 * share.get<double>());
}

std::string points(const Json& difference) {
  return fmt::format("{:+.2f}", 100 * difference.get<double>());
}

std::string interval(const Json& scores) {
  const Json& bounds = scores.at("mer_interval");
  return fmt::format("{} to {}", percent(bounds[0]), percent(bounds[1]));
}

int64_t count(const Json& scores, const char* key) {
  return scores.at(key);
}

std::string counted(const Json& scores, const char* key, std::string_view noun) {
  return count_of(count(scores, key), noun);
}

void print_rates(const Json& summary) {
  fmt::print("WER {} ({}, {} and {} in {})\n", percent(summary.at("wer")),
             counted(summary, "substitutions", "substitution"),
             counted(summary, "deletions", "deletion"), counted(summary, "insertions", "insertion"),
             counted(summary, "words", "word"));
  fmt::print("CER {}  MER {}  {}  score.normalize = {}\n", percent(summary.at("cer")),
             percent(summary.at("mer")), counted(summary, "utterances", "utterance"),
             dump_json(summary.at("settings").at("score.normalize")));
}

void print_special_scores(const Json& scores, std::string_view lead) {
  if (scores.contains("no_speech")) {
    const Json& no_speech = scores.at("no_speech");
    fmt::print("{}No speech: it wrote text for {} of {}\n", lead, count(no_speech, "with_text"),
               counted(no_speech, "utterances", "utterance"));
  }
  if (!scores.contains("hotwords")) return;
  const Json& hotwords = scores.at("hotwords");
  fmt::print("{}Hotwords: recall {} ({} of {}), {}, and a distractor in {} of {}\n", lead,
             percent(hotwords.at("recall")), count(hotwords, "recalled"), count(hotwords, "spoken"),
             counted(hotwords, "false_alarms", "false alarm"), count(hotwords, "with_distractor"),
             counted(hotwords, "utterances", "transcript"));
  fmt::print("{}Error rate on the list {}, and off it {}\n", lead,
             percent(hotwords.at("error_rate_on_list")),
             percent(hotwords.at("error_rate_off_list")));
}

void print_comparison(const Json& other, std::string_view rate) {
  const Json& bounds = other.at("difference_interval");
  fmt::print(
      "Against the other model's {} of {}: {} points (95% interval {} to {}), which {} (p = "
      "{:.2g})\n",
      rate, percent(other.at("mer")), points(other.at("difference")), points(bounds[0]),
      points(bounds[1]),
      other.at("significant") == true ? "is more than chance" : "could be chance",
      other.at("p_value").get<double>());
  fmt::print("{} got better, and {} worse\n", counted(other, "better", "utterance"),
             count(other, "worse"));
}

void print_breakdown(const std::string& column, const Json& groups, std::string_view rate) {
  constexpr std::string_view kRow = "{:>10} {:>9} {:>8} {:>19} {}  {}\n";
  const bool compares = groups.front().contains("against");
  const auto cell = [&](const std::string& text) {
    return compares ? fmt::format("{:>10}", text) : "";
  };
  fmt::print("\n");
  fmt::print(kRow, "Utterances", rate == "WER" ? "Words" : "Units", rate, "95% interval",
             cell("Difference"), printable(column));
  for (const Json& group : groups) {
    const std::string value = printable(group.at("value").get<std::string>());
    const bool has_speech = count(group, "mer_units") > 0;
    fmt::print(kRow, count(group, "utterances"), count(group, "mer_units"),
               has_speech ? percent(group.at("mer")) : "none", has_speech ? interval(group) : "",
               cell(compares && has_speech ? points(group.at("against").at("difference")) : ""),
               value.empty() ? "(none)" : value);
  }
}

}  // namespace

void print_summary(const Json& summary) {
  const std::string_view rate = summary.at("mer") == summary.at("wer") ? "WER" : "MER";
  const bool has_speech = count(summary, "words") > 0 || !summary.contains("no_speech");
  if (has_speech) {
    print_rates(summary);
    fmt::print("95% interval of the {}: {}\n", rate, interval(summary));
  }
  print_special_scores(summary, /*lead=*/"");
  if (summary.contains("against")) {
    if (has_speech) print_comparison(summary.at("against"), rate);
    print_special_scores(summary.at("against"), /*lead=*/"The other model. ");
  }
  const Json breakdowns = summary.value("by", Json::object());
  for (const auto& entry : breakdowns.items()) print_breakdown(entry.key(), entry.value(), rate);
}

}  // namespace shardvox::cli
