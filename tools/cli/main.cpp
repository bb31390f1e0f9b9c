#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <sstream>

#include "engine/base/error.h"
#include "engine/base/files/file.h"
#include "engine/base/text/edit_distance.h"
#include "engine/comm/signals.h"
#include "tools/cli/commands.h"

namespace shardvox::cli {
namespace {

using Command = int (*)(const Arguments&, comm::Job&);

/// An audio file may have "=" in its name, so a file that exists is never a setting.
bool is_setting(const std::string& word) {
  const std::size_t equals = word.find('=');
  std::error_code error;
  return equals != std::string::npos && word.find('/') > equals && !fs::exists(word, error);
}

constexpr const char* kModel =
    "A run's final/, a checkpoint, an average, an export, or a pretrained model";

/// Declares the subcommands, and keeps what the command line says.
struct Commands {
  CLI::App& program;
  Arguments arguments;
  Command chosen = nullptr;

  CLI::App* add(const char* name, Command command, const char* purpose, const char* example) {
    return program.add_subcommand(name, purpose)
        ->footer(std::string("Example:\n  ") + example)
        ->callback([this, command] { chosen = command; });
  }

  CLI::App* with_config(CLI::App* command) {
    command->add_option("CONFIG", arguments.subject, "A TOML file")->required();
    command->add_option("SETTINGS", arguments.overrides,
                        "table.key=value; `shardvox config` lists the keys");
    return command;
  }

  CLI::App* with_model(CLI::App* command, const char* files, const std::string& meaning) {
    command->add_option("MODEL", arguments.subject, kModel)->required();
    command->add_option(files, arguments.files, meaning + ", and any table.key=value")->required();
    return command;
  }

  CLI::App* with_json(CLI::App* command) {
    command->add_flag("--json", arguments.json, "Print the result as JSON");
    return command;
  }

  /// The command must write it through the OutputGate.
  CLI::Option* add_output(CLI::App* command, const char* option, std::string& path,
                          const char* meaning) {
    if (command->get_option_no_throw("--overwrite") == nullptr) with_overwrite(command);
    return command->add_option(option, path, meaning)->type_name("OUTPUT");
  }

  CLI::App* with_overwrite(CLI::App* command) {
    command->add_flag("--overwrite", arguments.overwrite,
                      "Also replace files that were edited, or that this command did not write");
    return command;
  }

  void add_training() {
    with_model(add("init", init, "Print a config that suits a model, a manifest and this machine",
                   "shardvox init openai/whisper-tiny train.csv > run.toml"),
               "MANIFEST", "The training data");
    with_json(add("check-data", check_data,
                  "Read all of the manifests' audio, and list every problem",
                  "shardvox check-data train.jsonl valid.jsonl"))
        ->add_option("MANIFEST", arguments.files,
                     "The manifests, and any table.key=value. With a model's keys, lengths are "
                     "checked against it")
        ->required();
    with_config(add("prepare", prepare, "Download the models and index the data, with no GPU",
                    "shardvox prepare run.toml"))
        ->add_flag("--rebuild", arguments.rebuild, "Index the data, and run its commands, again");

    CLI::App* command = with_json(
        with_config(add("plan", plan, "Estimate a run's memory, traffic and time at each stage",
                        "shardvox plan run.toml --ranks 8 --memory 24GiB device=cuda")));
    command->add_option("--ranks", arguments.ranks, "How many ranks will train")
        ->check(CLI::Range(1, 1 << 16));
    command
        ->add_option("--hosts", arguments.hosts,
                     "How many hosts they are on; by default one, or one for each 8 GPUs")
        ->check(CLI::Range(1, 1 << 16));
    command
        ->add_option("--memory", arguments.memory,
                     "Name the fastest settings that fit in this much per rank")
        ->transform(CLI::AsSizeValue(true));

    with_overwrite(
        with_config(add("train", train, "Train a model, or resume training it",
                        "mpirun -n 2 shardvox train run.toml zero.stage=3 output_dir=runs/first")))
        ->add_flag("--json", arguments.json, "Print the run's folder as JSON, before it starts");

    command = add("average", average, "Average a run's checkpoints into RUN/average/",
                  "shardvox average runs/first --best 3 --by wer");
    with_overwrite(command)->add_option("RUN", arguments.subject, "A run's output_dir")->required();
    CLI::Option* best = command->add_option("--best", arguments.best, "The N best checkpoints")
                            ->check(CLI::PositiveNumber);
    command
        ->add_option(
            "--by", arguments.by,
            "loss, accuracy, wer, cer or mer, or SET/wer; by default the run's checkpoint.best_by")
        ->needs(best);
    command->add_option("--last", arguments.last, "Or the N newest")
        ->check(CLI::PositiveNumber)
        ->excludes(best);
  }

