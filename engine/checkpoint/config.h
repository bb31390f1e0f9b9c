#pragma once

#include "engine/base/settings.h"

namespace shardvox::checkpoint {

/// A share of the way back to the model that a run began from, or "auto".
struct Blend {
  std::optional<double> share;
};

inline void read_setting(const Given& given, Blend& field) {
  field.share.reset();
  if (given.value == "auto") return;
  if (!given.value.is_number() || given.value < 0 || given.value >= 1)
    given.refuse(R"(a share from 0 to below 1, or "auto")");
  field.share = given.value.get<double>();
}

inline Json write_setting(const Blend& field) {
  return field.share ? Json(*field.share) : Json("auto");
}

struct Config {
  enum class Final : std::uint8_t { last, best, average, automatic };
  enum class OnChange : std::uint8_t { stop, keep_position, restart_data };

  int64_t every_steps = 0;
  int64_t every_epochs = 0;
  double every_minutes = 30;
  double time_share = 0.02;
  int64_t keep_last = 2;
  int64_t keep_best = 1;
  std::string best_by = "loss";
  Final final = Final::automatic;
  std::optional<Blend> blend;
  fs::path resume_from;
  OnChange on_change = OnChange::stop;
  std::string mirror;
  double mirror_wait_seconds = 3600;
  std::optional<bool> snapshot;

  /// The share that `final/` is blended by; none if validation chooses it.
  std::optional<double> fixed_blend() const {
    if (blend) return blend->share;
    return final == Final::automatic ? std::nullopt : std::optional(0.0);
  }
  /// Whether `final/` is of no use without the best checkpoints.
  bool needs_the_best() const { return final == Final::best || final == Final::average; }

  void describe(Settings& settings) {
    settings
        .add("checkpoint.every_steps", every_steps,
             "Save after this many steps; 0 for never. The last step is always saved.")
        .at_least(0);
    settings
        .add("checkpoint.every_epochs", every_epochs, "Save after this many epochs; 0 for never.")
        .at_least(0);
    settings
        .add("checkpoint.every_minutes", every_minutes,
             "Save when this long has passed since the last save; 0 for never.")
        .at_least(0);
    settings
        .add("checkpoint.time_share", time_share,
             "Between the saves of `checkpoint.every_minutes`, also save as often as this share of "
             "the time allows. Only the newest such checkpoint stays, and it is not mirrored.")
        .between(0, 1);
    settings.add("checkpoint.keep_last", keep_last, "How many of the newest checkpoints stay.")
        .at_least(1);
    settings
        .add("checkpoint.keep_best", keep_best,
             "How many of the best checkpoints stay, beside the newest. A validation that is among "
             "the best is saved.")
        .at_least(0);
    settings.add(
        "checkpoint.best_by", best_by,
        "A metric of the first validation set, or `SET/metric` for another. Early stopping follows "
        "it too.");
    settings
        .add("checkpoint.final", final, {"last", "best", "average", "auto"},
             "What `final/` is made of: the last step, the best checkpoint, the mean of the "
             "`keep_best` best, or whichever of those validates best.")
        .former_default = "last";
    settings.add("checkpoint.blend", blend,
                 "The share of the way back to the run's start that `final/` is moved. `auto` "
                 "chooses it on validation, and takes the start if nothing beats that. By default "
                 "`auto` if `checkpoint.final` is, and otherwise 0.");
    settings.add("checkpoint.snapshot", snapshot,
                 "Copy the state to host memory, if there is room, and train on while that copy is "
                 "written. By default, on a GPU, unless the optimizer is offloaded to a disk.");
    settings.add("checkpoint.resume_from", resume_from,
                 "A checkpoint to continue from in place of the newest. Once the run has saved "
                 "past it, the newest is used again.");
    settings.add("checkpoint.on_change", on_change, {"stop", "keep_position", "restart_data"},
                 "What a resume does if the data, the model or a setting that changes the result "
                 "is not as it was. The run records a change that it goes on with.");
    settings.add("checkpoint.mirror", mirror,
                 "An rclone remote, such as `store:bucket/run`, that checkpoints are copied to and "
                 "an empty `output_dir` resumes from.");
    settings
        .add("checkpoint.mirror_wait_seconds", mirror_wait_seconds,
             "The longest that the end of a run waits for uploads.")
        .between(0, 1e7);
    settings.declare(Effect::none, {"checkpoint."});
    settings.declare(Effect::validation, {"checkpoint.keep_best", "checkpoint.best_by",
                                          "checkpoint.final", "checkpoint.blend"});
    settings.declare(Effect::input, {"checkpoint.resume_from"});
  }
};

}  // namespace shardvox::checkpoint
