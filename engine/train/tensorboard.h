#pragma once

#include <map>

#include "engine/base/files/file.h"

namespace shardvox::train {

/// A new TensorBoard event file.
class EventFile {
 public:
  /// Tells readers to drop what earlier files in `folder` hold from `first_step` on.
  EventFile(const fs::path& folder, int64_t first_step);

  void add(int64_t step, const std::map<std::string, double>& scalars);
  void add_text(int64_t step, const std::string& tag, const std::string& markdown);

 private:
  /// `content` is the encoded fields of an Event, bar its time and step.
  void write_event(int64_t step, const std::string& content);

  File file_;
};

}  // namespace shardvox::train