  void add_import() {
    CLI::App* command =
        add("import", import_recipe, "Print the config for a recipe of FunASR, WeNet or OSUM",
            "shardvox import conf/recipe.yaml ++optim_conf.lr=2e-4 --gpus 8 > run.toml\n\n"
            "Give the YAML file, the trainer's own ++key=value or flags, and any table.key=value.");
    command->add_option("--gpus", arguments.ranks, "How many GPUs the recipe ran on; by default 1")
        ->check(CLI::Range(1, 1 << 16));
    command->allow_extras()->parse_complete_callback(
        [this, command] { arguments.recipe_words = command->remaining(); });
  }

  CLI::App* with_blend(CLI::App* command) {
    const auto is_share = [](const std::string& text) {
      double share = 0;
      const bool valid = CLI::detail::lexical_cast(text, share) && share >= 0 && share <= 1;
      return valid ? "" : "expected a share from 0 to 1";
    };
    command
        ->add_option("--blend", arguments.blend,
                     "Move this share of the way back to the base model, from 0 to 1")
        ->check(is_share);
    return command;
  }

  void add_eval() {
    CLI::App* command =
        with_blend(with_json(with_model(add("eval", eval, "Measure the error rates on manifests",
                                            "shardvox eval runs/first/final test.jsonl --against "
                                            "openai/whisper-tiny --report out.html"),
                                        "MANIFEST", "The manifests")));
    add_output(command, "--hypotheses", arguments.hypotheses,
               "Write each transcript and alignment to this JSON Lines file, and the totals "
               "and settings beside it");
    command
        ->add_option("--by", arguments.columns,
                     "Also score each value of this column, or each range of duration")
        ->allow_extra_args(false);
    command->add_option("--against", arguments.against,
                        "Compare with this MODEL, utterance by utterance");
    add_output(command, "--report", arguments.report,
               "Write the scores and the worst utterances, with audio, to this HTML file");
    CLI::Option* hotwords =
        command->add_option("--hotwords", arguments.hotwords,
                            "Give every utterance these, joined by commas, and score them");
    command
        ->add_option("--hotwords-file", arguments.hotwords_file,
                     "Or those in this file, one to a line")
        ->excludes(hotwords);
    command->add_flag("--withhold-hotwords", arguments.withhold_hotwords,
                      "Score the hotwords without telling the model");
  }

  void add_audit() {
    CLI::App* command = with_json(with_model(
        add("audit", audit, "Rank a manifest's utterances by how likely each label is wrong",
            "shardvox audit openai/whisper-small train.csv --drop 20 --output clean.jsonl"),
        "MANIFEST", "The manifest"));
    CLI::Option* output =
        add_output(command, "--output", arguments.output,
                   "Write the manifest without the worst to this JSON Lines file");
    CLI::Option* drop =
        command->add_option("--drop", arguments.drop, "How many of the worst to leave out")
            ->check(CLI::NonNegativeNumber)
            ->needs(output);
    output->needs(drop);
  }

  void add_inference() {
    CLI::App* command = with_json(with_model(
        add("transcribe", transcribe, "Write down the speech in files, folders or manifests",
            "shardvox transcribe runs/first/final talks/ --format srt --output subtitles/"),
        "AUDIO", "Audio files, folders of them, or manifests with or without text"));
    command
        ->add_option("--format", arguments.format,
                     "With names, times and confidence. `jsonl` is a manifest to train on. By "
                     "default as the suffix of --output")
        ->check(CLI::IsMember({"text", "csv", "json", "jsonl", "srt", "vtt"}))
        ->excludes("--json");
    add_output(command, "--output", arguments.output,
               "A file, or for the subtitles of several recordings a folder. An interrupted "
               "job then goes on where it was")
        ->excludes("--json");
    command->add_option("--prompt", arguments.prompt, "For the {prompt} of the model's prompt");
    command->add_option("--hotwords", arguments.hotwords, "For its {hotwords}, joined by commas");

    command = with_blend(
        with_model(add("export", export_model,
                       "Write a model for transformers, PEFT, FunASR, whisper.cpp or llama.cpp",
                       "shardvox export runs/first/final my-model --merge"),
                   "OUT", "A new folder"));
    with_overwrite(command)->add_flag(
        "--merge", arguments.merge,
        "Write whole weights in the layout that came in, rather than adapters");
    command->add_flag("--round", arguments.round,
                      "Write changed weights in the base's type, rather than in fp32");
    command->add_flag("--funasr", arguments.funasr, "Write Fun-ASR-Nano as FunASR's model.pt");
    command
        ->add_option("--format", arguments.format,
                     "`gguf` for llama.cpp, or `whisper-cpp`. By default `transformers`")
        ->check(CLI::IsMember({"transformers", "gguf", "whisper-cpp"}))
        ->excludes("--funasr");
  }

