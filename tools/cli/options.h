// Options that several commands have.
#pragma once

#include "tools/cli/commands.h"

namespace shardvox::cli {

inline constexpr int kMostRanks = 1 << 16;

/// CONFIG and its SETTINGS.
struct ConfigOperands {
  std::string file;
  std::vector<std::string> overrides;  ///< table.key=value

  void add_to(CLI::App& command);
};

/// A list of files, among which any table.key=value may stand.
struct FileOperands {
  std::vector<std::string> files;
  std::vector<std::string> overrides;

  /// They are local paths, unless `takes_urls` leaves it to the command to refuse one.
  void add_to(CLI::App& command, const char* name, const std::string& meaning,
              bool takes_urls = false);
  /// Throws InputError unless there is just one.
  const std::string& only_file() const;

 private:
  std::string command_;
  std::string name_;
};

/// As a path, a URL would become a local folder named "https:". Throws InputError for one.
void refuse_url(const std::string& path);

void add_model(CLI::App& command, std::string& model);
CLI::Option* add_json(CLI::App& command, bool& json);
void add_blend(CLI::App& command, std::optional<double>& share);
void add_overwrite(CLI::App& command, bool& overwrite);
/// A file that the command must write through the OutputGate.
CLI::Option* add_output(CLI::App& command, const char* option, std::string& path,
                        const char* meaning);

}  // namespace shardvox::cli
