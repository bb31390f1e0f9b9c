#pragma once

#include "hub/hosted_model.h"

namespace shardvox::hub {

inline constexpr std::string_view kModelScope = "ms://";

/// `name` is ms://owner/model or ms://owner/model@revision. That hub's cache keeps no commits, so a
/// cached file is never replaced: a run may depend on it.
std::unique_ptr<HostedModel> open_on_modelscope(const std::string& name);

}  // namespace shardvox::hub
