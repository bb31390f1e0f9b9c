// One checkpoint folder. docs/checkpoints.md states the format.
#pragma once

#include <map>

#include "engine/base/json.h"
#include "engine/base/weights.h"

namespace shardvox::checkpoint {

inline constexpr int kFormatVersion = 1;
inline constexpr const char* kIndexFile = "checkpoint.json";
inline constexpr const char* kModelFile = "model.json";
inline constexpr const char* kChecksumFile = "CHECKSUMS";

// What a checkpoint holds of a parameter.
inline constexpr const char* kWeight = "weight";
inline constexpr const char* kMean = "mean";
inline constexpr const char* kVariance = "variance";

/// Each file's checksum, by its name.
using Checksums = std::map<std::string, std::string>;

std::string folder_name(int64_t step);
/// The step in a checkpoint folder's name.
std::optional<int64_t> step_of(const std::string& name);
/// The checkpoint folders in `parent`, oldest first.
std::vector<fs::path> list(const fs::path& parent);

/// Whether a checkpoint was saved only to bound the work that a kill loses. The next checkpoint
/// replaces it.
bool is_interim(const fs::path& folder);
/// The checkpoint folders in `parent` that are not interim, oldest first.
std::vector<fs::path> list_lasting(const fs::path& parent);
/// Whether a checkpoint has files that its checksums do not list, such as a user's notes.
bool has_other_files(const fs::path& folder);

std::string rank_file(int rank);
/// The name, in a rank's file, of the elements of a tensor from `first` on.
std::string piece_name(const char* kind, const std::string& name, int64_t first);

/// What a checkpoint holds beside the ranks' files.
struct Contents {
  Json index;
  Json model;
  std::map<std::string, std::string> attachments;  ///< the task's own files, by name
};

/// Completes a folder that holds the ranks' files. The index gains the format version.
void seal(const fs::path& folder, Contents contents, Checksums checksums);

/// Replaces some fields of a complete checkpoint's index. A kill leaves the old index or the new.
void amend(const fs::path& folder, const Json& fields);
/// Completes an amend() that a kill cut short, or takes it back.
void settle(const fs::path& folder);

/// What is wrong with the files whose index in the list is `part` modulo `parts`; empty if nothing.
std::string find_damage(const fs::path& folder, int part, int parts);

class Checkpoint {
 public:
  /// Reads the index alone. It upgrades an earlier release's, and refuses a later format.
  explicit Checkpoint(fs::path folder);

  const fs::path& folder() const { return folder_; }
  const JsonObject& index() const { return index_; }
  /// Equal for all the checkpoints of a run; empty if its release gave it none.
  std::string run_id() const { return index_.get<std::string>("run", ""); }
  int64_t step() const { return index_.get<int64_t>("step"); }

  /// Whole tensors of one kind, each read from whichever ranks' files hold the range asked for.
  Weights read(const char* kind) const;

 private:
  fs::path folder_;
  JsonObject index_;
};

/// The weights of each checkpoint. Throws InputError unless they hold the same tensors.
std::vector<Weights> weights_to_average(const std::vector<Checkpoint>& checkpoints);

}  // namespace shardvox::checkpoint
