#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace shardvox::comm {

/// MPI requests in flight, and the rank that each is with. It belongs to the MPI thread.
class Transfers {
 public:
  /// `remote` says that the peer is on another host.
  void send(const std::byte* data, std::int64_t bytes, int to, bool remote) {
    for (std::int64_t at = 0, most = piece(bytes, remote); at < bytes; at += most) {
      MPI_Isend(data + at, static_cast<int>(std::min(bytes - at, most)), MPI_BYTE, to, 0,
                MPI_COMM_WORLD, add(to));
    }
  }

  void receive(std::byte* data, std::int64_t bytes, int from, bool remote) {
    for (std::int64_t at = 0, most = piece(bytes, remote); at < bytes; at += most) {
      MPI_Irecv(data + at, static_cast<int>(std::min(bytes - at, most)), MPI_BYTE, from, 0,
                MPI_COMM_WORLD, add(from));
    }
  }

  /// A request to fill in. A peer of -1 stands for all ranks.
  MPI_Request* add(int peer = -1) {
    peers_.push_back(peer);
    return &requests_.emplace_back(MPI_REQUEST_NULL);
  }

  /// Lets MPI make progress, and says whether all are complete.
  bool test() {
    for (; done_ < requests_.size(); ++done_) {
      int complete = 0;
      MPI_Test(&requests_[done_], &complete, MPI_STATUS_IGNORE);
      if (complete == 0) return false;
    }
    return true;
  }

  int slowest_peer() const { return peers_.at(done_); }

 private:
  /// Over TCP, Open MPI starts a message of 64 KiB or more with a handshake, which queues behind
  /// earlier data and leaves one direction of the link idle meanwhile. Smaller ones are buffered
  /// by a peer that is late, so a long transfer keeps its handshake.
  static std::int64_t piece(std::int64_t bytes, bool remote) {
    constexpr std::int64_t kEagerBytes = 63 << 10;
    constexpr std::int64_t kMostBuffered = 32 << 20;
    constexpr std::int64_t kLargestMessage = 1 << 30;  // MPI counts in int
    return remote && bytes <= kMostBuffered ? kEagerBytes : kLargestMessage;
  }

  std::vector<MPI_Request> requests_;
  std::vector<int> peers_;
  std::size_t done_ = 0;
};

}  // namespace shardvox::comm
