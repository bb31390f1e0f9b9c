#include "formats/pytorch/deepspeed_checkpoint.h"

#include <algorithm>
#include <set>

#include "engine/base/error.h"
#include "engine/base/text/ascii.h"
#include "engine/base/text/text_decoder.h"
#include "formats/pytorch/torch_archive.h"

namespace shardvox::formats {
namespace {

constexpr std::string_view kModelSuffix = "_model_states.pt";
constexpr std::string_view kOptimizerSuffix = "_optim_states.pt";
constexpr const char* kWholeModelFile = "mp_rank_00_model_states.pt";
constexpr std::string_view kShardMark = "zero_pp_rank_";

using NamedShapes = std::vector<std::pair<std::string, Shape>>;
/// A flat array's parts: by rank, and then by the optimizer's group.
using FlatParts = std::vector<std::vector<Weight>>;

/// By rank. In bf16, their names may start with "bf16_".
std::vector<fs::path> shard_files(const fs::path& folder, std::string_view suffix) {
  std::map<int64_t, fs::path> by_rank;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.ends_with(suffix)) continue;
    if (name.find("mp_rank_00") == std::string::npos)
      throw InputError("{} is from tensor, pipeline or expert parallelism, which is not read",
                       entry.path().string());
    const std::size_t mark = name.find(kShardMark);
    if (mark != std::string::npos)
      by_rank[std::strtoll(&name[mark + kShardMark.size()], nullptr, 10)] = entry.path();
  }
  std::vector<fs::path> files;
  for (const auto& [rank, file] : by_rank) {
    if (rank != std::ssize(files))
      throw InputError("{} lacks rank {}'s file *{}; copy every host's files into it",
                       folder.string(), files.size(), suffix);
    files.push_back(file);
  }
  return files;
}

const PickleValue& field_of(const TorchArchive& file, const PickleValue& parent, const char* key) {
  const PickleValue* value = parent.find(key);
  if (value == nullptr) file.refuse(fmt::format("it has no {}, as DeepSpeed writes it", key));
  return *value;
}

/// An empty one if it is absent or None.
const PickleValue& optional_field(const PickleValue& parent, const char* key) {
  static const PickleValue kNone;
  const PickleValue* value = parent.find(key);
  return value == nullptr ? kNone : *value;
}

/// From a dictionary of torch.Size, in its order.
NamedShapes named_shapes(const TorchArchive& file, const PickleValue& dictionary) {
  constexpr double kMostElements = 0x1p50;
  NamedShapes shapes;
  for (const auto& [name, size] : dictionary.entries()) {
    const PickleValue& numbers = size->kind == PickleValue::Kind::call && !size->items.empty()
                                     ? *size->items.front()
                                     : *size;
    Shape shape;
    double count = 1;
    for (const PickleValue* number : numbers.items) {
      shape.push_back(number->integer);
      count *= static_cast<double>(std::max<int64_t>(1, number->integer));
      if (number->integer < 0 || count > kMostElements) file.refuse("a tensor's size is wrong");
    }
    shapes.emplace_back(without_ddp_prefix(name->text), shape);
  }
  return shapes;
}

Weight flat_tensor(const TorchArchive& file, const PickleValue& value) {
  std::optional<Weight> tensor = file.tensor("a shard", value);
  if (!tensor) file.refuse("a shard holds no tensor. State that was offloaded to NVMe is not read");
  tensor->shape = {element_count(tensor->shape)};
  return *tensor;
}

/// One of Adam's arrays for the tensor with that index. Null if that never had a gradient.
const PickleValue* adam_array(const PickleValue& optimizer, int64_t index, const char* array) {
  // An elastic checkpoint has a plain list.
  if (optimizer.kind == PickleValue::Kind::sequence)
    return index < std::ssize(optimizer.items) ? optimizer.items[index]->find(array) : nullptr;
  for (const auto& [key, state] : optional_field(optimizer, "state").entries()) {
    if (key->integer == index) return state->find(array);
  }
  return nullptr;
}

