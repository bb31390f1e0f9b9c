#include "engine/zero/context.h"

#include "engine/base/heartbeat.h"
#include "engine/nn/transfer.h"

namespace shardvox::zero {

Context::Context(const nn::Model& model, const Config& settings, comm::Runtime& owner)
    : Partition(model, settings, owner.device->torch().is_cuda(), owner.job.rank(),
                comm::Placement::of(owner.job.hosts())),
      runtime(owner),
      device(*owner.device),
      world(*owner.communicator),
      compute(device.compute()),
      comm_stream(world.stream()),
      io(device.io()),
      own_group(replicas > 1 ? world.split(rank / shards) : nullptr),
      across(replicas > 1 ? world.split(rank % shards) : nullptr),
      group(own_group ? *own_group : world),
      pool(device.torch(), config.poison ? &compute : nullptr),
      timeline(owner.job.trace(), compute, cuda) {
  for (const Level& level : levels) communicators_.push_back(&split_for(level));
}

comm::Communicator& Context::split_for(const Level& level) {
  comm::Communicator& enclosing = level.replicates ? *across : group;
  if (level.size == enclosing.size()) return enclosing;
  return *parts_.emplace_back(world.split(level.set_of(rank)));
}

Stash Context::allocate(Format format, int64_t count, Offload offload) {
  heartbeat();
  if (offload == Offload::disk) {
    if (!scratch) scratch.emplace(config.offload_dir);
    return {format, count, *scratch};
  }
  const int64_t bytes = format.bytes(count);
  return {format, count,
          (offload == Offload::cpu ? device.host_bytes(bytes)
                                   : at::empty({bytes}, device.options(at::kByte)))
              .zero_()};
}

void Context::on_compute(std::function<void()> task) {
  compute.enqueue([task = std::move(task)](kernels::Stream) { task(); });
}

void Context::compute_after(const device::Event& event, Site site) {
  if (!event) return;
  const auto span = timeline.enter(Trace::Lane::wait_for_ranks, "wait");
  compute.wait(event, site);
  // A GPU's span lasts until the next, and what comes before the next unit is no wait.
  if (cuda) timeline.start_gpu_span(Trace::Lane::compute, "prepare");
}

void Context::transfer(const char* name, std::function<void()> task) {
  io.enqueue([this, name, task = std::move(task)](kernels::Stream) {
    const Trace::Span span(runtime.job.trace(), Trace::Lane::offload, name);
    nn::copy_aside(device.torch(), task);
    heartbeat();
  });
}

void Context::load(const Stash& from, const at::Tensor& to) {
  transfer("read", [from, to] { from.read(to); });
}

void Context::store(const at::Tensor& from, const Stash& to) {
  transfer("write", [from, to] { to.write(from); });
}

void Context::all_gather(comm::Communicator& among, const at::Tensor& own, const at::Tensor& all) {
  const auto bytes = static_cast<int64_t>(own.nbytes());
  if (among.size() == 1 && own.const_data_ptr() == all.const_data_ptr()) return;  // it is whole
  among.all_gather(own.const_data_ptr(), all.data_ptr(), bytes);
  bytes_sent += bytes * (among.size() - 1);
}

void Context::all_gather(LevelRange among, const at::Tensor& own, const at::Tensor& all) {
  at::Tensor gathered = own;
  for (int level = among.end - 1; level >= among.first; --level) {
    const at::Tensor wider = own_part({among.first, level}, all);
    all_gather(communicator_of(level), gathered, wider);
    gathered = wider;
  }
}

at::Tensor Context::own_part(LevelRange among, const at::Tensor& all) const {
  Range range{0, all.numel()};
  for (int level = among.first; level < among.end; ++level)
    range = range.part(levels[level].position_of(rank), levels[level].size);
  return range.count == all.numel() ? all : all.narrow(0, range.begin, range.count);
}

}  // namespace shardvox::zero
