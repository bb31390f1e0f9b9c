#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/comm/signals.h"
#include "tools/commands.h"

namespace shardvox::commands {
namespace {

using Command = int (*)(const Arguments&, comm::Job&);

/// An audio file may have "=" in its name, so a file that exists is never a setting.
bool is_setting(const std::string& word) {
  const std::size_t equals = word.find('=');
  std::error_code error;
  return equals != std::string::npos && word.find('/') > equals && !fs::exists(word, error);
}

int dispatch(int argc, char** argv, comm::Job& job) {
  CLI::App program(
      "Fine-tunes LLM-based speech recognisers with ZeRO. Start it with mpirun, or alone as one "
      "rank.",
      "shardvox");
  program.set_version_flag("--version", "shardvox " SHARDVOX_VERSION);
  program.require_subcommand(0, 1);
  Arguments arguments;
  Command chosen = nullptr;
  const auto add = [&](const char* name, Command command, const char* purpose,
                       const char* example) {
    return program.add_subcommand(name, purpose)
        ->footer(std::string("Example:\n  ") + example)
        ->callback([&chosen, command] { chosen = command; });
  };
  constexpr const char* kModel = "A run's final/, a checkpoint, or an average";

  CLI::App* command = add("train", train, "Train a model, or resume training it",
                          "mpirun -n 2 shardvox train run.toml zero.stage=3 output_dir=runs/first");
  command->add_option("CONFIG", arguments.subject, "A TOML file")->required();
  command->add_option("SETTINGS", arguments.overrides,
                      "table.key=value; `shardvox config` lists the keys");

  command = add("plan", plan, "Estimate a run's memory and traffic at each stage",
                "shardvox plan run.toml --ranks 8 --memory 24GiB device=cuda");
  command->add_option("CONFIG", arguments.subject, "A TOML file")->required();
  command->add_option("SETTINGS", arguments.overrides, "table.key=value");
  command->add_option("--ranks", arguments.ranks, "How many ranks will train")
      ->check(CLI::Range(1, 1 << 16));
  command
      ->add_option("--memory", arguments.memory,
                   "Name the cheapest settings that fit in this much per rank")
      ->transform(CLI::AsSizeValue(true));
  command->add_flag("--json", arguments.json, "Print the result as JSON");

  command = add("eval", eval, "Measure the word and character error rates on a manifest",
                "shardvox eval runs/first/final test.jsonl --json");
  command->add_option("MODEL", arguments.subject, kModel)->required();
  command->add_option("MANIFEST", arguments.files, "The manifest, and any table.key=value")
      ->required();
  command->add_flag("--json", arguments.json, "Print the result as JSON");
  command->add_option("--hypotheses", arguments.hypotheses,
                      "Write each utterance's transcript to this JSON Lines file");

  command = add("transcribe", transcribe, "Print a line of text for each audio file",
                "shardvox transcribe runs/first/final a.wav b.flac");
  command->add_option("MODEL", arguments.subject, kModel)->required();
  command->add_option("AUDIO", arguments.files, "The files, and any table.key=value")->required();

  command = add("average", average, "Average a run's checkpoints into RUN/average/",
                "shardvox average runs/first --best 3 --by wer");
  command->add_option("RUN", arguments.subject, "A run's output_dir")->required();
  CLI::Option* best = command->add_option("--best", arguments.best, "The N best checkpoints")
                          ->check(CLI::PositiveNumber);
  command
      ->add_option(
          "--by", arguments.by,
          "loss, accuracy, wer or cer, or SET/wer; by default the run's checkpoint.best_by")
      ->needs(best);
  command->add_option("--last", arguments.last, "Or the N newest")
      ->check(CLI::PositiveNumber)
      ->excludes(best);

  add("config", config, "List every setting with its default and meaning",
      "shardvox config | grep lora");

  try {
    program.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return job.leads() ? program.exit(request) : 0;
  } catch (const CLI::ParseError& error) {
    throw InputError("{}; see `shardvox --help`", error.what());
  }
  if (chosen == nullptr) throw InputError("name a command\n{}", program.help());
  std::ranges::copy_if(arguments.files, std::back_inserter(arguments.overrides), is_setting);
  std::erase_if(arguments.files, is_setting);
  job.require_same({{"the version of Shardvox", SHARDVOX_VERSION}});
  return chosen(arguments, job);
}

}  // namespace
}  // namespace shardvox::commands

int main(int argc, char** argv) {
  // A scheduler's warning may come while the job is still starting.
  shardvox::comm::signals::stop_on(SIGUSR1);
  shardvox::comm::Job job;
  return job.run([&] { return shardvox::commands::dispatch(argc, argv, job); });
}
