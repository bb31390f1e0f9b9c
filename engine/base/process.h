#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "engine/base/files/file.h"

namespace shardvox {

struct ProcessOptions {
  const File* output = nullptr;  ///< takes its standard output, which is otherwise returned
  fs::path folder;               ///< its working folder
  std::stop_token stop;          ///< a request kills it
};

struct ProcessResult {
  static constexpr int kNotInstalled = 127;

  int status;
  std::string output;
  std::string complaint;  ///< the last line of its standard error
  std::string errors;     ///< all of its standard error

  bool ok() const { return status == 0; }
};

/// Runs a program on PATH with these arguments, and no shell.
ProcessResult run_process(std::vector<std::string> words, const ProcessOptions& options = {});

}  // namespace shardvox
