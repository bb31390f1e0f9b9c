#include "engine/train/reporter.h"

#include <fstream>

#include "engine/train/run_folder.h"

namespace shardvox::train {
namespace {

/// Cuts metrics.jsonl back to the step that the run resumes from.
fs::path trimmed(const fs::path& path, const Progress& done) {
  std::ifstream file(path);
  if (!file.is_open()) return path;
  std::string kept;
  int64_t number = 0;
  // A last line with no end is one that a kill cut short.
  for (std::string line; done.step > 0 && std::getline(file, line) && !file.eof();) {
    number += 1;
    const Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!record.contains("step") || !record.at("step").is_number_integer()) {
      log::warn("{}:{}: this line is damaged, and is left out", path.string(), number);
      continue;
    }
    const int64_t step = record.at("step");
    const bool is_owed = done.owes_validation && step == done.step && record.contains("set");
    if (step <= done.step && !is_owed) kept += line + "\n";
  }
  if (read_file(path).starts_with(kept)) {
    fs::resize_file(path, kept.size());  // whoever follows the file keeps doing so
  } else {
    write_atomically(path, kept);
  }
  return path;
}

}  // namespace

Reporter::Reporter(const Config& config, const Trace& trace, const Progress& done, int64_t total,
                   Terms terms)
    : config_(config),
      trace_(trace),
      terms_(std::move(terms)),
      first_(done.step + 1),
      total_(total),
      metrics_(trimmed(config.output_dir / RunFolder::kMetricsFile, done), File::Mode::append),
      bar_(std::in_place, "step", static_cast<double>(total), static_cast<double>(done.step)) {
  if (config.tensorboard) events_.emplace(config.output_dir / "tensorboard", first_);
}

double Reporter::spent(Trace::Lane lane) {
  const double total = trace_.seconds(lane);
  const double recent = total - counted_[lane];
  counted_[lane] = total;
  return recent;
}

void Reporter::show_first_step() {
  const auto done = static_cast<double>(first_ - 1);
  // A new bar, or the time left would count the first validation into each step.
  bar_.emplace("step", static_cast<double>(total_), done);
  bar_->update(done, fmt::format("{}/{}  training", first_ - 1, total_), /*milestone=*/true);
}

void Reporter::add(const StepRecord& record) {
  using Lane = Trace::Lane;
  const double speed = record.work / record.step_seconds;
  nlohmann::ordered_json line{{"step", record.step},
                              {"loss", record.loss},
                              {"grad_norm", record.grad_norm},
                              {"lr", record.lr},
                              {"labels", record.labels},
                              {terms_.work, record.work},
                              {"step_seconds", record.step_seconds},
                              {"epoch", record.epoch},
                              {"peak_memory_bytes", record.peak_memory_bytes}};
  std::map<std::string, double> scalars{
      {"train/loss", record.loss},
      {"train/grad_norm", record.grad_norm},
      {"train/lr", record.lr},
      {"speed/" + terms_.work + "_per_second", speed},
      {"memory/peak_bytes", static_cast<double>(record.peak_memory_bytes)},
      {"time/step_seconds", record.step_seconds}};
  for (const auto& [lane, name] : {std::pair{Lane::wait_for_data, "data_seconds"},
                                   {Lane::compute, "compute_seconds"},
                                   {Lane::wait_for_ranks, "communication_seconds"},
                                   {Lane::checkpoint, "checkpoint_seconds"}}) {
    const double seconds = spent(lane);
    line[name] = seconds;
    scalars[std::string("time/") + name] = seconds;
  }
  if (record.loss_scale) {
    line["loss_scale"] = *record.loss_scale;
    scalars["train/loss_scale"] = *record.loss_scale;
  }
  if (record.skipped) line["skipped"] = true;
  metrics_.write(line.dump() + "\n");
  if (events_) events_->add(record.step, scalars);

  const bool milestone =
      record.step == first_ || record.step == total_ || record.step % config_.log_every == 0;
  bar_->update(static_cast<double>(record.step),
               fmt::format("{}/{}  loss {:.4f}", record.step, total_, record.loss) +
                   (speed > 0 ? fmt::format("  {:.1f} {}", speed, terms_.speed_unit) : ""),
               milestone);
}

void Reporter::add(int64_t step, const std::vector<checkpoint::Score>& scores) {
  for (const checkpoint::Score& score : scores) {
    nlohmann::ordered_json line{
        {"step", step}, {"set", score.set}, {terms_.examples, score.examples}};
    for (const auto& [name, value] : score.values) line["valid_" + name] = value;
    metrics_.write(line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
  }
  show(step, scores);
}

void Reporter::show_start(const std::vector<checkpoint::Score>& scores) {
  show(/*step=*/0, scores);
}

void Reporter::show(int64_t step, const std::vector<checkpoint::Score>& scores) {
  for (const checkpoint::Score& score : scores) {
    std::map<std::string, double> scalars;
    std::string text;
    for (const auto& [name, value] : score.values) {
      scalars[fmt::format("valid/{}/{}", score.set, name)] = value;
      const auto label = terms_.percentages.find(name);
      text += label == terms_.percentages.end()
                  ? fmt::format("  {} {:.4f}", name, value)
                  : fmt::format("  {} {:.2f}%", label->second, 100 * value);
    }
    if (events_) events_->add(step, scalars);
    if (events_ && !score.examples_text.empty())
      events_->add_text(step, fmt::format("valid/{}/worst", score.set), score.examples_text);
    log::info("step {}, {}:{}", step, score.set, text);
  }
  for (auto& [lane, seconds] : counted_) seconds = trace_.seconds(lane);  // no step's time
}

}  // namespace shardvox::train
