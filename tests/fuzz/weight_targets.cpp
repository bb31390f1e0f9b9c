#include "tests/fuzz/weight_targets.h"

#include <algorithm>

#include "engine/base/files/archive.h"
#include "engine/base/json.h"
#include "engine/base/safetensors.h"
#include "formats/pytorch/deepspeed_checkpoint.h"
#include "formats/pytorch/pickle_writer.h"
#include "formats/pytorch/torch_file.h"

namespace shardvox::tests {
namespace {

constexpr int64_t kStorageFloats = 6;

Weights small_weights() {
  Weights weights{{"a.weight", constant_weight({2, 3}, 1)}, {"b", constant_weight({5}, 2)}};
  weights.at("b").type = kernels::DType::bf16;
  return weights;
}

/// A model reads only tensors of the shapes that it expects, so absurd ones are left out.
void read_ends(const Weights& weights) {
  constexpr int64_t kLargestSize = 1000;
  constexpr std::size_t kMostDimensions = 6;
  const auto is_absurd = [](int64_t size) { return size <= 0 || size > kLargestSize; };
  for (const auto& [name, weight] : weights) {
    if (std::ranges::any_of(weight.shape, is_absurd) || weight.shape.size() > kMostDimensions)
      continue;
    const int64_t count = element_count(weight.shape);
    for (const int64_t place : {int64_t{0}, count - 1})
      weight.stream(place, 1, [](int64_t, std::span<const float>) {});
  }
}

Seeds safetensors_seeds(const fs::path& folder) {
  write_safetensors(folder / "seed", small_weights());
  return {read_file(folder / "seed")};
}

void parse_weight_file(std::string_view bytes, const fs::path& folder) {
  read_ends(formats::read_weight_file(put(folder / "weights", bytes)));
}

/// With two storages of zeros.
void write_torch_archive(const fs::path& path, std::string_view pickle) {
  ZipWriter zip(path);
  const std::string zeros(kStorageFloats * sizeof(float), '\0');
  for (const auto& [name, content] :
       {std::pair<const char*, std::string_view>{"m/data.pkl", pickle},
        {"m/data/0", zeros},
        {"m/data/1", zeros}}) {
    zip.begin(name, std::ssize(content));
    if (!content.empty()) zip.write(std::as_bytes(std::span(content)));
  }
  zip.finish();
}

Seeds pickle_seeds(const fs::path& folder) {
  formats::write_torch_file(folder / "seed", small_weights());
  ArchiveReader zip(folder / "seed", ArchiveReader::Kind::zip);
  std::string index(zip.next()->size, '\0');
  zip.read(index);
  return {index, read_file(folder / "seed")};
}

/// Bytes that are not a zip become the pickle inside one, where changes reach its parser.
void parse_torch_file(std::string_view bytes, const fs::path& folder) {
  if (bytes.starts_with("PK")) return parse_weight_file(bytes, folder);
  write_torch_archive(folder / "weights", bytes);
  read_ends(formats::read_weight_file(folder / "weights"));
}

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

/// A text such as "T23" stands for a tensor of the shape (2, 3).
std::string pickled_text_or_tensor(const std::string& text) {
  constexpr std::size_t kLongestTensorText = 4;
  if (!text.starts_with('T') || text.size() > kLongestTensorText) return formats::pickled(text);
  Shape shape;
  for (const char letter : text) {
    if (is_digit(letter)) shape.push_back(letter - '0');
  }
  return formats::pickled_tensor(constant_weight(shape, 0), /*number=*/0);
}

/// An optimizer's state has numbers as keys, which JSON lacks.
std::string pickled_key(const std::string& key) {
  const bool is_number = key.size() == 1 && is_digit(key.front());
  return is_number ? formats::pickled(std::stoi(key)) : formats::pickled(key);
}

std::string pickled_json(const Json& value) {
  if (value.is_number_integer()) return formats::pickled(value.get<int64_t>());
  if (value.is_string()) return pickled_text_or_tensor(value.get<std::string>());
  if (value.is_array()) {
    std::vector<std::string> items;
    for (const Json& item : value) items.push_back(pickled_json(item));
    return formats::pickled_tuple(items);
  }
  if (value.is_object()) {
    formats::PickledEntries entries;
    for (const auto& [key, item] : value.items())
      entries.emplace_back(pickled_key(key), pickled_json(item));
    return formats::pickled_dictionary(entries);
  }
  return formats::pickled(value.dump());
}

/// The files of a checkpoint of two ranks, by their keys in an input.
const std::map<std::string, std::string> kDeepSpeedFiles{
    {"model", "mp_rank_00_model_states.pt"},
    {"model0", "zero_pp_rank_0_mp_rank_00_model_states.pt"},
    {"model1", "zero_pp_rank_1_mp_rank_00_model_states.pt"},
    {"optimizer0", "zero_pp_rank_0_mp_rank_00_optim_states.pt"},
    {"optimizer1", "zero_pp_rank_1_mp_rank_00_optim_states.pt"}};

Seeds deepspeed_seeds(const fs::path& /*folder*/) {
  const std::string stage_0 =
      R"({"model":{"module":{"a":"T23","b":"T2"},"buffer_names":["b"],"global_steps":2,"skipped_steps":0,
"optimizer":{"param_groups":[{"params":[0]}],"state":{"0":{"exp_avg":"T23","exp_avg_sq":"T23"}}}}})";
  const std::string stage_2 = fmt::format(
      R"({{"model":{0},"optimizer0":{1},"optimizer1":{1}}})",
      R"({"module":{"a":"T23","b":"T3"},"param_shapes":[{"a":[2,3],"b":[3]}],"shared_params":{"c":"a"},
"dp_world_size":2,"global_steps":2,"skipped_steps":1})",
      R"({"optimizer_state_dict":{"single_partition_of_fp32_groups":["T5"],"param_alignment_paddings":[[1,0]],
