#include "engine/base/files/digest.h"

#include "engine/base/heartbeat.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <memory>
#include <vector>

namespace shardvox {

std::string digest_of(const fs::path& path, const char* algorithm, std::string_view lead) {
  constexpr int64_t kBlockBytes = 1 << 20;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (EVP_DigestInit(state.get(), EVP_get_digestbyname(algorithm)) != 1)
    throw std::runtime_error(fmt::format("OpenSSL does not offer {}", algorithm));
  EVP_DigestUpdate(state.get(), lead.data(), lead.size());
  const File file(path, File::Mode::read);
  const int64_t size = file.size();
  std::vector<std::byte> block;
  for (int64_t at = 0; at < size; at += kBlockBytes) {
    block.resize(std::min(kBlockBytes, size - at));
    file.read_at(at, block);
    EVP_DigestUpdate(state.get(), block.data(), block.size());
    heartbeat();
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal(state.get(), digest.data(), &length);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(length), ""));
}

std::string sha256_of(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace shardvox
