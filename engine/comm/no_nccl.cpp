#include <stdexcept>

#include "engine/comm/communicator.h"

namespace shardvox::comm {

std::string nccl_version() {
  return "none: built without CUDA";
}

std::unique_ptr<Communicator> make_nccl_communicator(Job& /*job*/) {
  throw std::logic_error("this program was built without NCCL");
}

}  // namespace shardvox::comm