/// How many updates Adam made to a shard's first group. Empty for an optimizer that does not say.
std::optional<int64_t> adam_step(const TorchArchive& file, const PickleValue& zero,
                                 const PickleValue& adam) {
  const PickleValue* step = adam_array(adam, /*index=*/0, "step");
  if (step == nullptr) step = zero.find("base_optimizer_state_step");  // an elastic checkpoint's
  return step == nullptr ? std::nullopt : file.count(*step);
}

class DeepSpeedCheckpoint {
 public:
  explicit DeepSpeedCheckpoint(const fs::path& folder)
      : folder_(folder),
        model_files_(shard_files(folder, kModelSuffix)),
        optimizer_files_(shard_files(folder, kOptimizerSuffix)),
        model_(model_file()) {
    for (const PickleValue* group : optional_field(model_.root(), "param_shapes").items)
      groups_.push_back(named_shapes(model_, *group));
  }

  Weights weights() const {
    Weights weights = model_.tensors(field_of(model_, model_.root(), "module"));
    if (is_stage_3()) {
      // It has only placeholders for the parameters.
      std::erase_if(weights, [](const auto& entry) { return entry.second.shape == Shape{0}; });
      for (const auto& [name, weight] : frozen_weights()) weights[name] = weight;
    }
    if (is_stage_3() || !optimizer_files_.empty()) {
      for (const auto& [name, weight] : unflatten(read_parts(nullptr))) weights[name] = weight;
    }
    return with_aliases(std::move(weights));
  }

  AdamState optimizer() const {
    const int64_t steps = field_of(model_, model_.root(), "global_steps").integer;
    const int64_t skipped = field_of(model_, model_.root(), "skipped_steps").integer;
    if (skipped < 0 || skipped >= steps) model_.refuse("it has made no update yet");
    return {.steps = steps,
            .updates = steps - skipped,
            .means = with_aliases(moments("exp_avg")),
            .variances = with_aliases(moments("exp_avg_sq"))};
  }

 private:
  bool is_stage_3() const { return !model_files_.empty(); }

  void require_all_ranks(const std::vector<fs::path>& files, std::string_view suffix) const {
    const int64_t ranks = field_of(model_, model_.root(), "dp_world_size").integer;
    if (std::ssize(files) != ranks || files.empty())
      throw InputError(
          "{} has {} files *{}, and {} ranks wrote it; copy every host's files into it",
          folder_.string(), files.size(), suffix, ranks);
  }

  int64_t model_steps() const { return optional_field(model_.root(), "global_steps").integer; }
  fs::path model_file() const {
    return is_stage_3() ? model_files_.front() : folder_ / kWholeModelFile;
  }

  [[noreturn]] void refuse_mixed(const fs::path& one, int64_t its_step, const fs::path& other,
                                 int64_t other_step) const {
    throw InputError(
        "{} mixes checkpoints: {} is from step {}, and {} from step {}. Copy every host's files of "
        "one save into it",
        folder_.string(), one.filename().string(), its_step, other.filename().string(), other_step);
  }

  /// Adam may rightly be behind, since it skips steps in fp16 and can be started anew. Some
  /// versions of DeepSpeed put it one ahead, to make it allocate its state.
  void require_no_later_than_model(const fs::path& shard, int64_t step) const {
    if (step > 0 && step - 1 > model_steps())
      refuse_mixed(model_file(), model_steps(), shard, step);
  }

