// Object storage, through the rclone program and the user's own rclone configuration.
#pragma once

#include "engine/base/process.h"

namespace shardvox {

/// Throws InputError if `remote` is not of the form name:path. A remote with parameters is refused
/// too: they could be secrets, and the config is written out.
void check_remote_name(const std::string& key, const std::string& remote);
/// Throws InputError if check_remote_name() does, or if rclone is not installed.
void check_remote(const std::string& key, const std::string& remote);

/// `remote`/`name`.
std::string remote_child(const std::string& remote, const std::string& name);

struct RcloneResult : ProcessResult {
  bool not_found() const { return status == 3 || status == 4; }
};

/// Runs `rclone COMMAND... -- PATHS...` with no shell. A stop request kills it.
RcloneResult rclone(const std::vector<std::string>& command, const std::vector<std::string>& paths,
                    const std::stop_token& stop = {});

}  // namespace shardvox
