#include "engine/base/byte_size.h"

#include <charconv>
#include <cmath>
#include <ranges>

#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox {
namespace {

using Unit = std::pair<std::string_view, int64_t>;

// A letter alone means one of these too, as in Slurm.
constexpr std::array kBinaryUnits{Unit{"KiB", int64_t{1} << 10}, Unit{"MiB", int64_t{1} << 20},
                                  Unit{"GiB", int64_t{1} << 30}, Unit{"TiB", int64_t{1} << 40}};

/// 0 if it is no unit.
int64_t bytes_in(const std::string& unit) {
  constexpr int64_t kThousand = 1000;
  if (unit.empty() || unit == "b") return 1;
  int64_t decimal = 1;
  for (const auto& [name, binary] : kBinaryUnits) {
    const std::string letter = lower_case(name.substr(0, 1));
    decimal *= kThousand;
    if (unit == letter || unit == letter + "ib") return binary;
    if (unit == letter + "b") return decimal;
  }
  return 0;
}

}  // namespace

void read_setting(const Given& given, ByteSize& field) {
  constexpr double kMostBytes = 1e18;
  const std::string text =
      given.value.is_string() ? given.value.get<std::string>() : dump_json(given.value);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const int64_t unit = bytes_in(lower_case(trim(end)));
  const double bytes = number * static_cast<double>(unit);
  const bool is_in_range = bytes >= 0 && bytes < kMostBytes;
  if (error != std::errc() || unit == 0 || !is_in_range) given.refuse("a size such as \"24GiB\"");
  field.bytes = std::llround(bytes);
}

Json write_setting(const ByteSize& field) {
  for (const auto& [name, bytes] : kBinaryUnits | std::views::reverse) {
    if (field.bytes > 0 && field.bytes % bytes == 0)
      return fmt::format("{}{}", field.bytes / bytes, name);
  }
  return field.bytes;
}

}  // namespace shardvox