  /// Of Adam's `array`, or with null of the master weights.
  FlatParts read_parts(const char* array) const {
    require_all_ranks(optimizer_files_, kOptimizerSuffix);
    FlatParts parts;
    std::optional<int64_t> first_step;
    for (const fs::path& path : optimizer_files_) {
      const TorchArchive file(path);
      const PickleValue& zero = field_of(file, file.root(), "optimizer_state_dict");
      const PickleValue& masters = field_of(
          file, zero, is_stage_3() ? "fp32_flat_groups" : "single_partition_of_fp32_groups");
      const PickleValue& adam =
          optional_field(zero, is_stage_3() ? "optimizer_state_dict" : "base_optimizer_state");
      if (masters.items.empty() || (!is_stage_3() && masters.items.size() != groups_.size()))
        file.refuse("its groups of parameters are not the model's");
      const std::optional<int64_t> step = adam_step(file, zero, adam);
      if (parts.empty()) first_step = step;
      if (step && first_step && *step != *first_step)
        refuse_mixed(optimizer_files_.front(), *first_step, path, *step);
      if (step) require_no_later_than_model(path, *step);
      std::vector<Weight>& own = parts.emplace_back();
      for (int64_t group = 0; group < std::ssize(masters.items); ++group) {
        const PickleValue* part =
            array == nullptr ? masters.items[group] : adam_array(adam, group, array);
        if (part == nullptr) file.refuse("it has no state of Adam or AdamW");
        own.push_back(flat_tensor(file, *part));
      }
    }
    return parts;
  }

  Weight cut(const Weight& flat, int64_t first, int64_t count) const {
    if (first + count > flat.shape.front())
      throw InputError("the shards in {} are smaller than its model; they are of different runs",
                       folder_.string());
    return slice_rows(flat, first, count);
  }

  Weights unflatten(const FlatParts& parts) const {
    return is_stage_3() ? join_each_tensor(parts) : join_each_group(parts);
  }

