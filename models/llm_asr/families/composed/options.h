#pragma once

#include "models/llm_asr/family_options.h"

namespace shardvox::asr {

struct ComposedOptions {
  enum class Window : std::uint8_t { padded, exact };
  enum class ProjectorKind : std::uint8_t { stack, linear, voxtral, transformer, osum };
  enum class PartialStack : std::uint8_t { pad, drop };
  enum class ProjectedStates : std::uint8_t { audio, all };

  Window window = Window::padded;
  ProjectorKind projector = ProjectorKind::stack;
  int64_t stack = 5;
  int64_t hidden = 2048;
  std::optional<int64_t> layers;
  std::optional<int64_t> heads;
  Choice<PartialStack> partial_stack{{"pad", "drop"}};
  Choice<ProjectedStates> projected_states{{"audio", "all"}};

  void describe(Settings& settings);
  /// Throws InputError if a key is set that the chosen projector has no use for.
  void check() const;
  /// `heads`, or else the number that the chosen projector usually has.
  int64_t block_heads() const;
};

}  // namespace shardvox::asr
