"""gpu-check's choices for each card, its verdicts, and its races on the CPU."""

import json
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from tools.bundle import agreement, gpu_check, inputs, native_checks, races, whole_runs
from tools.bundle.layouts import MPIRUN_SECONDS
from tools.bundle.node import Gpu, Node, share_of_peak
from tools.bundle.verdicts import FAILED, NOT_RUN, PASSED, attempt, if_it_fits, verdict
from tools.harness import weightless
from tools.harness.runs import ROOT

T4 = Node((Gpu("Tesla T4", 75, 15 << 30),))
H100S = Node((Gpu("NVIDIA H100 80GB HBM3", 90, 79 << 30),) * 8)


def all_checks(node: Node, work: Path) -> list[gpu_check.Check]:
    return [*gpu_check.result_checks(node, work), *gpu_check.hardware_checks(node, work)]


@pytest.mark.parametrize(
    ("card", "peak"),
    [
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("NVIDIA A10", 125),
        ("NVIDIA L4", 121),
        ("Tesla T4", 65),
    ],
)
def test_a_known_card_gets_its_share_of_the_peak(card: str, peak: int) -> None:
    assert f"50% of the {card}'s" in share_of_peak(card, peak * 1e12 / 2)


@pytest.mark.parametrize(
    "card", ["NVIDIA L40S", "NVIDIA A10G", "NVIDIA T400", "NVIDIA A100-SXM4-40GB MIG 1g.5gb"]
)
def test_a_card_with_a_similar_name_is_not_taken_for_a_known_one(card: str) -> None:
    assert "not known" in share_of_peak(card, 1e12)


def test_a_card_without_bf16_is_never_asked_for_it(tmp_path: Path) -> None:
    precisions = {run.model: run.precisions(T4) for run in whole_runs.RUNS}
    assert not [run.name for run in whole_runs.RUNS if "bf16" in run.precisions(T4)]
    assert precisions["small-fun-asr-nano"] == ["fp32"]
    assert "Stage 3 in fp16" in [check.name for check in all_checks(T4, tmp_path)]
    assert "Stage 3 in bf16" in [check.name for check in all_checks(H100S, tmp_path)]


def test_a_checks_own_limit_comes_before_mpiruns(tmp_path: Path) -> None:
    assert max(check.seconds for check in all_checks(H100S, tmp_path)) < MPIRUN_SECONDS


def test_a_failure_a_crash_or_a_hang_is_told_from_running_out_of_time(tmp_path: Path) -> None:
    def result(check: Callable[[], Any], allowed: int, left: int, if_late: str = FAILED) -> str:
        return attempt(check, allowed, left, tmp_path / "report", if_late).result

    assert result(lambda: "fine", 9, 9) == PASSED
    assert result(lambda: {}["missing"], 9, 9) == FAILED
    assert result(lambda: os.kill(os.getpid(), signal.SIGKILL), 99, 9) == FAILED
    assert result(lambda: time.sleep(9), 1, 9) == FAILED
    assert result(lambda: time.sleep(9), 1, 9, if_late=NOT_RUN) == NOT_RUN
    assert result(lambda: time.sleep(9), 9, 1) == NOT_RUN


def test_only_a_large_check_may_run_out_of_memory() -> None:
    def failing(message: str) -> Callable[[], str]:
        def check() -> str:
            raise RuntimeError(message)

        return check

    assert verdict(if_it_fits()(failing("CUDA out of memory."))).result == NOT_RUN
    assert verdict(if_it_fits()(failing("an illegal memory access"))).result == FAILED
    assert verdict(failing("CUDA out of memory.")).result == FAILED


@pytest.mark.parametrize("losses", [[1.0, 2.1], [1.0, float("nan")], [1.0, None], [1.0]])
def test_a_run_that_strays_or_stops_early_does_not_agree(losses: list) -> None:
    reference = {"loss": [1.0, 2.0], "grad_norm": [3.0, 3.0]}
    with pytest.raises(RuntimeError):
        agreement.require_close({**reference, "loss": losses}, reference, whole_runs.FP32)


@pytest.mark.parametrize("tool", native_checks.SANITIZER_OPTIONS)
def test_the_sanitizer_runs_without_the_caching_allocator(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, tool: str
) -> None:
    mock = tmp_path / "compute-sanitizer"
    mock.write_text('#!/bin/sh\necho "[  PASSED  ] $PYTORCH_NO_CUDA_MEMORY_CACHING $*"\n')
    mock.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    called = native_checks.sanitized_kernel_tests(tool, "cuda")
    assert called.startswith(f"1 --tool={tool} ")
    assert ("--kernel-name" in called) == (tool != "memcheck")


def test_a_race_meets_no_clip_twice_and_times_every_step_after_the_warm_up() -> None:
    workload = races.gpu_workload(batch_size=7)
    assert len({seconds for seconds, _ in workload.clips()}) == 7 * workload.steps
    seconds = [99] * workload.warm_up_steps + [1] * (workload.timed_steps - 1)
    seconds.append(workload.timed_steps + 1)  # one stall, which doubles the time
    steps = [{"audio_seconds": 10, "step_seconds": each} for each in seconds]
    assert workload.audio_per_second(steps) == 5


class CpuWithoutBf16(Node):
    has_bf16 = False


@pytest.mark.reference
@pytest.mark.parametrize("node", [Node(), CpuWithoutBf16()], ids=["bf16", "fp16"])
@pytest.mark.parametrize("recipe", ["LoRA with dropout", "Everything trains", "Whisper"])
def test_a_peer_does_the_same_work_as_shardvox(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, node: Node, recipe: str
) -> None:
    race = races.whisper_race(node) if recipe == "Whisper" else races.qwen3_race(node, recipe)
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(inputs, "SHAPES", tmp_path / "shapes")
    weightless.MODELS[race.model](inputs.SHAPES / race.model)
    for variant in race.variants:
        assert node.half_precision in races.our_speed(race, variant, node, tmp_path)
    assert "like for like" in races.against_peer(race, node, tmp_path)

    ours = json.loads(races.steps_file(race, race.variants[0], tmp_path).read_text())
    for figure in ("labels", "loss"):
        with pytest.raises(RuntimeError):
            races.require_same_work(ours, [{**step, figure: 2 * step[figure]} for step in ours])
