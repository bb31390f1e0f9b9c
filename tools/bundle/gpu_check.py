"""Check the kernels, the collectives and whole runs on this node's GPUs, and measure them."""

import argparse
import contextlib
import importlib.util
import itertools
import json
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tools.bench import filler
from tools.bench.runs import (
    ROOT,
    Figures,
    measure,
    mpirun,
    print_table,
    run_peer,
    run_quietly,
    run_shardvox,
)
from tools.bundle import qwen3_checks
from tools.bundle.verdicts import NotRun, require, unavailable

TOY = ROOT / "toy"
Check = tuple[str, float, Callable[[], str]]  # a name, the seconds that it may take, and itself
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


def layouts(device: str, gpus: int) -> list[Layout]:
    """The first also runs the checks that need only one layout."""
    if device == "cpu":
        return [Layout("MPI, 2 ranks", mpirun(2, 90), "cpu", ["device=cpu"])]
    on_gpu = ["device=cuda"]
    own_gpus = Layout(f"NCCL, {gpus} ranks", mpirun(gpus, 90), "cuda", on_gpu)
    if gpus > 1:
        return [own_gpus]
    by_mpi = [*on_gpu, "cuda.communicator=mpi"]
    sharing = [*mpirun(2, 90), *AS_SEPARATE_HOSTS]
    return [
        own_gpus,
        Layout("NCCL, 2 ranks on one GPU", sharing, "cuda-shared", on_gpu),
        Layout("MPI, 3 ranks on one GPU", mpirun(3, 90), "cuda-mpi", by_mpi),
    ]


def gpu_names() -> list[str]:
    code = "import torch.cuda as c\nfor i in range(c.device_count()): print(c.get_device_name(i))"
    return run_quietly([sys.executable, "-c", code]).splitlines()


def gtest(words: list[str]) -> str:
    output = run_quietly(words)
    passed = [line for line in output.splitlines() if line.startswith("[  PASSED  ]")]
    require(
        bool(passed) and "SKIPPED" not in output and " 0 tests" not in passed[0],
        "tests were skipped",
    )
    return passed[0].removeprefix("[  PASSED  ] ").rstrip(".")


def sanitized(words: list[str]) -> str:
    if shutil.which("compute-sanitizer") is None:
        raise NotRun("it is not installed")
    return gtest(["compute-sanitizer", "--error-exitcode=1", "--target-processes=all", *words])


def agrees(layout: Layout, settings: list[str], tolerance: float = 1e-4) -> str:
    """`toy` against the losses and norms that transformers and PEFT gave."""
    losses, norms = [], []
    for recipe, expected in json.loads((TOY / "expected.json").read_text()).items():
        with tempfile.TemporaryDirectory() as out:
            config = TOY / f"{recipe}.toml"
            ours = run_shardvox(layout.launcher, config, Path(out), *layout.settings, *settings)
        losses += [abs(a - b) for a, b in zip(ours["loss"], expected["loss"], strict=True)]
        norms += [
            abs(a / b - 1) for a, b in zip(ours["grad_norm"], expected["grad_norm"], strict=True)
        ]
    close = all(x <= tolerance for x in losses) and all(x <= 20 * tolerance for x in norms)
    return require(close, f"loss within {max(losses):.0e}, norm within {max(norms):.0e}")


def resumes_and_decodes(device: str) -> str:
    """From this device to the CPU."""
    expected = json.loads((TOY / "expected.json").read_text())["lora"]["loss"]
    with tempfile.TemporaryDirectory() as out:
        for steps, place in ((3, device), (6, "cpu")):
            ours = run_shardvox(
                [], TOY / "lora.toml", Path(out), f"device={place}", f"train.max_steps={steps}"
            )
        words = [
            "shardvox",
            "transcribe",
            f"{out}/final",
            "decode.max_tokens_per_second=0",
            *map(str, sorted(TOY.glob("audio/*"))[:5]),
        ]
        texts = [run_quietly([*words, f"device={place}"]) for place in (device, "cpu")]
    require(
        all(abs(a - b) <= 1e-4 for a, b in zip(ours["loss"], expected, strict=True)),
        "the losses differ",
    )
    require(texts[0] == texts[1], "the transcripts differ")
    return "the same losses and transcripts"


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


def races(recipe: str, ranks: int, device: str, work: Path) -> str:
    if not all(importlib.util.find_spec(name) for name in ("transformers", "peft")):
        raise NotRun("the peer needs transformers and peft")
    cuda = device == "cuda"
    shape, batch, precision = ("medium", 32, "bf16") if cuda else ("toy", 8, "fp32")
    if not (work / "full.toml").exists():
        run_quietly([sys.executable, str(ROOT / "tools/bench/make_workload.py"), shape, str(work)])
    config = work / f"{recipe}.toml"
    runs: dict[str, Figures] = {
        "Shardvox": measure(
            mpirun(ranks),
            config,
            f"device={device}",
            f"data.batch_size={batch}",
            f"train.precision={precision}",
        )
    }
    for style in ("stock", "packed", "tuned"):
        options = [f"--recipe={style}", f"--batch-size={batch}", f"--precision={precision}"]
        runs[f"DDP, {style}"] = run_peer(config, ranks, *options, gpus=cuda)
    speed = {name: run["audio_seconds_per_second"] for name, run in runs.items()}
    rows = [
        [name, f"{speed[name]:.0f}", f"{run['peak_memory_bytes'] / 1e9:.2f}"]
        for name, run in runs.items()
    ]
    print_table([f"{shape}, {recipe}", "Audio s/s", "GB per rank"], rows)
    return (
        f"{speed.pop('Shardvox') / max(speed.values()):.2f} times the fastest DDP recipe on {shape}"
    )


