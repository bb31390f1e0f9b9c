"""The ways in which a node can run ranks."""

from dataclasses import dataclass

from tools.harness.runs import mpirun

# Longer than any check may take, so that the check's own limit decides what a hang is.
MPIRUN_SECONDS = 1800
# NCCL refuses two ranks on one GPU only if they have one host, and NCCL_HOSTID names the host.
AS_SEPARATE_HOSTS = [
    "sh",
    "-c",
    "export NCCL_HOSTID=host$OMPI_COMM_WORLD_RANK NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 "
    'CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES:-0}"; exec "$@"',
    "sh",
]


@dataclass
class Layout:
    """Some ranks, and how they reach each other."""

    name: str
    launcher: list[str]
    rank_tests: str  # the argument of shardvox-rank-tests
    settings: list[str]


def launcher(ranks: int) -> list[str]:
    return mpirun(ranks, MPIRUN_SECONDS)


def layouts(device: str, gpus: int) -> list[Layout]:
    """The first also runs the checks that need only one layout."""
    if device == "cpu":
        return [Layout("MPI, 2 ranks", launcher(2), "cpu", ["device=cpu"])]
    on_gpu = ["device=cuda"]
    if gpus > 1:
        return [Layout(f"NCCL, {gpus} ranks", launcher(gpus), "cuda", on_gpu)]
    return [
        Layout("1 rank", launcher(1), "cuda", on_gpu),
        Layout(
            "NCCL, 2 ranks on one GPU", [*launcher(2), *AS_SEPARATE_HOSTS], "cuda-shared", on_gpu
        ),
        Layout(
            "MPI, 3 ranks on one GPU", launcher(3), "cuda-mpi", [*on_gpu, "cuda.communicator=mpi"]
        ),
    ]
