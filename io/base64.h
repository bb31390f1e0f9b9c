#pragma once

#include <string>
#include <string_view>

namespace shardvox::io {

std::string to_base64(std::string_view bytes);

}  // namespace shardvox::io
