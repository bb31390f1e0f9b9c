// NCCL. Data moves, and a collective waits for other ranks, only if the GPU computes.
//
// Every rank of a job must make the same calls in the same order, over all its communicators. The
// first rank to make its nth call writes that down in the job's folder, and the others compare.
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <sstream>

#include "tests/dry_gpu/gpu.h"
#include "tests/dry_gpu/mailbox.h"

using namespace dry_gpu;
using std::int64_t;

struct ncclComm {
  int number;  ///< in the order in which this process made them
  int rank;
  std::vector<int> members;  ///< as ranks of the job

  int size() const { return static_cast<int>(members.size()); }
};

namespace {

std::optional<Mailbox> mailbox;

struct Calls {
  int ranks = 1;
  int64_t made = 0;

  void compare(const std::string& topic, const std::string& own) const {
    if (ranks == 1 || options().simulated_ranks > 0) return;
    const std::string other = mailbox->post(fmt::format("call-{}{}", made, topic), own);
    if (other == own) return;
    fault(fmt::format("the ranks' collectives differ: call {} is {} here, and {} on another rank",
                      made, own, other));
  }

  void add(ncclComm_t communicator, const std::string& what) {
    ++made;
    compare("", fmt::format("{} on communicator {}", what, communicator->number));
  }
};

Calls calls;

int next_number() {
  return static_cast<int>(gpu().communicators++);
}

ncclComm_t simulated_part() {
  static std::istringstream sizes(options().split_sizes);
  int size = 0;
  if (!(sizes >> size)) fault("DRY_GPU_SPLIT_SIZES has too few sizes");
  auto* part = new ncclComm{next_number(), /*rank=*/0, std::vector<int>(size)};
  std::iota(part->members.begin(), part->members.end(), 0);
  return part;
}

struct Transfer {
  int from;  ///< ranks of the job
  int to;
  Access access;
};

/// The sends and receives since ncclGroupStart(), which make one collective.
struct Group {
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Transfer> transfers;
};

std::optional<Group> group;

int64_t bytes_of(size_t count, ncclDataType_t type) {
  const std::map<ncclDataType_t, int64_t> sizes{
      {ncclUint8, 1}, {ncclFloat32, sizeof(float)}, {ncclFloat64, sizeof(double)}};
  return static_cast<int64_t>(count) * sizes.at(type);
}

/// The name of the current call's message between two ranks of the job.
std::string message(int from, int to) {
  return fmt::format("data-{}-{}-{}", calls.made, from, to);
}

/// Rank r gets the bytes at `send` + r * `stride`, and row r of `rows` comes from it.
void exchange_rows(ncclComm_t among, const void* send, int64_t stride, void* rows, int64_t bytes) {
  const int own = among->members[among->rank];
  for (int rank = 0; rank < among->size(); ++rank)
    mailbox->send(message(own, among->members[rank]),
                  static_cast<const std::byte*>(send) + rank * stride, bytes);
  for (int rank = 0; rank < among->size(); ++rank)
    mailbox->receive(message(among->members[rank], own),
                     static_cast<std::byte*>(rows) + rank * bytes, bytes);
}

/// Rank r gets the sum of the `count` values that each rank has at `send` + r * `stride` bytes.
template <class T>
void sum_rows(ncclComm_t among, const void* send, int64_t stride, void* sum, size_t count) {
  std::vector<T> rows(count * among->size());
  exchange_rows(among, send, stride, rows.data(), static_cast<int64_t>(count * sizeof(T)));
  for (size_t i = count; i < rows.size(); ++i) rows[i % count] += rows[i];
  std::copy_n(rows.begin(), count, static_cast<T*>(sum));
}

auto summing(ncclDataType_t type, ncclRedOp_t operation) {
  if (operation != ncclSum || type == ncclUint8) fault("only sums of floats are modelled");
  return type == ncclFloat64 ? sum_rows<double> : sum_rows<float>;
}

void move_all(const std::vector<Transfer>& transfers) {
  for (const auto& [from, to, access] : transfers) {
    if (!access.writes) mailbox->send(message(from, to), access.start, access.bytes);
  }
  for (const auto& [from, to, access] : transfers) {
    if (access.writes)
      mailbox->receive(message(from, to), const_cast<void*>(access.start), access.bytes);
  }
}

/// For a call that has been compared with the other ranks'.
ncclResult_t run(const Launch& launch) {
  static int64_t collectives = 0;
  const bool launched = submit(launch);
  if (++collectives == options().fail_collective) gpu().lost_peer = true;
  return launched ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t collective(ncclComm_t communicator, const Launch& launch) {
  calls.add(communicator,
            fmt::format("{} of {} bytes", launch.name, launch.accesses.front().bytes));
  return run(launch);
}

ncclResult_t add_transfer(ncclComm_t communicator, cudaStream_t stream, int peer, Access access) {
  if (!group) fault("a send or a receive outside a group would wait for its peer");
  if (peer < 0 || peer >= communicator->size()) return ncclInvalidArgument;
  const int own = communicator->members[communicator->rank];
  const int other = communicator->members[peer];
  group->communicator = communicator;
  group->stream = stream;
  group->transfers.push_back(access.writes ? Transfer{other, own, access}
                                           : Transfer{own, other, access});
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  fmt::format_to(std::begin(id->internal), "job-{}-{}", getpid(), std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank) {
  use_device("ncclCommInitRank");
  mailbox.emplace(std::begin(id.internal));
  // As NCCL does, this tells hosts apart by NCCL_HOSTID.
  const std::string place =
      fmt::format("gpu-{}-{}", Options::text("NCCL_HOSTID", "here"), current_device());
  if (ranks > 1 && mailbox->post(place, std::to_string(rank)) != std::to_string(rank))
    fault("a wrong device: two ranks of a communicator share a GPU");
  calls.ranks = ranks;
  *communicator = new ncclComm{next_number(), rank};
  for (int member = 0; member < ranks; ++member) (*communicator)->members.push_back(member);
  return ncclSuccess;
}

ncclResult_t ncclCommSplit(ncclComm_t whole, int colour, int key, ncclComm_t* part, ncclConfig_t*) {
  if (key != whole->rank) fault("only a split that keeps the ranks' order is modelled");
  calls.add(whole, "a split");
  if (options().simulated_ranks > 0) {
    *part = simulated_part();
    return ncclSuccess;
  }
  const auto note_of = [](int member) { return fmt::format("colour-{}-{}", calls.made, member); };
  const int own = whole->members[whole->rank];
  mailbox->post(note_of(own), std::to_string(colour));
  *part = new ncclComm{next_number()};
  for (const int member : whole->members) {
    if (member == own) (*part)->rank = (*part)->size();
    if (mailbox->await_note(note_of(member)) == std::to_string(colour))
      (*part)->members.push_back(member);
  }
  return ncclSuccess;
}

/// It counts as a call, so that a rank that makes one collective too few is noticed.
ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  calls.add(communicator, "the end");
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t communicator, int* rank) {
  *rank = communicator->rank;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t communicator, int* count) {
  *count = communicator->size();
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) {
  *error = gpu().lost_peer ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t) {
  return gpu().lost_peer ? "the dry GPU lost a peer" : "";
}

ncclResult_t ncclAllGather(const void* own, void* all, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  const int64_t bytes = bytes_of(count, type);
  Launch launch{"an all-gather", stream, {reads(own, bytes)}};
  for (int rank = 0; rank < communicator->size(); ++rank) {
    // In place, a rank's own row keeps its values, so others may read it meanwhile.
    const void* row = static_cast<std::byte*>(all) + rank * bytes;
    if (rank != communicator->rank || row != own) launch.accesses.push_back(writes(row, bytes));
  }
  launch.compute = [=] { exchange_rows(communicator, own, /*stride=*/0, all, bytes); };
  return collective(communicator, launch);
}

ncclResult_t ncclReduceScatter(const void* all, void* sum, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t communicator,
                               cudaStream_t stream) {
  const int64_t bytes = bytes_of(count, type);
  Launch launch{
      "a reduce-scatter", stream, {reads(all, bytes * communicator->size()), writes(sum, bytes)}};
  launch.compute = [=] { summing(type, operation)(communicator, all, bytes, sum, count); };
  return collective(communicator, launch);
}

ncclResult_t ncclAllReduce(const void* own, void* sum, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  const int64_t bytes = bytes_of(count, type);
  Launch launch{"an all-reduce", stream, {reads(own, bytes), writes(sum, bytes)}};
  launch.compute = [=] { summing(type, operation)(communicator, own, /*stride=*/0, sum, count); };
  return collective(communicator, launch);
}

ncclResult_t ncclGroupStart() {
  group.emplace();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add_transfer(communicator, stream, peer, reads(from, bytes_of(count, type)));
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add_transfer(communicator, stream, peer, writes(to, bytes_of(count, type)));
}

ncclResult_t ncclGroupEnd() {
  const Group ended = group.value();
  group.reset();
  if (ended.transfers.empty()) return ncclSuccess;
  Launch launch{"an exchange", ended.stream};
  for (const Transfer& transfer : ended.transfers) launch.accesses.push_back(transfer.access);
  const auto receives = std::ranges::count(launch.accesses, true, &Access::writes);
  calls.add(ended.communicator, fmt::format("{} of {} sends and {} receives", launch.name,
                                            std::ssize(launch.accesses) - receives, receives));
  for (const auto& [from, to, access] : ended.transfers) {
    calls.compare(fmt::format("-from-{}-to-{}", from, to),
                  fmt::format("{} bytes from rank {} to rank {}", access.bytes, from, to));
  }
  launch.compute = [&ended] { move_all(ended.transfers); };
  return run(launch);
}
