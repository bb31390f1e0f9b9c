#include "engine/zero/parameter_store.h"

namespace shardvox::zero {

ParameterStore::ParameterStore(Context& context)
    : context_(context), slots_(context.blocks.size()) {
  const at::TensorOptions options = context.runtime.device->options(context.type);
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    const Block& block = context.blocks[index];
    Slot& slot = slots_[index];
    slot.resident = context.zeros(resident_range(index).count, context.type);
    slot.storage = slot.resident.storage();
    if (context.config.shards_parameters()) {
      slot.storage =
          at::Storage(at::Storage::use_byte_size_t(), block.size * slot.resident.element_size(),
                      at::DataPtr(nullptr, options.device()));
    }
    for (const auto& [parameter, offset] : block.members) {
      // Made by hand, since LibTorch's own ways to view a Storage check that it has memory.
      parameter->value = at::detail::make_tensor<at::TensorImpl>(
          at::Storage(slot.storage), slot.resident.key_set(), slot.resident.dtype());
      parameter->value.unsafeGetTensorImpl()->set_sizes_contiguous(parameter->shape);
      parameter->value.unsafeGetTensorImpl()->set_storage_offset(offset);
      parameter->value.requires_grad_(block.trainable);
    }
  }
}

Range ParameterStore::resident_range(std::size_t block) const {
  return context_.config.shards_parameters() ? context_.shard(block)
                                             : context_.blocks[block].whole();
}

void ParameterStore::fetch(std::size_t block) {
  Slot& slot = slots_[block];
  if (!context_.config.shards_parameters() || slot.fetches++ > 0) return;
  slot.gathered = context_.pool.take(context_.blocks[block].size, context_.type);
  slot.storage.set_data_ptr_noswap({slot.gathered.data_ptr(), slot.gathered.device()});
  context_.comm_after_compute();  // the shard's last update, and the buffer's last user
  context_.all_gather(slot.resident, slot.gathered);
  slot.ready = context_.comm.stream().record();
}

void ParameterStore::acquire(std::size_t block) {
  context_.compute_after(std::exchange(slots_[block].ready, nullptr));
}

void ParameterStore::release(std::size_t block) {
  Slot& slot = slots_[block];
  if (!context_.config.shards_parameters() || --slot.fetches > 0) return;
  slot.storage.set_data_ptr_noswap({nullptr, slot.gathered.device()});
  slot.gathered.reset();
}

void ParameterStore::publish() {
  if (!context_.config.shards_optimizer() || context_.config.shards_parameters()) return;
  context_.comm_after_compute();
  for (std::size_t block = 0; block < slots_.size(); ++block) {
    if (!context_.blocks[block].trainable) continue;
    Slot& slot = slots_[block];
    context_.all_gather(part(slot.resident, context_.shard(block)), slot.resident);
    slot.ready = context_.comm.stream().record();
  }
}

int64_t ParameterStore::bytes() const {
  int64_t total = 0;
  for (const Slot& slot : slots_) total += static_cast<int64_t>(slot.resident.nbytes());
  return total;
}

}  // namespace shardvox::zero
