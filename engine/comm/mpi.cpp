#include <cstring>
#include <numeric>

#include "engine/comm/communicator.h"
#include "engine/comm/transfers.h"

namespace shardvox::comm {
namespace {

using std::int64_t;

/// The large collectives are direct exchanges: MPI's own non-blocking ones count in int and copy
/// through buffers that they allocate on each call.
class MpiCommunicator final : public Communicator {
 public:
  /// `members` are ranks of the job, and `handle` is MPI's communicator of them.
  MpiCommunicator(Job& job, std::vector<int> members, MPI_Comm handle)
      : job_(job),
        members_(std::move(members)),
        handle_(handle),
        rank_(static_cast<int>(std::ranges::find(members_, job.rank()) - members_.begin())) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(members_.size()); }
  std::unique_ptr<Communicator> split(int group) override {
    std::vector<int> members;
    const std::vector<std::string> groups = job_.all_gather(std::to_string(group));
    std::ranges::copy_if(members_, std::back_inserter(members),
                         [&](int rank) { return groups[rank] == groups[job_.rank()]; });
    MPI_Comm part = handle_;  // MPI_Finalize() frees it
    if (size() > 1)
      stream().enqueue(
          [&](kernels::Stream) { MPI_Comm_split(handle_, group, job_.rank(), &part); });
    synchronize(stream().record());
    return std::make_unique<MpiCommunicator>(job_, members, part);
  }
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
        MPI_Ireduce_scatter_block(all, sum, static_cast<int>(count), MPI_FLOAT, MPI_SUM, handle_,
                                  transfers.add());
      }
    });
  }

  void all_reduce(double* values, int count) override {
    if (size() == 1) return;
    queue("all-reduce", [=, this](Transfers& transfers) {
      MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, handle_, transfers.add());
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

  bool is_remote(int peer) const {
    return job_.hosts()[members_[peer]] != job_.hosts()[job_.rank()];
  }

  /// Sends rank r the bytes at `send` + r * `stride`. Each rank starts with a different peer.
  void exchange(Transfers& transfers, const void* send, int64_t stride, void* receive,
                int64_t bytes) const {
    for (int distance = 1; distance < size(); ++distance) {
      const int from = (rank() + size() - distance) % size();
      const int to = (rank() + distance) % size();
      transfers.send(static_cast<const std::byte*>(send) + to * stride, bytes, members_[to],
                     is_remote(to));
      transfers.receive(static_cast<std::byte*>(receive) + from * bytes, bytes, members_[from],
                        is_remote(from));
    }
  }

  Job& job_;
  std::vector<int> members_;
  MPI_Comm handle_;
  int rank_;
};

}  // namespace

std::string mpi_version() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return text.substr(0, text.find_first_of(std::string_view(",\n\0", 3)));
}

std::unique_ptr<Communicator> make_mpi_communicator(Job& job) {
  std::vector<int> everyone(job.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  return std::make_unique<MpiCommunicator>(job, everyone, MPI_COMM_WORLD);
}

}  // namespace shardvox::comm
