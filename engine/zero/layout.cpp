#include "engine/zero/layout.h"

#include <algorithm>
#include <map>

namespace shardvox::zero {
namespace {

int64_t round_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// Parameters that must stay together.
using Run = std::vector<nn::Parameter*>;

int64_t padded_size(const Run& run) {
  int64_t size = 0;
  for (const nn::Parameter* parameter : run) size += parameter->count();
  return round_up(size, kAlignment);
}

void append(Block& block, const Run& run) {
  for (nn::Parameter* parameter : run) {
    block.members.push_back({parameter, block.size});
    block.size += parameter->count();
  }
  block.size = round_up(block.size, kAlignment);
}

/// Fills the blocks of one kind, frozen in one quantisation or trainable.
class Filler {
 public:
  Filler(std::vector<Block>& blocks, bool trainable, kernels::Quantisation quantisation,
         bool aligned, int64_t capacity)
      : blocks_(blocks),
        trainable_(trainable),
        quantisation_(quantisation),
        aligned_(aligned),
        capacity_(capacity) {}

  void add_unit(const std::vector<nn::Parameter*>& parameters) {
    std::vector<Run> runs;
    for (nn::Parameter* parameter : parameters) {
      if (parameter->trainable != trainable_ ||
          (!trainable_ && parameter->quantisation != quantisation_))
        continue;
      if (runs.empty() || parameter->follows != runs.back().back() ||
          (aligned_ && parameter->follows->count() % kAlignment != 0))
        runs.emplace_back();
      runs.back().push_back(parameter);
    }
    int64_t total = 0;
    for (const Run& run : runs) total += padded_size(run);
    // A unit that straddled two blocks would keep both in memory.
    if (total > 0) make_room(total);
    for (const Run& run : runs) {
      make_room(padded_size(run));
      append(blocks_[*open_], run);
    }
  }

 private:
  void make_room(int64_t size) {
    if (open_ && (blocks_[*open_].size == 0 || blocks_[*open_].size + size <= capacity_)) return;
    open_ = blocks_.size();
    blocks_.push_back({.trainable = trainable_, .quantisation = quantisation_});
  }

  std::vector<Block>& blocks_;
  bool trainable_;
  kernels::Quantisation quantisation_;
  bool aligned_;
  int64_t capacity_;
  std::optional<std::size_t> open_;
};

}  // namespace

std::vector<ParameterSlice> Block::pieces(Range range) const {
  std::vector<ParameterSlice> found;
  for (const auto& [parameter, offset] : members) {
    const int64_t begin = std::max(offset, range.begin);
    const int64_t end = std::min(offset + parameter->count(), range.begin + range.count);
    if (begin < end)
      found.push_back(
          {parameter, parameter->first + begin - offset, begin - range.begin, end - begin});
  }
  return found;
}

void Block::read(int64_t begin, std::span<float> to,
                 const std::function<const Weight&(const nn::Parameter&)>& source) const {
  int64_t filled = 0;
  for (const ParameterSlice& piece : pieces({begin, std::ssize(to)})) {
    std::ranges::fill(to.subspan(filled, piece.offset - filled), 0);
    source(*piece.parameter).read(piece.first, to.subspan(piece.offset, piece.count));
    filled = piece.offset + piece.count;
  }
  std::ranges::fill(to.subspan(filled), 0);
}

std::vector<Block> lay_out(const nn::Model& model, int64_t bucket_elements, int ranks,
                           bool quantised_moments) {
  std::map<const nn::Parameter*, int> users;
  for (const nn::Unit& unit : model.units()) {
    for (const nn::Unit::Use& use : unit.uses) ++users[use.parameter];
  }
  std::vector<Block> blocks;
  using kernels::Quantisation;
  std::array fillers{
      Filler(blocks, /*trainable=*/false, Quantisation::none, /*aligned=*/false, bucket_elements),
      Filler(blocks, /*trainable=*/false, Quantisation::int8, /*aligned=*/true, bucket_elements),
      Filler(blocks, /*trainable=*/false, Quantisation::nf4, /*aligned=*/true, bucket_elements),
      Filler(blocks, /*trainable=*/true, Quantisation::none, /*aligned=*/quantised_moments,
             bucket_elements)};
  for (const nn::Unit& unit : model.units()) {
    std::vector<nn::Parameter*> own;
    for (const nn::Unit::Use& use : unit.uses) {
      const int count = users[use.parameter];
      users[use.parameter] = 0;  // its first user places it
      if (count == 1) own.push_back(use.parameter);
      if (count > 1) {
        blocks.push_back({.trainable = use.parameter->trainable, .shared = true});
        append(blocks.back(), {use.parameter});
      }
    }
    for (Filler& filler : fillers) filler.add_unit(own);
  }
  for (Block& block : blocks) block.size = round_up(block.size, kAlignment * ranks);
  return blocks;
}

}  // namespace shardvox::zero
