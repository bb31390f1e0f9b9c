#include "engine/train/config.h"

namespace shardvox::train {

void Config::describe(Settings& settings) {
  settings.add(
      "output_dir", output_dir,
      "The run's folder. By default, `runs/` and the config's name, in the working folder.");
  Settings::Key& steps =
      settings
          .add("train.max_steps", max_steps,
               "Stop after this many steps, running as many epochs as that takes.")
          .at_least(0);
  steps.read = [this, read = steps.read](const Given& given) {
    read(given);
    longest_max_steps = std::max(longest_max_steps, max_steps.value_or(0));
  };
  settings
      .add("train.epochs", epochs, "Stop after this many epochs. With neither limit, one epoch.")
      .at_least(1);
  settings
      .add("train.clip_norm", clip_norm, "The limit on the gradient's global L2 norm; 0 for none.")
      .at_least(0);
  settings
      .add("train.max_skipped_steps", max_skipped_steps,
           "Stop after this many non-finite steps in a row. Dynamic loss scaling stops at its "
           "minimum instead.")
      .at_least(1);
  settings
      .add("train.max_hours", max_hours,
           "Save and exit with status 75 before this much time has passed; 0 for never.")
      .at_least(0);
  settings
      .add("train.timeout_seconds", timeout_seconds,
           "A rank that stalls or falls silent ends the job within this time.")
      .at_least(1);
  settings
      .add("train.log_every", log_every, "Steps between lines of progress, when not on a terminal.")
      .at_least(1);
  settings.add("train.read_loss_late", read_loss_late,
               "Read a step's loss during the next, so that the device never waits for the host. A "
               "request to stop then takes a step longer. By default, on a GPU.");
  settings.add("train.tensorboard", tensorboard,
               "Write TensorBoard events to `tensorboard/` in the run's folder.");
  settings.add("train.trace", trace, "A file for a Chrome trace of the steps after the first.");
  settings.add("train.trace_steps", trace_steps, "How many steps the trace covers.").at_least(1);
  settings
      .add("valid.every_steps", valid_every_steps,
           "Validate after this many steps; 0 for never. The last step is always validated.")
      .at_least(0);
  settings
      .add("valid.every_epochs", valid_every_epochs,
           "Validate after this many epochs; 0 for never.")
      .at_least(0);
  settings
      .add("valid.patience", patience,
           "Stop early after this many validations in a row with no improvement; 0 for never.")
      .at_least(0);
  settings.add(
      "valid.at_start", valid_at_start,
      "Also validate before the first step, to say at the end whether the run helped. That "
      "result is in `summary.json`, and is not ranked with the others.");
  settings.declare(Effect::none,
                   {"output_dir", "train.max_skipped_steps", "train.max_hours",
                    "train.timeout_seconds", "train.log_every", "train.read_loss_late",
                    "train.tensorboard", "train.trace", "valid.at_start"});
  settings.declare(Effect::length, {"train.max_steps", "train.epochs", "valid.patience"});
  settings.declare(Effect::validation, {"valid.every_"});
  zero.describe(settings);
  optim.describe(settings);
  schedule.describe(settings);
  fp16.describe(settings);
  checkpoint.describe(settings);
}

void Config::check() const {
  schedule.check();
  if (output_dir.empty()) throw InputError("output_dir is empty; name a folder for the run");
  if (checkpoint.needs_the_best() && checkpoint.keep_best == 0) {
    throw InputError(
        "checkpoint.final needs the best checkpoints, so checkpoint.keep_best must be at least 1");
  }
}

}  // namespace shardvox::train
