#include "engine/comm/communicator.h"

namespace shardvox::comm {
namespace {

class LoneCommunicator final : public Communicator {
 public:
  explicit LoneCommunicator(std::shared_ptr<device::Stream> stream) : stream_(std::move(stream)) {}

  int rank() const override { return 0; }
  int size() const override { return 1; }
  device::Stream& stream() override { return *stream_; }
  void synchronize(const device::Event& event) override { device::synchronize(event); }
  std::unique_ptr<Communicator> split(int /*group*/) override {
    return make_lone_communicator(stream_);
  }

  void all_gather(const void* own, void* all, int64_t bytes) override {
    if (own != all) device::copy(*stream_, all, own, bytes);
  }
  void all_to_all(const void* /*send*/, void* /*receive*/, int64_t /*bytes*/) override {}
  void reduce_scatter(const float* all, float* sum, int64_t count) override {
    all_gather(all, sum, count * int64_t{sizeof(float)});
  }
  void all_reduce(double* /*values*/, int /*count*/) override {}

 private:
  std::shared_ptr<device::Stream> stream_;
};

}  // namespace

std::unique_ptr<Communicator> make_lone_communicator(std::shared_ptr<device::Stream> stream) {
  return std::make_unique<LoneCommunicator>(std::move(stream));
}

}  // namespace shardvox::comm
