#include <cstring>

#include "engine/comm/communicator.h"
#include "engine/comm/transfers.h"

namespace shardvox::comm {
namespace {

using std::int64_t;

/// The large collectives are direct exchanges: MPI's own non-blocking ones count in int and copy
/// through buffers that they allocate on each call.
class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(Job& job) : job_(job) {}

  int rank() const override { return job_.rank(); }
  int size() const override { return job_.size(); }
  device::Stream& stream() override { return job_.stream(); }
  void synchronize(const device::Event& event) override { device::synchronize(event); }

  void all_gather(const void* own, void* all, int64_t bytes) override {
    queue("all-gather", [=, this](Transfers& transfers) {
      exchange(transfers, own, 0, all, bytes);
      std::byte* row = static_cast<std::byte*>(all) + rank() * bytes;
      if (row != own && bytes > 0) std::memcpy(row, own, bytes);
    });
  }

  void all_to_all(const void* send, void* receive, int64_t bytes) override {
    queue("all-to-all",
          [=, this](Transfers& transfers) { exchange(transfers, send, bytes, receive, bytes); });
  }

  void reduce_scatter(const float* all, float* sum, int64_t count) override {
    if (count > INT32_MAX / size())
      throw std::length_error(
          "a bucket is too large for MPI's reduce-scatter; set zero.reduce=all_to_all");
    queue("reduce-scatter", [=, this](Transfers& transfers) {
      if (size() == 1) {
        std::copy_n(all, count, sum);
      } else if (count > 0) {
        MPI_Ireduce_scatter_block(all, sum, static_cast<int>(count), MPI_FLOAT, MPI_SUM,
                                  MPI_COMM_WORLD, transfers.add());
      }
    });
  }

  void all_reduce(double* values, int count) override {
    if (size() == 1) return;
    queue("all-reduce", [=](Transfers& transfers) {
      MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD,
                     transfers.add());
    });
  }

 private:
  void queue(const char* name, std::function<void(Transfers&)> start) {
    job_.stream().enqueue([this, name, start = std::move(start)](kernels::Stream) {
      const Trace::Span span(job_.trace(), Trace::Lane::transfer, name);
      Transfers transfers;
      start(transfers);
      job_.complete(transfers, true);
    });
  }

  /// Sends rank r the bytes at `send` + r * `stride`. Each rank starts with a different peer.
  void exchange(Transfers& transfers, const void* send, int64_t stride, void* receive,
                int64_t bytes) const {
    for (int distance = 1; distance < size(); ++distance) {
      const int from = (rank() + size() - distance) % size();
      const int to = (rank() + distance) % size();
      transfers.send(static_cast<const std::byte*>(send) + to * stride, bytes, to);
      transfers.receive(static_cast<std::byte*>(receive) + from * bytes, bytes, from);
    }
  }

  Job& job_;
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator(Job& job) {
  return std::make_unique<MpiCommunicator>(job);
}

}  // namespace shardvox::comm
