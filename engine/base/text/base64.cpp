#include "engine/base/text/base64.h"

#include <openssl/evp.h>

#include <algorithm>

namespace shardvox {

std::string to_base64(std::string_view bytes) {
  std::string text(EVP_ENCODE_LENGTH(bytes.size()), '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int length = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                     reinterpret_cast<const unsigned char*>(text.data()),
                                     static_cast<int>(text.size()));
  const auto padding = std::ranges::count(text, '=');  // each of which OpenSSL decodes as a zero
  if (length < padding) return std::nullopt;
  bytes.resize(length - padding);
  return bytes;
}

}  // namespace shardvox