"base_optimizer_state":[{"exp_avg":"T5","exp_avg_sq":"T5"}]}})");
  const std::string stage_3 = fmt::format(
      R"({{"model0":{0},"model1":{0},"optimizer0":{1},"optimizer1":{1}}})",
      R"({"module":{"a":"T0","f":"T0"},"param_shapes":[{"a":[2,3]},{"b":[3]}],"frozen_param_shapes":{"f":[5]},
"frozen_param_fragments":{"f":"T3"},"dp_world_size":2,"global_steps":2,"skipped_steps":0})",
      R"({"optimizer_state_dict":{"fp32_flat_groups":["T5"],
"optimizer_state_dict":{"state":{"0":{"exp_avg":"T5","exp_avg_sq":"T5"}}}}})");
  return {stage_0, stage_2, stage_3};
}

void parse_deepspeed(std::string_view bytes, const fs::path& parent) {
  const Json files = parse_json(bytes, "the input");
  const fs::path folder = parent / "checkpoint";
  fs::remove_all(folder);
  fs::create_directory(folder);
  for (const auto& [key, name] : kDeepSpeedFiles) {
    if (files.contains(key))
      write_torch_archive(folder / name, formats::whole_pickle(pickled_json(files.at(key))));
  }
  if (!formats::find_deepspeed_checkpoint(folder)) throw InputError("the input has no model");
  read_ends(formats::read_deepspeed_weights(folder));
  const formats::AdamState adam = formats::read_deepspeed_optimizer(folder);
  read_ends(adam.means);
  read_ends(adam.variances);
}

}  // namespace

FuzzTarget safetensors_target() {
  return {safetensors_seeds, parse_weight_file};
}

FuzzTarget torch_file_target() {
  return {pickle_seeds, parse_torch_file};
}

FuzzTarget deepspeed_target() {
  return {deepspeed_seeds, parse_deepspeed};
}

}  // namespace shardvox::tests