def engine_tests(layout: Layout) -> str:
    words = [*layout.launcher, "shardvox-rank-tests", layout.rank_tests]
    return gtest([*words, "--gtest_filter=-Streams.*:*Thousand*"])


def speed_checks(recipe: str, card: str, work: Path) -> Iterator[Check]:
    yield f"Speed at 0.6B, {recipe}", 120, partial(qwen3_checks.our_speed, recipe, card, work)
    yield f"Speed at 0.6B, {recipe}: the race", 120, partial(qwen3_checks.races, recipe, work)


def checks(device: str, gpus: list[str], work: Path) -> Iterator[Check]:
    """Those that teach most come first, since time may run out."""
    cuda = device == "cuda"
    card = gpus[0] if cuda else ""
    every = layouts(device, len(gpus))
    kernels = ["shardvox-tests", "--gtest_filter=" + ("On/*/CUDA" if cuda else "On/*-*/CUDA")]
    yield "Kernels and ops", 90, partial(gtest, kernels)
    small = partial(qwen3_checks.trains_and_decodes, device, work)
    yield "Qwen3-ASR in bf16, with its encoder, dropout and decoding", 90, small
    for layout in every:
        yield f"Stage 3: {layout.name}", 40, partial(agrees, layout, ["zero.stage=3"])
    shipped, *others = filler.RECIPES
    yield from speed_checks(shipped, card, work)

    for layout in every:
        yield f"Collectives and engine: {layout.name}", 90, partial(engine_tests, layout)
    split = ["zero.stage=3", "data.micro_batch_seconds=20"]
    yield "bf16", 40, partial(agrees, every[0], [*split, "train.precision=bf16"], 0.05)
    offload = ["zero.offload_optimizer=cpu", "zero.offload_parameters=disk", "zero.unit_major=true"]
    yield "Offload", 40, partial(agrees, every[0], [*split, *offload])
    yield "Resume and decoding", 40, partial(resumes_and_decodes, device)
    yield "Bandwidth", 60, partial(bandwidths, device)
    for layout, stage in itertools.product(every, range(3)):
        yield f"Stage {stage}: {layout.name}", 40, partial(agrees, layout, [f"zero.stage={stage}"])
    for recipe in others:
        yield from speed_checks(recipe, card, work)
    sanitizer = partial(sanitized, kernels) if cuda else partial(unavailable, "there is no GPU")
    yield "compute-sanitizer", 90, sanitizer
    for recipe in ("lora", "full"):
        yield f"Against DDP, {recipe}", 150, partial(races, recipe, len(gpus) or 2, device, work)


def verdict(check: Callable[[], str]) -> list[str]:
    try:
        return ["passed", check()]
    except NotRun as reason:
        return ["not run", str(reason)]
    except Exception as error:  # whatever goes wrong in one check, the others go on
        traceback.print_exc()
        lines = str(error).splitlines() or [repr(error)]
        cause = next((line for line in lines if " error: " in line), lines[0])
        return ["FAILED", cause[-120:]]


def attempt(check: Callable[[], str], allowed: float, left: float, report: Path) -> list[str]:
    """In a process group of its own, so that a check that hangs is ended whole."""
    out_of_time = ["not run", "time is up"]
    if left < 1:
        return out_of_time
    hung = ["FAILED", f"it did not end within {allowed:.0f} s"]
    report.write_text(json.dumps(hung if allowed <= left else out_of_time))
    if (child := os.fork()) == 0:
        try:
            os.setpgrp()
            signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGTERM))
            signal.alarm(int(min(allowed, left)))
            report.write_text(json.dumps(verdict(check)))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    return list(json.loads(report.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--minutes", type=float, default=7.8, help="checks past this are not run")
    parser.add_argument("--only", default="", help="run the checks with this in their names")
    args = parser.parse_args()
    deadline = time.monotonic() + 60 * args.minutes
    gpus = gpu_names() if args.device == "cuda" else []
    if args.device == "cuda" and not gpus:
        sys.exit("PyTorch sees no GPU; `--device cpu` checks the bundle itself")
    rows = []
    with tempfile.TemporaryDirectory() as work:
        for name, seconds, check in checks(args.device, gpus, Path(work)):
            if args.only in name:
                print(f"{name} ...", file=sys.stderr, flush=True)
                left = deadline - time.monotonic()
                rows.append([name, *attempt(check, seconds, left, Path(work) / "report")])
    print_table([f"Check on {args.device}", "Result", "Detail"], rows)
    sys.exit(1 if any(row[1] == "FAILED" for row in rows) else 0)


if __name__ == "__main__":
    main()
