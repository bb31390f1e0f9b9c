// The subcommands. Each has a file, with its options and what it prints.
#pragma once

#include <CLI/CLI.hpp>

#include "engine/comm/job.h"

namespace shardvox::cli {

struct Command {
  const CLI::App* parser;
  /// Every rank calls it once the command line is parsed. It returns the exit status.
  std::function<int(comm::Job&)> run;
};

struct Help {
  const char* name;
  const char* purpose;
  const char* example;
};

/// `Options` has `void add_to(CLI::App&)`.
template <class Options>
Command add_command(CLI::App& program, const Help& help, int (*run)(const Options&, comm::Job&)) {
  CLI::App* parser = program.add_subcommand(help.name, help.purpose);
  parser->footer(std::string("Example:\n  ") + help.example);
  const auto options = std::make_shared<Options>();
  options->add_to(*parser);
  return {parser, [options, run](comm::Job& job) { return run(*options, job); }};
}

Command add_init(CLI::App& program);
Command add_check_data(CLI::App& program);
Command add_prepare(CLI::App& program);
Command add_plan(CLI::App& program);
Command add_train(CLI::App& program);
Command add_average(CLI::App& program);
Command add_import(CLI::App& program);
Command add_eval(CLI::App& program);
Command add_audit(CLI::App& program);
Command add_transcribe(CLI::App& program);
Command add_export(CLI::App& program);
Command add_doctor(CLI::App& program);
Command add_config(CLI::App& program);

}  // namespace shardvox::cli
