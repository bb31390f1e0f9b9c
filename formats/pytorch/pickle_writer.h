// The pickles that torch.save() writes. The items of a tuple or a dictionary are already pickled.
#pragma once

#include "engine/base/weights.h"

namespace shardvox::formats {

using PickledEntries = std::vector<std::pair<std::string, std::string>>;

std::string pickled(std::string_view text);
std::string pickled(int64_t number);
std::string pickled_tuple(const std::vector<std::string>& items);
std::string pickled_dictionary(const PickledEntries& entries);
/// The pickle of a tensor whose values are in the archive's member data/`number`.
std::string pickled_tensor(const Weight& tensor, int64_t number);

/// The content of data.pkl.
std::string whole_pickle(const std::string& root);

}  // namespace shardvox::formats
