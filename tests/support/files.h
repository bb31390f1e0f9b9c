#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/files/file.h"

namespace shardvox::tests {

class InAFolder : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  const fs::path& folder() const { return folder_; }
  fs::path write(const std::string& name, std::string_view content) const {
    File(folder_ / name, File::Mode::create).write(content);
    return folder_ / name;
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / fmt::format("shardvox test {}", getpid());
};

/// Matches a function that throws InputError with this in its message.
inline auto refuses(const std::string& text) {
  return testing::ThrowsMessage<InputError>(testing::HasSubstr(text));
}

}  // namespace shardvox::tests
