"""The checks that are C++ programs: the tests, alone or under compute-sanitizer, and benchmarks."""

import json
import os
import shutil

from tools.bundle.layouts import Layout
from tools.bundle.verdicts import NotRun, if_it_fits, require
from tools.harness.runs import print_table, run_quietly

PASSED_LINE = "[  PASSED  ] "
TOOLKIT_PROGRAMS = "/usr/local/cuda/bin"
OWN_KERNELS = ["--kernel-name", "kernel_substring=shardvox"]  # of the mangled name
SANITIZER_OPTIONS = {
    # Every kernel, since a library's goes out of bounds when Shardvox gives it a wrong size.
    # Libraries probe with calls that may fail, and the program checks its own.
    "memcheck": ["--report-api-errors=no"],
    "racecheck": OWN_KERNELS,
    "synccheck": OWN_KERNELS,
}
# The caching allocator would hide an overrun that stays inside one of its segments.
UNCACHED_MEMORY = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}


def gtest(words: list[str], env: dict[str, str] | None = None) -> str:
    # mpirun gives its ranks a terminal, on which gtest would colour the line that is sought.
    output = run_quietly([*words, "--gtest_color=no"], env)
    passed = [line for line in output.splitlines() if line.startswith(PASSED_LINE)]
    require(
        bool(passed) and "SKIPPED" not in output and " 0 tests" not in passed[0],
        "tests were skipped",
    )
    return passed[0].removeprefix(PASSED_LINE).rstrip(".")


def kernel_test_command(device: str) -> list[str]:
    return ["shardvox-tests", "--gtest_filter=On/*" + ("/CUDA" if device == "cuda" else "-*/CUDA")]


def kernel_tests(device: str) -> str:
    return gtest(kernel_test_command(device))


def engine_tests(layout: Layout) -> str:
    words = [*layout.launcher, "shardvox-rank-tests", layout.rank_tests]
    return gtest([*words, "--gtest_filter=-Streams.*:*Thousand*"])


def sanitized_kernel_tests(tool: str, device: str) -> str:
    if device != "cuda":
        raise NotRun("there is no GPU")
    folders = os.pathsep.join([*os.get_exec_path(), TOOLKIT_PROGRAMS])
    sanitizer = shutil.which("compute-sanitizer", path=folders)
    if sanitizer is None:
        raise NotRun("it is not installed")
    words = [sanitizer, f"--tool={tool}", "--error-exitcode=1", "--target-processes=all"]
    return gtest([*words, *SANITIZER_OPTIONS[tool], *kernel_test_command(device)], UNCACHED_MEMORY)


@if_it_fits()
def bandwidths(device: str) -> str:
    flags = ["--benchmark_format=json", "--benchmark_min_time=0.05"]
    found = json.loads(run_quietly(["shardvox-bench", device, *flags]))["benchmarks"]
    rates = {
        each["name"].removesuffix("/manual_time"): each["GB/s"] for each in found if "GB/s" in each
    }
    copy = rates["ceiling/copy"]
    print_table(
        ["Kernel", "GB/s", "Of a copy"],
        [[name, f"{x:.0f}", f"{x / copy:.0%}"] for name, x in rates.items()],
    )
    shares = (
        f"AdamW {rates['adamw'] / copy:.0%} and reduce {rates['sum_chunks'] / copy:.0%} of a copy"
    )
    return f"{shares}; update {rates['update/ours'] / rates['update/aten']:.2f} times ATen's"
