// The buffers of Shardvox's own kernels. Each takes its op's struct as its first argument.
#include "tests/dry_gpu/own_kernels.h"

#include <algorithm>

#include "kernels/adamw.h"
#include "kernels/bias.h"
#include "kernels/cached_attention.h"
#include "kernels/dropout.h"
#include "kernels/norm.h"
#include "kernels/pack.h"
#include "kernels/quantise.h"
#include "kernels/rope.h"
#include "kernels/softmax_slice.h"
#include "kernels/sum_chunks.h"
#include "kernels/sum_rows.h"
#include "kernels/swiglu.h"
#include "tests/dry_gpu/gpu.h"

namespace dry_gpu {
namespace {

using namespace shardvox::kernels;
using std::int64_t;
using Accesses = std::vector<Access>;

// These count elements, and take a null buffer as an optional one that is absent.
Access in(Input buffer, int64_t count) {
  return reads(buffer.data, buffer.data == nullptr ? 0 : count * size_of(buffer.type));
}

Access out(Output buffer, int64_t count) {
  return writes(buffer.data, in(buffer, count).bytes);
}

template <class T>
Access in(const T* buffer, int64_t count) {
  return reads(buffer, buffer == nullptr ? 0 : count * int64_t{sizeof(T)});
}

template <class T>
Access out(T* buffer, int64_t count) {
  return writes(buffer, in(buffer, count).bytes);
}

/// From the first element of strided rows to the last.
int64_t extent(int64_t rows, int64_t stride, int64_t width) {
  return (rows - 1) * stride + width;
}

Accesses of(const AdamW& op) {
  return {out(op.weight, op.count),   in(op.gradient, op.count), out(op.mean, op.count),
          out(op.variance, op.count), out(op.copy, op.count),    in(op.norm, 1)};
}

Accesses of(const FillBias& op) {
  const int64_t all = op.rows * op.width;
  return {in(op.bias, op.width), out(op.y, all)};
}

Accesses of(const BiasGelu& op) {
  const int64_t all = op.rows * op.width;
  return {in(op.x, all), in(op.bias, op.width), out(op.y, all)};
}

Accesses of(const BiasGeluBackward& op) {
  const int64_t all = op.rows * op.width;
  return {in(op.x, all), in(op.bias, op.width), in(op.dy, all), out(op.dx, all)};
}

/// Without the caches, whose addresses are in a table on the device.
Accesses of(const CachedAttention& op) {
  const int64_t width = op.heads * op.head_size;
  const int64_t kv_width = op.kv_heads * op.head_size;
  return {in(op.q, extent(op.rows, op.q_stride, width)),
          in(op.k, extent(op.rows, op.k_stride, kv_width)),
          in(op.v, extent(op.rows, op.v_stride, kv_width)), out(op.out, op.rows * width),
          in(op.sequences, op.rows)};
}

Accesses of(const Dequantise& op) {
  return {in(op.from, op.groups * group_bytes(op.quantisation)), out(op.to, op.groups * kGroup)};
}

Accesses of(const MultiDropout& op) {
  const DropoutMasks& masks = op.masks;
  const int64_t all = masks.elements();
  return {in(op.x, all), out(op.y, masks.count * all), out(op.dx, all),
          in(masks.row_keys, masks.rows),
          out(masks.bits, masks.count * masks.rows * masks.row_bytes())};
}

Accesses both(const Accesses& first, Accesses second) {
  std::ranges::copy(first, std::back_inserter(second));
  return second;
}

Accesses of(const Norm& op) {
  const int64_t all = op.rows * op.width;
  return both(of(op.dropout), {in(op.x, all), in(op.weight, op.width), in(op.bias, op.width),
                               out(op.y, all), out(op.sum, all), in(op.branch, all),
                               out(op.mean, op.rows), out(op.inverse_rms, op.rows)});
}

Accesses of(const NormBackward& op) {
  const int64_t all = op.rows * op.width;
  return both(of(op.rebuild), {in(op.x, all), in(op.weight, op.width), in(op.mean, op.rows),
                               in(op.inverse_rms, op.rows), in(op.dy, all), in(op.dresidual, all),
                               out(op.dx, all), out(op.scratch, NormBackward::kParts * op.width)});
}

Accesses of(const Pack& op) {
  return {in(op.from, op.count), out(op.to, op.count)};
}

Accesses of(const QkRope& op) {
  const int64_t width = op.heads() * op.head_size();
  return {in(op.x, extent(op.rows, op.x_stride, width)),
          out(op.y, extent(op.rows, op.y_stride, width)),
          in(op.cos, op.rows * op.half),
          in(op.sin, op.rows * op.half),
          in(op.q_weight, op.head_size()),
          in(op.k_weight, op.head_size()),
          out(op.inverse_rms, op.rows * op.heads())};
}

Accesses of(const QkRopeBackward& op) {
  const QkRope& rope = op.forward;
  const int64_t per_head = rope.rows * rope.head_size();
  Accesses all = of(rope);
  all.insert(all.end(),
             {in(op.dq, rope.q_heads * per_head), in(op.dk, rope.k_heads * per_head),
              in(op.dv, rope.k_heads * per_head), out(op.dx, op.heads() * per_head),
              out(op.scratch, rope.heads() * QkRopeBackward::kParts * rope.head_size())});
  return all;
}

Accesses of(const Quantise& op) {
  return {in(op.from, op.groups * kGroup), out(op.to, op.groups * group_bytes(op.quantisation))};
}

Accesses of(const SoftmaxSlice& op) {
  const int64_t all = op.rows * op.width;
  return {in(op.logits, all),
          in(op.targets, op.rows),
          out(op.others, all),
          out(op.log_sum, op.rows),
          out(op.picked, op.rows),
          out(op.rival, op.rows),
          out(op.other_rows, op.rows * op.hidden),
          out(op.target_rows, op.rows * op.hidden),
          in(op.table, op.width * op.hidden)};
}

Accesses of(const SoftmaxSliceBackward& op) {
  const int64_t all = op.rows * op.width;
  return {in(op.logits, all),       in(op.targets, op.rows), in(op.log_sum, op.rows),
          in(op.dlog_sum, op.rows), in(op.dpicked, op.rows), out(op.dlogits, all)};
}

Accesses of(const SumChunks& op) {
  Accesses all{out(op.sum, op.count), out(op.squares, SumChunks::kPartialSums)};
  for (int rank = 0; rank < op.ranks; ++rank) all.push_back(in(op.chunk(rank), op.count));
  return all;
}

Accesses of(const SumRows& op) {
  return {in(op.x, extent(op.rows, op.stride, op.width)), out(op.sum, op.width),
          out(op.scratch, SumRows::kParts * op.width)};
}

Accesses of(const SwiGlu& op) {
  const int64_t all = op.rows * op.width;
  return both(of(op.dropout), {in(op.x, 2 * all), out(op.y, all)});
}

Accesses of(const SwiGluBackward& op) {
  const int64_t all = op.rows * op.width;
  return both(of(op.rebuild), {in(op.x, 2 * all), in(op.dy, all), out(op.dx, 2 * all)});
}

Accesses of(const TotalSquares& op) {
  return {out(op.partial_sums, op.count), out(op.totals, 1)};
}

template <class Op>
Accesses read_op(const void* op) {
  return of(*static_cast<const Op*>(op));
}

}  // namespace

AccessReader access_reader(std::string_view kernel) {
  const std::map<std::string_view, AccessReader> by_op{
      {"AdamW", read_op<AdamW>},
      {"FillBias", read_op<FillBias>},
      {"BiasGelu", read_op<BiasGelu>},
      {"BiasGeluBackward", read_op<BiasGeluBackward>},
      {"CachedAttention", read_op<CachedAttention>},
      {"Dequantise", read_op<Dequantise>},
      {"MultiDropout", read_op<MultiDropout>},
      {"Norm", read_op<Norm>},
      {"NormBackward", read_op<NormBackward>},
      {"Pack", read_op<Pack>},
      {"QkRope", read_op<QkRope>},
      {"QkRopeBackward", read_op<QkRopeBackward>},
      {"Quantise", read_op<Quantise>},
      {"SoftmaxSlice", read_op<SoftmaxSlice>},
      {"SoftmaxSliceBackward", read_op<SoftmaxSliceBackward>},
      {"SumChunks", read_op<SumChunks>},
      {"SumRows", read_op<SumRows>},
      {"SwiGlu", read_op<SwiGlu>},
      {"SwiGluBackward", read_op<SwiGluBackward>},
      {"TotalSquares", read_op<TotalSquares>}};
  constexpr std::string_view kFirstArgument = "(shardvox::kernels::";
  const std::size_t found = kernel.find(kFirstArgument);
  if (found == std::string_view::npos) return {};
  const std::string_view rest = kernel.substr(found + kFirstArgument.size());
  const auto reader = by_op.find(rest.substr(0, rest.find_first_of(",)")));
  if (reader == by_op.end()) fault(fmt::format("{} lacks the buffers of {}", __FILE__, kernel));
  return reader->second;
}

}  // namespace dry_gpu
