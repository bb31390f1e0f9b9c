"""The yardstick's `small`: agreement with DeepSpeed, and what sharding saves."""

from pathlib import Path

import pytest

from tests.support.harness import near, train
from tools.harness.runs import run_peer

pytestmark = pytest.mark.reference
ENCODER, PROJECTOR, DECODER = 8_208_384, 5_114_432, 134_515_008


@pytest.mark.parametrize("recipe", ["lora", "full"])
def test_the_curve_is_deepspeeds(small: Path, tmp_path: Path, recipe: str) -> None:
    expected = run_peer(small / f"{recipe}.toml", 2, "--engine=zero2")
    run = train(small / f"{recipe}.toml", tmp_path / "run", "zero.stage=3", ranks=2)
    assert run.losses == near(expected["loss"])
    assert run.column("grad_norm") == pytest.approx(expected["grad_norm"], rel=2e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_state_follows_the_zero_formulas_and_the_peak_falls_with_it(
    small: Path, tmp_path: Path, precision: str
) -> None:
    ranks, trainable = 4, PROJECTOR + DECODER
    value, moments = (4, 8) if precision == "fp32" else (2, 12)
    beyond_state = []
    for stage in range(4):
        settings = [
            f"zero.stage={stage}",
            f"train.precision={precision}",
            "train.max_steps=1",
            "data.batch_size=1",
        ]
        summary = train(small / "full.toml", tmp_path / str(stage), *settings, ranks=ranks).summary
        expected = {
            "parameters": value * (ENCODER + trainable) / (ranks if stage >= 3 else 1),
            "gradients": 4 * trainable / (ranks if stage >= 2 else 1),
            "optimizer": moments * trainable / (ranks if stage >= 1 else 1),
        }
        print(stage, summary["state_bytes"], expected, summary["peak_memory_bytes"])
        assert summary["state_bytes"] == pytest.approx(expected, rel=0.05)
        beyond_state.append(summary["peak_memory_bytes"] - sum(expected.values()))
    # The peak covers loading and saving too, so no stage held a whole model at any time.
    assert max(beyond_state) - min(beyond_state) < 200e6


def test_memory_does_not_grow_over_2000_steps(toy: Path, tmp_path: Path) -> None:
    settings = [
        "zero.stage=3",
        "data.shuffle=true",
        "lora.dropout=0.1",
        "checkpoint.every_steps=100",
        "optim.lr=1e-3",
        "data.batch_size=2",
    ]
    short, long = (
        train(
            toy / "lora.toml", tmp_path / str(steps), *settings, f"train.max_steps={steps}", ranks=2
        ).summary["peak_memory_bytes"]
        for steps in (200, 2000)
    )
    print(short, long)
    assert long <= 1.05 * short


@pytest.mark.parametrize("consecutive", [False, True])
def test_the_loss_scale_moves_as_deepspeeds_does(
    toy: Path, tmp_path: Path, consecutive: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    import torch
    from deepspeed.runtime.fp16 import loss_scaler

    settings = [
        "train.precision=fp16",
        "train.max_steps=60",
        "fp16.initial_scale_power=22",
        "fp16.loss_scale_window=3",
        f"fp16.consecutive_hysteresis={str(consecutive).lower()}",
    ]
    run = train(toy / "lora.toml", tmp_path / "run", *settings, ranks=2)
    monkeypatch.setattr(loss_scaler.dist, "get_rank", lambda: 1)
    scaler = loss_scaler.DynamicLossScaler(
        init_scale=2**22,
        scale_window=3,
        min_scale=1,
        delayed_shift=2,
        consecutive_hysteresis=consecutive,
        dtype=torch.half,
    )
    for line in run.steps:
        assert line["loss_scale"] == scaler.cur_scale, line["step"]
        scaler.update_scale(line.get("skipped", False))
    assert 5 < sum("skipped" in line for line in run.steps) < 40
    assert run.losses[-1] < run.losses[0] - 0.5
