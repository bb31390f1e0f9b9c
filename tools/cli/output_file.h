#pragma once

#include "engine/base/error.h"
#include "engine/base/file.h"

namespace shardvox::cli {

/// Throws InputError now, rather than after the work, if `option`'s file could not be written or
/// would replace one of the inputs. An empty `file` is none.
inline void check_output_file(std::string_view option, const fs::path& file,
                              const std::vector<std::string>& inputs) {
  if (file.empty()) return;
  const fs::path folder = fs::absolute(file).parent_path();
  if (!fs::is_directory(folder))
    throw InputError("{}: there is no folder {}", option, folder.string());
  if (fs::is_directory(file))
    throw InputError("{}: {} is a folder; name a file", option, file.string());
  for (const std::string& input : inputs) {
    std::error_code absent;
    if (fs::equivalent(file, input, absent))
      throw InputError("{} would replace the input {}; name another file", option, input);
  }
}

}  // namespace shardvox::cli
