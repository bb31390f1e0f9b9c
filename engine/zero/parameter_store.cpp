#include "engine/zero/parameter_store.h"

#include "engine/base/heartbeat.h"
#include "engine/zero/schedule.h"

namespace shardvox::zero {

ParameterStore::ParameterStore(Context& context)
    : context_(context), slots_(context.blocks.size()) {
  heartbeat("allocating the parameters");
  const at::Tensor like = at::empty({0}, context.device.options(context.type));
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    const Block& block = context.blocks[index];
    const Format format = context.parameter_format(index);
    const Range range = context.parameter_range(index);
    const bool streamed = is_streamed(context.config, block);
    Slot& slot = slots_[index];
    slot.kept = streamed ? Stash(format, block, range)
                         : context.allocate(format, range.count, context.parameter_offload(index));
    slot.storage = is_transient(index) ? at::Storage(at::Storage::use_byte_size_t(),
                                                     block.size * like.element_size(),
                                                     at::DataPtr(nullptr, like.device()))
                                       : slot.kept.memory().storage();
    for (const auto& [parameter, offset] : block.members) {
      // Made by hand, since LibTorch's own ways to view a Storage check that it has memory.
      parameter->value = at::detail::make_tensor<at::TensorImpl>(at::Storage(slot.storage),
                                                                 like.key_set(), like.dtype());
      parameter->value.unsafeGetTensorImpl()->set_sizes_contiguous(parameter->shape);
      parameter->value.unsafeGetTensorImpl()->set_storage_offset(offset);
      parameter->value.requires_grad_(block.trainable);
      parameter->streamed = streamed;
      parameter->in_engine = true;
    }
  }
}

bool ParameterStore::is_transient(std::size_t block) const {
  return context_.is_fetched(block) || context_.parameter_format(block).is_quantised();
}

void ParameterStore::bind(const Slot& slot, void* memory) {
  context_.on_compute([storage = slot.storage, memory] {
    storage.set_data_ptr_noswap({memory, storage.device()});
  });
}

void ParameterStore::fetch(std::size_t block) {
  Slot& slot = slots_[block];
  if (!context_.is_fetched(block)) return;
  slot.fetches += 1;
  if (slot.fetches > 1) return;
  slot.gathered = context_.pool.take(slot.kept.format().bytes(context_.blocks[block].size));
  if (context_.blocks[block].resident) {
    context_.comm_stream.follow(
        context_.compute);  // the shard's last update, and the buffer's last user
    context_.all_gather(fetched_levels(block), slot.kept.memory(), slot.gathered);
    slot.ready = context_.comm_stream.record();
    return;
  }
  context_.io.follow(context_.compute);
  context_.load(slot.kept, context_.own_part(fetched_levels(block), slot.gathered));
  slot.loading = context_.io.record();
  // A GPU's stream would make the host wait here, before it has queued the unit in between.
  if (!context_.cuda) gather_loaded(block);
}

void ParameterStore::gather_loaded(std::size_t block) {
  Slot& slot = slots_[block];
  context_.comm_stream.wait(*slot.loading);
  slot.loading.reset();
  const LevelRange among = fetched_levels(block);
  context_.all_gather(among, context_.own_part(among, slot.gathered), slot.gathered);
  slot.ready = context_.comm_stream.record();
}

void ParameterStore::acquire(std::size_t block) {
  Slot& slot = slots_[block];
  if (slot.loading) gather_loaded(block);
  context_.compute_after(slot.ready);
  slot.ready = nullptr;
  if (!is_transient(block)) return;
  slot.acquires += 1;
  if (slot.acquires > 1) return;

  const at::Tensor& stored = slot.gathered.defined() ? slot.gathered : slot.kept.memory();
  const Format format = slot.kept.format();
  if (!format.is_quantised()) return bind(slot, stored.data_ptr());
  const int64_t count = context_.blocks[block].size;
  slot.decoded = context_.pool.take(Format{format.type}.bytes(count));
  context_.compute.run(
      kernels::Dequantise{stored.data_ptr<std::uint8_t>(),
                          {slot.decoded.data_ptr(), device::kernel_type(format.type)},
                          count / kernels::kGroup,
                          format.quantisation});
  bind(slot, slot.decoded.data_ptr());
}

void ParameterStore::release(std::size_t block) {
  Slot& slot = slots_[block];
  if (!is_transient(block)) return;
  slot.acquires -= 1;
  if (slot.acquires == 0) {
    bind(slot, nullptr);
    context_.pool.give(slot.decoded);
  }
  undo_fetch(block);
}

void ParameterStore::keep_gathered(std::size_t block) {
  fetch(block);
  if (slots_[block].loading) gather_loaded(block);
}

void ParameterStore::undo_fetch(std::size_t block) {
  if (!context_.is_fetched(block)) return;
  Slot& slot = slots_[block];
  slot.fetches -= 1;
  if (slot.fetches == 0) context_.pool.give(slot.gathered);
}

void ParameterStore::publish(std::size_t block) {
  const LevelRange among{context_.blocks[block].depth, context_.shard_levels};
  if (!context_.config.shards_optimizer() || among.first == among.end) return;
  Slot& slot = slots_[block];
  context_.comm_stream.follow(context_.compute);
  context_.all_gather(among, context_.own_part(among, slot.kept.memory()), slot.kept.memory());
  slot.ready = context_.comm_stream.record();
}

}  // namespace shardvox::zero
