"""Check the kernels, the collectives and whole runs on this node's GPUs, and measure them."""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tools.bundle import native_checks, races, toy_checks, whole_runs
from tools.bundle.ddp_race import against_ddp
from tools.bundle.layouts import layouts
from tools.bundle.node import Node, find_gpus
from tools.bundle.verdicts import FAILED, NOT_RUN, attempt
from tools.harness import filler
from tools.harness.runs import print_table

# A limit is there to end a hang, so it is many times what a healthy system needs.
USUAL_SECONDS = 300
# For a large model, compute-sanitizer, and the engine's tests, which split about 60 communicators.
LONG_SECONDS = 900
DEFAULT_MINUTES = 45
SECONDS_PER_MINUTE = 60
IN_MICRO_BATCHES = ["zero.stage=3", "data.micro_batch_seconds=20"]
OFFLOAD = ["zero.offload_optimizer=cpu", "zero.offload_parameters=disk", "zero.unit_major=true"]


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], str]
    seconds: float = USUAL_SECONDS
    if_late: str = FAILED


def result_checks(node: Node, work: Path) -> Iterator[Check]:
    """On small shapes. Those that teach most come first, since time may run out."""
    every = layouts(node.device, len(node.gpus))
    agrees = partial(toy_checks.agrees, work=work)
    yield Check("Kernels and ops", partial(native_checks.kernel_tests, node.device))
    for run in whole_runs.RUNS:
        yield Check(f"Whole run: {run.name}", partial(whole_runs.agrees_with_cpu, run, node, work))
    for layout in every:
        yield Check(f"Stage 3: {layout.name}", partial(agrees, layout, ["zero.stage=3"]))
    for layout in every:
        tests = partial(native_checks.engine_tests, layout)
        yield Check(f"Collectives and engine: {layout.name}", tests, LONG_SECONDS)
    half = node.half_precision
    yield Check(f"Stage 3 in {half}", partial(agrees, every[0], IN_MICRO_BATCHES, precision=half))
    yield Check("Offload", partial(agrees, every[0], [*IN_MICRO_BATCHES, *OFFLOAD]))
    yield Check("Resume on the CPU", partial(toy_checks.resumes_on_cpu, node.device, work))
    for layout, stage in itertools.product(every, (0, 1, 2)):
        settings = [f"zero.stage={stage}"]
        yield Check(f"Stage {stage}: {layout.name}", partial(agrees, layout, settings))


def race_checks(race: races.Race, node: Node, work: Path) -> Iterator[Check]:
    for variant in race.variants:
        speed = partial(races.our_speed, race, variant, node, work)
        yield Check(f"Speed: {race.name}, {variant.name}", speed, LONG_SECONDS)
    against_peer = partial(races.against_peer, race, node, work)
    yield Check(f"Speed: {race.name}, the race", against_peer, LONG_SECONDS)


def hardware_checks(node: Node, work: Path) -> Iterator[Check]:
    """Speed and compute-sanitizer, which are slow, and mean something only on real hardware."""
    shipped, *others = (races.qwen3_race(node, recipe) for recipe in filler.RECIPES)
    for race in (shipped, races.whisper_race(node), *others):
        yield from race_checks(race, node, work)
    yield Check("Bandwidth", partial(native_checks.bandwidths, node.device))
    for tool in native_checks.SANITIZER_OPTIONS:
        tests = partial(native_checks.sanitized_kernel_tests, tool, node.device)
        # Its slowdown has no bound, and the same tests have shown by now whether they hang.
        yield Check(f"compute-sanitizer: {tool}", tests, LONG_SECONDS, if_late=NOT_RUN)
    for recipe in ("lora", "full"):
        race_ddp = partial(against_ddp, recipe, node, work)
        yield Check(f"Against DDP, {recipe}", race_ddp, LONG_SECONDS)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--minutes", type=float, default=DEFAULT_MINUTES, help="checks past this are not run"
    )
    parser.add_argument("--only", default="", help="run the checks with this in their names")
    parser.add_argument(
        "--results-only",
        action="store_true",
        help="leave out speed, bandwidth, the races and compute-sanitizer",
    )
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    deadline = time.monotonic() + SECONDS_PER_MINUTE * args.minutes
    node = Node(find_gpus() if args.device == "cuda" else ())
    if node.device != args.device:
        sys.exit("PyTorch sees no GPU; `--device cpu` checks the bundle itself")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        checks = list(result_checks(node, work))
        if not args.results_only:
            checks += hardware_checks(node, work)
        for check in (check for check in checks if args.only in check.name):
            print(f"{check.name} ...", file=sys.stderr, flush=True)
            start = time.monotonic()
            left = deadline - start
            verdict = attempt(check.run, check.seconds, left, work / "report", check.if_late)
            rows.append([check.name, *verdict, f"{time.monotonic() - start:.0f}"])
    if not rows:
        sys.exit(f"no check has `{args.only}` in its name")
    print_table([f"Check on {node}", "Result", "Detail", "Seconds"], rows)
    sys.exit(1 if any(result == FAILED for _, result, *_ in rows) else 0)


if __name__ == "__main__":
    main()
