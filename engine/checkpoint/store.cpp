#include "engine/checkpoint/store.h"

#include <ranges>

#include "engine/base/files/rclone.h"
#include "engine/base/hash.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/safetensors.h"
#include "engine/checkpoint/set_aside.h"

namespace shardvox::checkpoint {

namespace {

std::optional<Checkpoint> open(const fs::path& folder, comm::Job& job) {
  std::optional<Checkpoint> checkpoint;
  job.read_once([&] { checkpoint.emplace(folder); });
  return checkpoint;
}

}  // namespace

Store::Store(Config config, const fs::path& run, fs::path scratch, comm::Job& job)
    : config_(std::move(config)),
      folder_(run / "checkpoints"),
      scratch_(std::move(scratch)),
      job_(job) {}

std::string Store::find_damage(const fs::path& folder) {
  heartbeat("checking " + folder.filename().string());
  std::string own;
  job_.read_once([&] { own = checkpoint::find_damage(folder, job_.rank(), job_.size()); });
  const std::vector<std::string> found = job_.all_gather(own);
  const auto first = std::ranges::find_if_not(found, &std::string::empty);
  return first == found.end() ? "" : *first;
}

std::optional<Checkpoint> Store::newest_sound(const std::vector<std::string>& folders) {
  for (const std::string& folder : folders | std::views::reverse) {
    const std::string damage = find_damage(folder);
    if (damage.empty()) return open(folder, job_);
    log::warn("{} is damaged: {}", folder, damage);
  }
  return std::nullopt;
}

std::optional<Checkpoint> Store::find_start() {
  const std::vector<std::string> folders = Json::parse(job_.from_leader([this] {
    fs::create_directories(folder_);
    if (!config_.mirror.empty()) {
      check_remote("checkpoint.mirror", config_.mirror);
      heartbeat("fetching checkpoints from the mirror");
      if (list(folder_).empty()) Mirror::restore(config_.mirror, folder_, scratch_);
    }
    return dump_json(list(folder_));
  }));
  std::optional<Checkpoint> newest = newest_sound(folders);
  const fs::path& named = config_.resume_from;
  // A requeued job has the same command line, and must not go back a second time.
  if (!named.empty() &&
      !(newest && newest->index().get<std::string>("resumed_from", "") == named)) {
    if (const std::string damage = find_damage(named); !damage.empty()) {
      throw InputError("checkpoint.resume_from: {} is not a complete checkpoint: {}",
                       named.string(), damage);
    }
    return open(named, job_);
  }
  if (!newest && !folders.empty()) {
    throw InputError(
        "every checkpoint in {} is damaged. Restore one, or move them away to start again",
        folder_.string());
  }
  return newest;
}

void Store::continue_from(int64_t step) {
  if (job_.leads()) {
    for (const fs::path& folder : list(folder_)) {
      if (step_of(folder.filename()) == step) settle(folder);
      if (step_of(folder.filename()) <= step) continue;
      log::warn("moved {} to {}", folder.filename().string(), set_aside(folder).string());
    }
  }
  job_.barrier();
}

fs::path Store::set_aside(const fs::path& checkpoint) {
  fs::path aside = folder_.parent_path() / kSetAside / scratch_.filename();
  fs::create_directories(aside);
  fs::rename(checkpoint, aside / checkpoint.filename());
  return aside;
}

bool Store::take_best_before(const Checkpoint& start) {
  return job_.leader_decides([&] {
    std::vector<Checkpoint> ranked = rank_by(start.folder().parent_path(), Metric(config_.best_by));
    std::erase_if(ranked, [&](const Checkpoint& each) {
      return each.step() > start.step() || each.index().at("shapes") != start.index().at("shapes");
    });
    for (const Checkpoint& each : ranked | std::views::take(config_.keep_best)) {
      const fs::path staged = scratch_ / each.folder().filename();
      fs::create_directories(staged);
      for (const fs::directory_entry& file : fs::directory_iterator(each.folder())) {
        if (!file.is_regular_file()) continue;
        const fs::path copy = staged / file.path().filename();
        std::error_code other_disk;
        fs::create_hard_link(file, copy, other_disk);
        if (other_disk) fs::copy_file(file, copy);
        heartbeat();
      }
      publish_folder(staged, folder_ / staged.filename());
      log::info("took {}, which is among the best so far", each.folder().string());
    }
    return fs::exists(folder_ / folder_name(start.step()));
  });
}

void Store::start_mirror(const std::string& run_id) {
  if (!job_.leads() || config_.mirror.empty()) return;
  std::vector<fs::path> former;
  if (const fs::path aside = folder_.parent_path() / kSetAside; fs::exists(aside)) {
    for (const auto& job : fs::directory_iterator(aside))
      std::ranges::copy(list(job), std::back_inserter(former));
  }
  mirror_.emplace(config_.mirror, run_id, folder_, scratch_, former);
}

void Store::begin(Contents contents, Weights pieces) {
  finish();
  const fs::path folder = scratch_ / folder_name(contents.index.at("step"));
  auto part = std::async(std::launch::async, [this, folder, pieces = std::move(pieces)] {
    const auto start = std::chrono::steady_clock::now();
    fs::create_directories(folder);
    const std::uint64_t checksum = write_safetensors(folder / rank_file(job_.rank()), pieces);
    return WrittenPart{checksum, seconds_since(start)};
  });
  pending_ = {std::move(contents), folder, std::move(part)};
}

void Store::finish() {
  if (!pending_) return;
  const Trace::Span span(job_.trace(), Trace::Lane::checkpoint, "checkpoint");
  heartbeat("saving " + pending_->folder.filename().string());
  double seconds = 0;
  try {
    const WrittenPart part = pending_->part.get();
    const std::vector<std::string> sums = job_.to_leader(to_hex(part.checksum));
    const auto commit_start = std::chrono::steady_clock::now();
    if (job_.leads()) commit(*pending_, sums);
    seconds = part.seconds + seconds_since(commit_start);
  } catch (const std::system_error& error) {
    std::error_code ignored;
    fs::remove_all(pending_->folder, ignored);  // on a full disk, its space matters
    throw std::runtime_error(fmt::format(
        "{}. The earlier checkpoints are intact: put that right and run the same command again",
        error.what()));
  }
  pending_.reset();
  seconds_of_last_save_ =
      static_cast<double>(job_.max(std::llround(seconds * std::milli::den))) / std::milli::den;
}

void Store::commit(const Pending& pending, const std::vector<std::string>& sums) {
  Checksums checksums;
  for (int rank = 0; rank < job_.size(); ++rank) checksums[rank_file(rank)] = sums[rank];
  seal(pending.folder, pending.contents, checksums);
  publish_folder(pending.folder, folder_ / pending.folder.filename());
  log::info("saved checkpoints/{}", pending.folder.filename().string());
  prune();
}

void Store::amend(int64_t step, const Json& fields) {
  if (job_.leads()) {
    checkpoint::amend(folder_ / folder_name(step), fields);
    prune();
  }
  job_.barrier();
}

void Store::prune() {
  for (const fs::path& old :
       surplus(folder_, Metric(config_.best_by), config_.keep_last, config_.keep_best)) {
    if (has_other_files(old)) {
      log::info("{} has files of someone else's, so it is moved to {} and not removed",
                old.filename().string(), set_aside(old).string());
      continue;
    }
    // Renamed first, so that a kill never leaves half of one in checkpoints/.
    fs::rename(old, scratch_ / old.filename());
    std::error_code still_open;  // on NFS; the scratch folder's removal tries again
    fs::remove_all(scratch_ / old.filename(), still_open);
    heartbeat();
  }
  if (mirror_) mirror_->notify();
}

bool Store::would_keep(const std::vector<Score>& scores) {
  const Metric metric(config_.best_by);
  const std::optional<double> badness = metric.badness(scores);
  if (!badness || config_.keep_best == 0) return false;
  return job_.leader_decides([&] {
    const std::vector<Checkpoint> ranked = rank_by(folder_, metric);
    if (std::ssize(ranked) < config_.keep_best) return true;
    const auto rival = ranked[config_.keep_best - 1].index().get<std::vector<Score>>("scores");
    return !metric.basis(rival).matches(metric.basis(scores)) || badness <= metric.badness(rival);
  });
}

void Store::flush() {
  heartbeat("waiting for the mirror");
  if (mirror_) mirror_->flush(config_.mirror_wait_seconds);
  mirror_.reset();
  job_.barrier();
}

}  // namespace shardvox::checkpoint
