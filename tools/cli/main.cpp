#include <algorithm>
#include <csignal>
#include <sstream>

#include "engine/base/error.h"
#include "engine/base/files/file.h"
#include "engine/base/text/edit_distance.h"
#include "engine/comm/signals.h"
#include "tools/cli/commands.h"
#include "workflows/export/export_folder.h"

namespace shardvox::cli {
namespace {

/// In the order of --help.
constexpr std::array kCommands{add_init,    add_check_data, add_prepare, add_plan,  add_train,
                               add_average, add_import,     add_eval,    add_audit, add_transcribe,
                               add_export,  add_doctor,     add_config};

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
  std::vector<Command> commands;
  commands.reserve(kCommands.size());
  for (const auto add : kCommands) commands.push_back(add(program));
  if (!words.empty()) check_command(program, words.front());
  std::ranges::reverse(words);  // as CLI11 takes them
  try {
    program.parse(words);
  } catch (const CLI::Success& request) {
    return job.leads() ? program.exit(request) : 0;
  } catch (const CLI::ParseError& error) {
    throw InputError("{}; see `shardvox --help`", error.what());
  }
  const auto chosen =
      std::ranges::find_if(commands, [](const Command& each) { return each.parser->parsed(); });
  if (chosen == commands.end()) throw InputError("name a command\n{}", program.help());
  job.require_same({{"the version of Shardvox", SHARDVOX_VERSION}});
  const int status = chosen->run(job);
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
