// What every Communicator must do. The device decides which one runs.
#include "tests/support/ranks.h"
#include "tests/support/tensors.h"

namespace shardvox::tests {
namespace {

enum class Which : std::uint8_t { all_ranks, every_other_rank, staged };

class Collectives : public testing::TestWithParam<std::tuple<int64_t, Which>> {
 protected:
  static std::unique_ptr<comm::Communicator> make(Which which) {
    comm::Runtime& own = runtime();
    if (which == Which::all_ranks) return nullptr;
    if (which == Which::every_other_rank) return own.communicator->split(own.job.rank() % 2);
    const std::shared_ptr<device::Stream> stream = own.device->torch().is_cuda()
                                                       ? device::cuda::make_stream()
                                                       : std::make_unique<device::ThreadStream>();
    return comm::make_staged_communicator(comm::make_mpi_communicator(own.job), *own.device,
                                          stream);
  }

  /// [sender, receiver, element], the same on every rank.
  at::Tensor everything() const {
    return at::arange(ranks * ranks * count, runtime().device->options(at::kFloat))
        .remainder(1021)
        .view({ranks, ranks, count});
  }

  void run(const std::function<void()>& collective) {
    comm.stream().wait(runtime().device->compute().record());
    collective();
    comm.synchronize(comm.stream().record());
  }

  int64_t count = std::get<0>(GetParam());
  std::unique_ptr<comm::Communicator> made = make(std::get<1>(GetParam()));
  comm::Communicator& comm = made ? *made : *runtime().communicator;
  int64_t rank = comm.rank();
  int64_t ranks = comm.size();
  int64_t bytes = count * 4;
};

TEST_P(Collectives, AllGatherWorksApartAndInPlace) {
  const at::Tensor expected = everything()[0];
  const at::Tensor all = at::zeros_like(expected);
  run([&] { comm.all_gather(expected[rank].data_ptr(), all.data_ptr(), bytes); });
  EXPECT_TRUE(at::equal(all, expected));
  all.zero_()[rank] = expected[rank];
  run([&] { comm.all_gather(all[rank].data_ptr(), all.data_ptr(), bytes); });
  EXPECT_TRUE(at::equal(all, expected));
}

TEST_P(Collectives, AllToAllMovesEveryRowButTheOwn) {
  const at::Tensor data = everything();
  const at::Tensor received = at::full_like(data[rank], -1);
  run([&] { comm.all_to_all(data[rank].data_ptr(), received.data_ptr(), bytes); });
  data[rank][rank] = -1;
  EXPECT_TRUE(at::equal(received, data.select(1, rank)));
}

TEST_P(Collectives, ReduceScatterSumsThisRanksRow) {
  const at::Tensor data = everything();
  const at::Tensor sum = at::full_like(data[0][0], NAN);
  run([&] { comm.reduce_scatter(data[rank].data_ptr<float>(), sum.data_ptr<float>(), count); });
  EXPECT_TRUE(at::equal(sum, data.sum(0)[rank]));
}

TEST_P(Collectives, AllReduceSumsInFp64) {
  const at::Tensor data = everything()[0].slice(1, 0, 5).to(at::kDouble) + 0x1p40;
  const at::Tensor own = data[rank].clone();
  run([&] { comm.all_reduce(own.data_ptr<double>(), static_cast<int>(own.numel())); });
  EXPECT_TRUE(at::equal(own, data.sum(0)));
}

INSTANTIATE_TEST_SUITE_P(Sizes, Collectives,
                         testing::Combine(testing::Values(0, 1, 777, 300'001),
                                          testing::Values(Which::all_ranks, Which::every_other_rank,
                                                          Which::staged)));

}  // namespace
}  // namespace shardvox::tests