  void add_help() {
    with_json(add("doctor", doctor,
                  "Check versions, devices, placement, the output folder and the network",
                  "mpirun -n 16 --hostfile hosts shardvox doctor output_dir=/shared/runs"))
        ->add_option("SETTINGS", arguments.overrides, "output_dir=FOLDER, device=cpu and the like");
    add("config", config, "List every setting with its default and meaning",
        "shardvox config | grep lora");
  }
};

void check_command(CLI::App& program, const std::string& word) {
  constexpr int kMostTypos = 2;
  std::vector<std::string> names;
  for (const CLI::App* command : program.get_subcommands({})) names.push_back(command->get_name());
  if (word.starts_with('-') || std::ranges::count(names, word) > 0) return;
  // Such as "evaluate", or "check".
  const auto shares_start = [&](const std::string& name) {
    return word.starts_with(name) || name.starts_with(word);
  };
  const auto found = std::ranges::find_if(names, shares_start);
  const std::string guess = found != names.end() ? *found : nearest(word, names);
  const bool is_close =
      shares_start(guess) || edit_distance<std::string_view>(word, guess) <= kMostTypos;
  throw InputError("there is no command {:.80}{} The commands are {}", word,
                   is_close ? fmt::format("; did you mean {}?", guess) : ".",
                   fmt::join(names, ", "));
}

/// As a path, a URL would become a local folder named "https:". A MODEL has a message of its own,
/// and `transcribe` goes on after a bad recording.
void refuse_urls(const Arguments& arguments, Command command) {
  require_local_path("--output", arguments.output);
  require_local_path("--hypotheses", arguments.hypotheses);
  require_local_path("--report", arguments.report);
  std::vector<std::string> paths{arguments.hotwords_file};
  if (command == train || command == prepare || command == plan || command == average)
    paths.push_back(arguments.subject);
  if (command != transcribe) std::ranges::copy(arguments.files, std::back_inserter(paths));
  for (const std::string& path : paths) {
    if (is_url(path))
      throw InputError("{:.200} is a URL, and only a local path will do here", path);
  }
}

/// A full disk shows only when the buffer is written.
void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
}

/// `shardvox --words-in FILE` takes the words, each ended by a NUL, from that file. It is for
/// programs that have more of them than a command line holds.
std::vector<std::string> command_line(int argc, char** argv) {
  std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 2 || words.front() != "--words-in") return words;
  std::istringstream content(read_file(words.back()));
  words.clear();
  for (std::string word; std::getline(content, word, '\0');) words.push_back(word);
  return words;
}

int dispatch(std::vector<std::string> words, comm::Job& job) {
  CLI::App program(
      "Fine-tunes LLM-based speech recognisers with ZeRO. Start it with mpirun, or alone as one "
      "rank.",
      "shardvox");
  program.set_version_flag("--version", "shardvox " SHARDVOX_VERSION);
  program.require_subcommand(0, 1);
  Commands commands{program};
  commands.add_training();
  commands.add_import();
  commands.add_eval();
  commands.add_audit();
  commands.add_inference();
  commands.add_help();
  Arguments& arguments = commands.arguments;
  if (!words.empty()) check_command(program, words.front());
  std::ranges::reverse(words);  // as CLI11 takes them
  try {
    program.parse(words);
  } catch (const CLI::Success& request) {
    return job.leads() ? program.exit(request) : 0;
  } catch (const CLI::ParseError& error) {
    throw InputError("{}; see `shardvox --help`", error.what());
  }
  if (commands.chosen == nullptr) throw InputError("name a command\n{}", program.help());
  std::ranges::copy_if(arguments.files, std::back_inserter(arguments.overrides), is_setting);
  std::erase_if(arguments.files, is_setting);
  refuse_urls(arguments, commands.chosen);
  job.require_same({{"the version of Shardvox", SHARDVOX_VERSION}});
  const int status = commands.chosen(arguments, job);
  flush_output();
  return status;
}

int run_job(int argc, char** argv) {
  comm::Job job;
  return job.run([&] { return dispatch(command_line(argc, argv), job); });
}

}  // namespace
}  // namespace shardvox::cli

int main(int argc, char** argv) {
  // A scheduler's warning may come while the job is still starting.
  shardvox::comm::signals::stop_on(SIGUSR1);
  const int status = shardvox::cli::run_job(argc, argv);
  // LibTorch's static destructors would take longer than many commands do.
  std::fflush(nullptr);
  std::quick_exit(status);
}
