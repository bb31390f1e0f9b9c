#pragma once

#include "engine/base/settings.h"

namespace shardvox::data {

/// With single spaces between its words, and none around them.
std::string tidy_spaces(std::string_view text);

/// Named changes to a transcript. They apply in a fixed order, whatever order they are given in.
struct Cleanup {
  std::vector<std::string> steps;

  std::string operator()(std::string_view text) const;
};

void read_setting(const Given& given, Cleanup& field);
inline Json write_setting(const Cleanup& field) {
  return field.steps;
}

}  // namespace shardvox::data
