#include "engine/comm/communicator.h"

namespace shardvox::comm {
namespace {

class StagedCommunicator final : public Communicator {
 public:
  StagedCommunicator(std::unique_ptr<Communicator> host, const device::Device& device,
                     std::shared_ptr<device::Stream> stream)
      : host_(std::move(host)), device_(device), stream_(std::move(stream)) {}

  int rank() const override { return host_->rank(); }
  int size() const override { return host_->size(); }
  device::Stream& stream() override { return *stream_; }
  void synchronize(const device::Event& event) override { device::synchronize(event); }
  std::unique_ptr<Communicator> split(int group) override {
    return make_staged_communicator(host_->split(group), device_, stream_);
  }

  void all_gather(const void* own, void* all, int64_t bytes) override {
    const auto [in, out] = stage(own, bytes, bytes * size());
    host_->all_gather(in, out, bytes);
    // In place, a rank's own row may be being read, as by a snapshot.
    const bool in_place = own == static_cast<std::byte*>(all) + rank() * bytes;
    in_place ? deliver_others(all, out, bytes) : deliver(all, out, bytes * size());
  }

  void all_to_all(const void* send, void* receive, int64_t bytes) override {
    const auto [in, out] = stage(send, bytes * size(), bytes * size());
    host_->all_to_all(in, out, bytes);
    deliver_others(receive, out, bytes);
  }

  void reduce_scatter(const float* all, float* sum, int64_t count) override {
    const auto [in, out] = stage(all, 4 * count * size(), 4 * count);
    host_->reduce_scatter(reinterpret_cast<float*>(in), reinterpret_cast<float*>(out), count);
    deliver(sum, out, 4 * count);
  }

  void all_reduce(double* values, int count) override {
    std::byte* staged = stage(values, 8 * int64_t{count}, 0).first;
    host_->all_reduce(reinterpret_cast<double*>(staged), count);
    deliver(values, staged, 8 * int64_t{count});
  }

 private:
  /// The input in host memory, and room for the output.
  std::pair<std::byte*, std::byte*> stage(const void* input, int64_t bytes, int64_t output_bytes) {
    if (!memory_.defined() || memory_.numel() < bytes + output_bytes) {
      synchronize(stream_->record());  // the last result may still be leaving
      memory_ = at::empty({bytes + output_bytes}, device_.host_options(at::kByte));
    }
    auto* start = static_cast<std::byte*>(memory_.data_ptr());
    device::copy(*stream_, start, input, bytes);
    synchronize(stream_->record());
    return {start, start + bytes};
  }

  void deliver(void* to, const std::byte* from, int64_t bytes) {
    host_->synchronize(host_->stream().record());
    device::copy(*stream_, to, from, bytes);
  }

  /// Every rank's row of `bytes` but this one's.
  void deliver_others(void* to, const std::byte* from, int64_t bytes) {
    const int64_t after = (rank() + 1) * bytes;
    deliver(to, from, rank() * bytes);
    deliver(static_cast<std::byte*>(to) + after, from + after, bytes * size() - after);
  }

  std::unique_ptr<Communicator> host_;
  const device::Device& device_;
  std::shared_ptr<device::Stream> stream_;
  at::Tensor memory_;
};

}  // namespace

std::unique_ptr<Communicator> make_staged_communicator(std::unique_ptr<Communicator> host,
                                                       const device::Device& device,
                                                       std::shared_ptr<device::Stream> stream) {
  return std::make_unique<StagedCommunicator>(std::move(host), device, std::move(stream));
}

}  // namespace shardvox::comm
