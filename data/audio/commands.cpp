#include "data/audio/commands.h"

#include <fmt/format.h>

#include "engine/base/error.h"
#include "engine/base/files/cache.h"
#include "engine/base/process.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {

std::vector<fs::path> files_in_command(const std::string& command, const fs::path& folder) {
  // A word in quotes, or a bare one.
  static const Regex word(R"re("[^"]*"|'[^']*'|[^\s|<>;&"']+)re");
  static const Regex program_or_output(R"re((^|[|;>]+)\s*[^\s|;]+)re");
  const std::string arguments = program_or_output.replace(command, " ");
  std::vector<fs::path> files;
  for (std::string_view name : word.find_all(arguments)) {
    if (name.starts_with('"') || name.starts_with('\'')) name = name.substr(1, name.size() - 2);
    std::error_code error;
    if (fs::is_regular_file(folder / name, error)) files.push_back(folder / name);
  }
  return files;
}

std::string stamps_in_command(const std::string& command, const fs::path& folder) {
  std::string stamps;
  for (const fs::path& file : files_in_command(command, folder)) stamps += file_stamp(file);
  return stamps;
}

double speed_in_command(const std::string& command) {
  static const Regex factor(R"((?<=\sspeed\s|\stempo\s)\s*\d{1,2}(\.\d+)?(?=[\s|]|$))");
  const std::vector<std::string_view> found = factor.find_all(command);
  return found.empty() ? 1 : std::stod(std::string(found.front()));
}

std::string cut_in_command(const std::string& command) {
  static const Regex cut(R"(\s(trim|-ss|-to|-t)(\s+=?[\d.:]+s?)+(?=[\s|]|$))");
  return fmt::format("{}", fmt::join(cut.find_all(command), ""));
}

fs::path run_command(const AudioReader& reader, const std::string& command) {
  return make_once(reader.command_cache(),
                   reader.command_folder.string() + "\n" + command +
                       stamps_in_command(command, reader.command_folder),
                   [&](const fs::path& to) {
                     const File output(to, File::Mode::create);
                     const ProcessResult result =
                         run_process({"bash", "-o", "pipefail", "-c", "--", command},
                                     {&output, reader.command_folder});
                     if (!result.ok())
                       throw InputError("the command `{}` ended with status {}: {}", command,
                                        result.status, result.complaint);
                   });
}

}  // namespace shardvox::data
