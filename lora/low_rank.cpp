#include "lora/low_rank.h"

#include <cmath>

#include "engine/base/hash.h"
#include "engine/nn/product.h"

namespace shardvox::lora {
namespace {

using nn::cast;
using nn::multiply_into;
using Part = LowRank::Part;
using Parts = std::span<const Part>;

/// Indices in what forward() saves.
enum Saved : std::uint8_t { kLow, kRowKeys, kFirstBits };

/// Cuts `parts` into groups of at most `most`, and between any two that `joins` refuses.
template <class Joins>
std::vector<Parts> group_parts(Parts parts, std::size_t most, Joins joins) {
  std::vector<Parts> groups;
  std::size_t first = 0;
  for (std::size_t end = 1; end <= parts.size(); ++end) {
    if (end < parts.size() && end - first < most && joins(parts[end - 1], parts[end])) continue;
    groups.push_back(parts.subspan(first, end - first));
    first = end;
  }
  return groups;
}

bool stacks_with(const nn::Parameter& before, const nn::Parameter& after) {
  return before.shape == after.shape && nn::adjoins(before, after);
}

/// An operand of a group's product: one matrix for each part, `step` elements apart. It is cut from
/// its tensor by one call, since every view takes time on the host that a GPU waits for.
struct Matrices {
  const at::Tensor& tensor;
  int64_t offset;
  int64_t count;
  int64_t step;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;

  at::Tensor plain() const { return view({rows, columns}, {row_stride, 1}); }
  at::Tensor transposed() const { return view({columns, rows}, {1, row_stride}); }

