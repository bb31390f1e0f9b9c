#pragma once

#include "engine/base/files/file.h"

namespace shardvox {

/// The hexadecimal digest of `lead` and then the file. `algorithm` is OpenSSL's name, such as
/// "sha256".
std::string digest_of(const fs::path& path, const char* algorithm, std::string_view lead);

/// The SHA-256 of some bytes, in hexadecimal.
std::string sha256_of(std::string_view bytes);

}  // namespace shardvox
