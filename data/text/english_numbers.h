#pragma once

#include <string>
#include <string_view>

namespace shardvox::data {

/// As Whisper's English normaliser does to text in lower case: "twenty one dollars" becomes "$21",
/// "one oh one" "101", and "thirty second" "32nd". A lone "one" stays a word.
std::string write_numbers_in_digits(std::string_view text);

}  // namespace shardvox::data