 private:
  at::Tensor view(std::array<int64_t, 2> sizes, std::array<int64_t, 2> strides) const {
    const int64_t start = tensor.storage_offset() + offset;
    if (count == 1) return tensor.as_strided(sizes, strides, start);
    return tensor.as_strided({count, sizes[0], sizes[1]}, {step, strides[0], strides[1]}, start);
  }
};

/// Whole matrices that lie back to back, from the start of `tensor`.
Matrices stacked(const at::Tensor& tensor, Parts group) {
  const int64_t rows = tensor.size(-2);
  const int64_t columns = tensor.size(-1);
  return {.tensor = tensor,
          .offset = 0,
          .count = std::ssize(group),
          .step = rows * columns,
          .rows = rows,
          .columns = columns,
          .row_stride = columns};
}

/// Bands of `width` columns of `matrix`, side by side from column `first`.
Matrices bands(const at::Tensor& matrix, int64_t first, int64_t width, Parts group) {
  return {.tensor = matrix,
          .offset = first,
          .count = std::ssize(group),
          .step = width,
          .rows = matrix.size(0),
          .columns = width,
          .row_stride = matrix.stride(0)};
}

Matrices in_output(const at::Tensor& y, Parts group) {
  return bands(y, group.front().column, group.front().up->shape[0], group);
}

Matrices in_low(const at::Tensor& low, Parts group) {
  return bands(low, group.front().low_column, group.front().up->shape[1], group);
}

}  // namespace

LowRank::LowRank(nn::Model& model, const nn::Linear& linear, const std::vector<std::size_t>& parts,
                 const Spec& spec, bool frozen)
    : dropout_(frozen ? 0 : spec.dropout) {
  const auto add = [&](const std::string& name, Weight initial, const nn::Parameter* follows) {
    nn::Parameter& parameter = model.add_parameter(linear.unit(), name, std::move(initial));
    parameter.adapter = true;
    parameter.trainable = !frozen;
    parameter.follows = follows;
    return parameters_.emplace_back(&parameter);
  };
  const int64_t inputs = linear.inputs().front();
  const double bound = 1 / std::sqrt(static_cast<double>(inputs));
  for (const std::size_t part : parts) {
    const std::string& layer = linear.parts()[part].name;
    const std::string name = layer + (frozen ? kFirstDown : kDown);
    const Shape shape{spec.rank_of(layer), inputs};
    downs_.push_back(add(name,
                         frozen ? constant_weight(shape, 0) : model.random(name, shape, bound),
                         downs_.empty() ? nullptr : downs_.back()));
  }
  for (const std::size_t part : parts) {
    const nn::Linear::Part& own = linear.parts()[part];
    const int64_t rank = spec.rank_of(own.name);
    nn::Parameter* up =
        add(own.name + (frozen ? kFirstUp : kUp), constant_weight({own.outputs, rank}, 0),
            parts_.empty() ? nullptr : parts_.back().up);
    parts_.push_back({.down = downs_[parts_.size()],
                      .up = up,
                      .column = linear.column(part),
                      .low_column = total_rank_,
                      .scale = (frozen ? -1 : 1) * spec.scale_of(own.name),
                      .dropout_key = hash(own.name)});
    total_rank_ += rank;
  }
}

std::vector<LowRank::Group> LowRank::up_groups() const {
  return group_parts(parts_, parts_.size(), [](const Part& before, const Part& after) {
    return stacks_with(*before.up, *after.up) && before.scale == after.scale &&
           before.column + before.up->shape[0] == after.column;
  });
}

std::vector<LowRank::Group> LowRank::dropout_groups() const {
  return group_parts(parts_, nn::Dropout::kMostMasks, [](const Part& before, const Part& after) {
    return stacks_with(*before.down, *after.down);
  });
}

nn::Dropout LowRank::dropout_of(Group group, const at::Tensor& row_keys) const {
  std::vector<std::uint64_t> keys;
  for (const Part& part : group) keys.push_back(part.dropout_key);
  return {row_keys, std::move(keys), dropout_};
}

std::optional<nn::Dropout> LowRank::input_dropout(const at::Tensor& row_keys) const {
  if (dropout_ == 0 || !row_keys.defined()) return std::nullopt;
  return dropout_of(dropout_groups().front(), row_keys);
}

nn::Tensors LowRank::forward(const nn::Activation& x, const at::Tensor& y,
                             const at::Tensor& row_keys) const {
  const nn::BelowAutograd plain;
  const at::ScalarType type = y.scalar_type();
  const at::Tensor low = at::empty({y.size(0), total_rank_}, y.options());
  nn::Tensors saved{low};
  if (dropout_ > 0 && row_keys.defined()) {
    saved.push_back(row_keys);
    for (const Group group : dropout_groups()) {
      nn::Dropout dropout = dropout_of(group, row_keys);
      if (x.dropout && x.dropout->keys == dropout.keys) {
        dropout = *x.dropout;
      } else {
        dropout.apply(x.value);
      }
      multiply_into(in_low(low, group).plain(), 0, stacked(dropout.copies, group).plain(),
                    cast(stacked(group.front().down->value, group).transposed(), type));
      saved.push_back(dropout.bits);
    }
  } else {
    for (const nn::Stack& down : nn::Stack::of(downs_))
      nn::multiply_by_weight(down.columns_of(low), 0, x.value, down.value());
  }
  for (const Group group : up_groups()) {
    multiply_into(in_output(y, group).plain(), 1, in_low(low, group).plain(),
                  cast(stacked(group.front().up->value, group).transposed(), type),
                  group.front().scale);
  }
  return saved;
}

void LowRank::backward(nn::SavedInput& x, const nn::Tensors& saved, const at::Tensor& dy,
                       const at::Tensor& dx) const {
  const nn::BelowAutograd plain;
  const at::Tensor& low = saved[kLow];
  const at::Tensor dlow = at::empty(low.sizes(), low.options());
  for (const Group group : up_groups()) {
    const nn::Parameter& up = *group.front().up;
    const double scale = group.front().scale;
    multiply_into(in_low(dlow, group).plain(), 0, in_output(dy, group).plain(),
                  cast(stacked(up.value, group).plain(), dy.scalar_type()), scale);
    if (up.trainable) {
      multiply_into(stacked(up.gradient, group).plain(), 1, in_output(dy, group).transposed(),
                    in_low(low, group).plain(), scale);
    }
  }
  const bool has_dropout = saved.size() > kRowKeys;
  has_dropout ? down_backward_with_dropout(x, saved, dlow, dx) : down_backward(x, dlow, dx);
}

void LowRank::down_backward(nn::SavedInput& x, const at::Tensor& dlow, const at::Tensor& dx) const {
  for (const nn::Stack& down : nn::Stack::of(downs_)) {
    const at::Tensor own = down.columns_of(dlow);
    if (down.trainable())
      x.use([=](const at::Tensor& input) { multiply_into(down.gradient(), 1, own.t(), input); });
    if (dx.defined()) multiply_into(dx, 1, own, cast(down.value(), dlow.scalar_type()));
  }
}

void LowRank::down_backward_with_dropout(nn::SavedInput& x, const nn::Tensors& saved,
                                         const at::Tensor& dlow, const at::Tensor& dx) const {
  std::size_t bits = kFirstBits;
  for (const Group group : dropout_groups()) {
    const nn::Parameter& down = *group.front().down;
    nn::Dropout dropout = dropout_of(group, saved[kRowKeys]);
    dropout.bits = saved[bits++];
    dropout.copies = at::empty({std::ssize(group), dlow.size(0), down.shape[1]}, dlow.options());
    dropout.dx = dx;
    const at::Tensor by_part = stacked(dropout.copies, group).plain();
    // One kernel adds these gradients to dx, and leaves the masked inputs in their place.
    if (dx.defined()) {
      multiply_into(by_part, 0, in_low(dlow, group).plain(),
                    cast(stacked(down.value, group).plain(), dlow.scalar_type()));
    }
    x.use(std::move(dropout), [=, &down](const at::Tensor& /*input*/) {
      if (!down.trainable) return;
      multiply_into(stacked(down.gradient, group).plain(), 1, in_low(dlow, group).transposed(),
                    by_part);
    });
  }
}

}  // namespace shardvox::lora