  /// Stages 1 and 2 lay a group's tensors end to end, and give each rank a range of that.
  Weights join_each_group(const FlatParts& parts) const {
    const TorchArchive file(optimizer_files_.front());
    const PickleValue& paddings = optional_field(
        field_of(file, file.root(), "optimizer_state_dict"), "param_alignment_paddings");
    const auto padding_after = [&](std::size_t group, std::size_t tensor) -> int64_t {
      if (paddings.items.empty()) return 0;
      const bool is_listed =
          group < paddings.items.size() && tensor < paddings.items[group]->items.size();
      const int64_t padding = is_listed ? paddings.items[group]->items[tensor]->integer : -1;
      if (padding < 0 || padding > INT32_MAX) file.refuse("its paddings are not the model's");
      return padding;
    };
    Weights weights;
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      std::vector<Weight> ranges;
      for (const std::vector<Weight>& own : parts) ranges.push_back(own[group]);
      const Weight flat = join_rows(std::move(ranges));
      int64_t offset = 0;
      for (std::size_t i = 0; i < groups_[group].size(); ++i) {
        const auto& [name, shape] = groups_[group][i];
        weights[name] = cut(flat, offset, element_count(shape));
        weights[name].shape = shape;
        offset += element_count(shape) + padding_after(group, i);
      }
    }
    return weights;
  }

  /// Stage 3 pads each tensor, and gives each rank an equal part of it.
  Weights join_each_tensor(const FlatParts& parts) const {
    std::vector<Weight> flats;
    for (const std::vector<Weight>& own : parts) flats.push_back(join_rows(own));
    const int64_t ranks = std::ssize(flats);
    Weights weights;
    int64_t offset = 0;
    for (const NamedShapes& group : groups_) {
      for (const auto& [name, shape] : group) {
        const int64_t count = (element_count(shape) + ranks - 1) / ranks;
        std::vector<Weight> pieces;
        pieces.reserve(flats.size());
        for (const Weight& flat : flats) pieces.push_back(cut(flat, offset, count));
        weights[name] = joined(std::move(pieces), shape);
        offset += count;
      }
    }
    return weights;
  }

  Weight joined(std::vector<Weight> pieces, const Shape& shape) const {
    Weight whole = cut(join_rows(std::move(pieces)), 0, element_count(shape));
    whole.shape = shape;
    return whole;
  }

  /// At stage 3. There are none if they were saved with exclude_frozen_parameters.
  Weights frozen_weights() const {
    const NamedShapes shapes =
        named_shapes(model_, optional_field(model_.root(), "frozen_param_shapes"));
    if (shapes.empty()) return {};
    require_all_ranks(model_files_, kModelSuffix);
    std::map<std::string, std::vector<Weight>> pieces;
    for (const fs::path& path : model_files_) {
      const TorchArchive file(path);
      const int64_t steps = optional_field(file.root(), "global_steps").integer;
      if (steps != model_steps()) refuse_mixed(model_file(), model_steps(), path, steps);
      for (const auto& [name, piece] :
           field_of(file, file.root(), "frozen_param_fragments").entries())
        pieces[without_ddp_prefix(name->text)].push_back(flat_tensor(file, *piece));
    }
    Weights weights;
    for (const auto& [name, shape] : shapes) {
      if (pieces[name].size() != model_files_.size()) model_.refuse("a frozen tensor lacks a part");
      weights[name] = joined(pieces[name], shape);
    }
    return weights;
  }

  Weights moments(const char* array) const {
    if (groups_.empty()) return unsharded_moments(array);
    return unflatten(read_parts(array));
  }

  /// Stage 0 stores no names with them, only indices in the list that the optimizer was given. That
  /// says which they are if the list was all of model.parameters().
  Weights unsharded_moments(const char* array) const {
    std::set<std::string> buffers;
    for (const PickleValue* name : optional_field(model_.root(), "buffer_names").items)
      buffers.insert(name->text);
    std::set<std::string> seen;  // a tied weight is one parameter
    std::vector<std::string> names;
    for (const auto& [name, tensor] : field_of(model_, model_.root(), "module").entries()) {
      if (!buffers.contains(name->text) && seen.insert(tensor_identity(*tensor)).second)
        names.push_back(without_ddp_prefix(name->text));
    }
    const PickleValue& adam = optional_field(model_.root(), "optimizer");
    const std::vector<const PickleValue*>& groups = optional_field(adam, "param_groups").items;
    if (groups.size() != 1 ||
        optional_field(*groups.front(), "params").items.size() != names.size())
      model_.refuse(
          "at stage 0 it does not say which parameters its optimizer's state belongs to, unless "
          "it ran in fp32 with them all in one group. Leave out `optimizer`, to load the weights "
          "alone");
    Weights moments;
    for (int64_t index = 0; index < std::ssize(names); ++index) {
      const PickleValue* value = adam_array(adam, index, array);
      if (value == nullptr) continue;
      if (const auto moment = model_.tensor(names[index], *value)) moments[names[index]] = *moment;
    }
    return moments;
  }

  /// Such as an output layer that is tied to the embedding.
  Weights with_aliases(Weights weights) const {
    for (const auto& [alias, source] : optional_field(model_.root(), "shared_params").entries()) {
      const auto found = weights.find(without_ddp_prefix(source->text));
      if (found != weights.end()) weights[without_ddp_prefix(alias->text)] = found->second;
    }
    return weights;
  }

  fs::path folder_;
  std::vector<fs::path> model_files_;  ///< only stage 3 has one for each rank
  std::vector<fs::path> optimizer_files_;
  TorchArchive model_;
  std::vector<NamedShapes> groups_;  ///< the trainable parameters, if ZeRO divided them
};

}  // namespace

std::optional<fs::path> find_deepspeed_checkpoint(const fs::path& path) {
  if (!fs::is_directory(path)) {
    const std::string name = path.filename();
    const bool is_shard = name.find(kShardMark) != std::string::npos && fs::exists(path);
    return is_shard ? std::optional(path.parent_path()) : std::nullopt;
  }
  const fs::path latest = path / "latest";
  const fs::path folder = fs::is_regular_file(latest) ? path / trim(read_text(latest)) : path;
  if (!fs::is_directory(folder))
    throw InputError("{} names {}, which is not there", latest.string(), folder.string());
  const bool has_model = std::ranges::any_of(fs::directory_iterator(folder), [](const auto& entry) {
    return entry.path().string().ends_with(kModelSuffix);
  });
  return has_model ? std::optional(folder) : std::nullopt;
}

Weights read_deepspeed_weights(const fs::path& folder) {
  return DeepSpeedCheckpoint(folder).weights();
}

AdamState read_deepspeed_optimizer(const fs::path& folder) {
  return DeepSpeedCheckpoint(folder).optimizer();
}

}  // namespace shardvox::formats
