// Preloaded in place of MPI, this makes one process rank 0 of a large job. Every other rank seems
// to say what this one says, from a host of its own for each kRanksPerHost.
//
// DRY_GPU_SIMULATED_RANKS is the size of the job. Large transfers are left to the dry GPU's NCCL.
#include <fmt/format.h>
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <span>

#include "tests/dry_gpu/options.h"

namespace {

constexpr int kRanksPerHost = 8;

int ranks() {
  return dry_gpu::options().simulated_ranks;
}

std::string host_of(int rank) {
  return fmt::format("simulated-host-{:05}", rank / kRanksPerHost);
}

struct Message {
  int tag;
  std::string text;
};

/// What went to rank 1 comes back from the last rank, which closes the watchdog's ring.
std::deque<Message> echoes;

int at_once(MPI_Request* request) {
  *request = MPI_REQUEST_NULL;
  return MPI_SUCCESS;
}

void gather_texts(const void* own, int length, void* all, const int* starts) {
  const std::string text(static_cast<const char*>(own), length);
  const bool names_the_host = text == host_of(0);
  for (int rank = 0; rank < ranks(); ++rank)
    std::ranges::copy(names_the_host ? host_of(rank) : text,
                      static_cast<char*>(all) + starts[rank]);
}

}  // namespace

int gethostname(char* name, size_t room) noexcept {
  name[host_of(0).copy(name, room - 1)] = '\0';
  return 0;
}

int MPI_Init_thread(int*, char***, int required, int* provided) {
  *provided = required;
  return MPI_SUCCESS;
}

int MPI_Finalize() {
  return MPI_SUCCESS;
}

int MPI_Comm_rank(MPI_Comm, int* rank) {
  *rank = 0;
  return MPI_SUCCESS;
}

int MPI_Comm_size(MPI_Comm, int* size) {
  *size = ranks();
  return MPI_SUCCESS;
}

int MPI_Comm_dup(MPI_Comm whole, MPI_Comm* copy) {
  *copy = whole;
  return MPI_SUCCESS;
}

int MPI_Comm_set_errhandler(MPI_Comm, MPI_Errhandler) {
  return MPI_SUCCESS;
}

int MPI_Comm_free(MPI_Comm*) {
  return MPI_SUCCESS;
}

int MPI_Iallgather(const void* own, int, MPI_Datatype, void* all, int, MPI_Datatype, MPI_Comm,
                   MPI_Request* request) {
  std::fill_n(static_cast<int*>(all), ranks(), *static_cast<const int*>(own));  // a text's length
  return at_once(request);
}

int MPI_Iallgatherv(const void* own, int length, MPI_Datatype, void* all, const int*,
                    const int* starts, MPI_Datatype, MPI_Comm, MPI_Request* request) {
  gather_texts(own, length, all, starts);
  return at_once(request);
}

int MPI_Igatherv(const void* own, int length, MPI_Datatype, void* all, const int*,
                 const int* starts, MPI_Datatype, int, MPI_Comm, MPI_Request* request) {
  gather_texts(own, length, all, starts);
  return at_once(request);
}

int MPI_Iallreduce(const void*, void* values, int count, MPI_Datatype type, MPI_Op op, MPI_Comm,
                   MPI_Request* request) {
  if (op == MPI_SUM && type == MPI_INT64_T) {
    for (std::int64_t& value : std::span(static_cast<std::int64_t*>(values), count))
      value *= ranks();
  }
  return at_once(request);
}

int MPI_Ibcast(void*, int, MPI_Datatype, int, MPI_Comm, MPI_Request* request) {
  return at_once(request);
}

int MPI_Isend(const void* text, int length, MPI_Datatype, int to, int tag, MPI_Comm,
              MPI_Request* request) {
  if (to == 1) echoes.push_back({tag, std::string(static_cast<const char*>(text), length)});
  return at_once(request);
}

int MPI_Iprobe(int, int, MPI_Comm, int* found, MPI_Status* status) {
  *found = echoes.empty() ? 0 : 1;
  status->MPI_SOURCE = ranks() - 1;
  if (*found != 0) status->MPI_TAG = echoes.front().tag;
  return MPI_SUCCESS;
}

int MPI_Get_count(const MPI_Status*, MPI_Datatype, int* length) {
  *length = static_cast<int>(echoes.front().text.size());
  return MPI_SUCCESS;
}

int MPI_Recv(void* text, int, MPI_Datatype, int, int, MPI_Comm, MPI_Status*) {
  std::ranges::copy(echoes.front().text, static_cast<char*>(text));
  echoes.pop_front();
  return MPI_SUCCESS;
}

int MPI_Test(MPI_Request*, int* complete, MPI_Status*) {
  *complete = 1;
  return MPI_SUCCESS;
}

int MPI_Testall(int, MPI_Request*, int* complete, MPI_Status*) {
  *complete = 1;
  return MPI_SUCCESS;
}
