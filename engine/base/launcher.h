#pragma once

#include <unistd.h>

#include <fstream>
#include <string>

namespace shardvox {

/// Whether Open MPI's launcher itself started this process, as it does on its own host.
inline bool parent_is_mpirun() {
  std::string name;
  std::ifstream("/proc/" + std::to_string(getppid()) + "/comm") >> name;
  return name == "mpirun" || name == "mpiexec" || name == "orterun" || name == "prterun";
}

}  // namespace shardvox
