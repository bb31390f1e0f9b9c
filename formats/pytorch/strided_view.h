#pragma once

#include "engine/base/weights.h"

namespace shardvox::formats {

/// A tensor that was saved as a view, such as a transpose, of the flat `storage`. Reading a range
/// of it reads only the parts of the storage that hold that range.
Weight strided_view(const Weight& storage, const Shape& shape, const Shape& strides);

}  // namespace shardvox::formats
