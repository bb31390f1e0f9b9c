"""Recomputation, offload, quantisation and hybrid sharding."""

import os
import resource
from pathlib import Path

import pytest
import torch

from tests.support import pytorch
from tests.support.harness import LAST_STEP, Run, near, refused, rows_of, started, train
from tools.harness.runs import plan, rank_processes

BUSY = [
    "lora.dropout=0.2",
    "data.micro_batch_seconds=12",
    "optim.lr=1e-3",
    "zero.bucket_elements=20000",
    "lora.targets=encoder.fc1",
]
DISK = ["zero.offload_optimizer=disk", "zero.offload_parameters=disk"]
WAYS = {
    "recompute": ["train.recompute=true"],
    "recompute_some": ["train.recompute_units=decoder.model.layers.1,encoder"],
    "optimizer_cpu": ["zero.offload_optimizer=cpu"],
    "optimizer_disk": ["zero.offload_optimizer=disk"],
    "parameters_cpu": ["zero.offload_parameters=cpu"],
    "parameters_disk": ["zero.offload_parameters=disk"],
    "unit_major": ["zero.unit_major=true"],
    "groups": ["zero.stage=3", "zero.shard_ranks=2"],
    "groups_library": ["zero.shard_ranks=2", "zero.reduce=library"],
    "late": ["train.read_loss_late=true"],
    "all": [*DISK, "zero.unit_major=true", "zero.shard_ranks=2", "train.read_loss_late=true"],
}


@pytest.fixture(scope="module", params=["encoder,decoder", "[]"], ids=["lora", "full"])
def plain(
    request: pytest.FixtureRequest, toy: Path, tmp_path_factory: pytest.TempPathFactory
) -> tuple[list[str], Run]:
    settings = [*BUSY, f"model.freeze={request.param}"]
    return settings, train(
        toy / "lora.toml", tmp_path_factory.mktemp("plain"), *settings, "zero.stage=0"
    )


@pytest.mark.parametrize("way", WAYS)
def test_each_way_gives_the_plain_one_rank_curve_and_sends_what_was_planned(
    toy: Path, tmp_path: Path, plain: tuple[list[str], Run], way: str
) -> None:
    settings, ranks = [*plain[0], *WAYS[way]], 4 if "zero.shard_ranks=2" in WAYS[way] else 2
    run = train(toy / "lora.toml", tmp_path, *settings, ranks=ranks)
    assert run.losses == near(plain[1].losses)
    assert run.column("grad_norm") == pytest.approx(plain[1].column("grad_norm"), rel=2e-3)
    assert (
        plan(toy / "lora.toml", *settings, f"--ranks={ranks}")["bytes_sent_per_step"]
        == run.summary["bytes_sent_per_step"]
    )


def test_checkpoints_move_between_them(
    toy: Path, tmp_path: Path, plain: tuple[list[str], Run]
) -> None:
    for step, (way, ranks) in enumerate(
        [
            ("all", 4),
            ("recompute", 1),
            ("optimizer_cpu", 3),
            ("groups", 4),
            ("all", 2),
            ("late", 2),
        ],
        1,
    ):
        run = train(
            toy / "lora.toml",
            tmp_path,
            *plain[0],
            *WAYS[way],
            f"train.max_steps={step}",
            ranks=ranks,
        )
    assert run.losses == near(plain[1].losses)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_in_16_bits_offload_and_a_late_loss_change_no_bit(
    toy: Path, tmp_path: Path, precision: str
) -> None:
    settings = [
        *BUSY,
        f"train.precision={precision}",
        "zero.stage=3",
        "train.max_steps=12",
        f"data.valid={toy / 'held.jsonl'}",
        "valid.every_steps=5",
        "valid.decode=true",
        "decode.max_tokens_per_second=0",
    ]
    settings += ["fp16.initial_scale_power=22", "fp16.loss_scale_window=2"] * (precision == "fp16")
    usual = train(toy / "lora.toml", tmp_path / "usual", *settings, ranks=2)
    lean = train(
        toy / "lora.toml",
        tmp_path / "lean",
        *settings,
        *DISK,
        *WAYS["late"],
        *WAYS["recompute"],
        ranks=2,
    )
    assert lean.losses == usual.losses
    assert lean.validations == usual.validations
    assert any("skipped" in line for line in lean.steps) == (precision == "fp16")


def test_unit_major_traffic_does_not_grow_with_micro_batches(toy: Path, tmp_path: Path) -> None:
    micro = "data.micro_batch_seconds=1"
    one, four, major = (
        train(toy / "full.toml", tmp_path / str(i), "zero.stage=3", *settings, ranks=2).summary[
            "bytes_sent_per_step"
        ]
        for i, settings in enumerate([[], [micro], [micro, "zero.unit_major=true"]])
    )
    assert four == 4 * one
    assert major == one


@pytest.mark.parametrize(
    "smaller", ["optim.moments=int8", "model.quantize=int8", "model.quantize=nf4"]
)
def test_codes_do_not_depend_on_the_layout_and_survive_a_resume(
    toy: Path, tmp_path: Path, smaller: str
) -> None:
    valid = f"data.valid={toy / 'held.jsonl'}"
    config, settings = toy / "lora.toml", [*BUSY, smaller, valid, LAST_STEP]
    exact = train(config, tmp_path / "exact", *BUSY, valid, "zero.stage=0")
    alone = train(config, tmp_path / "alone", *settings, "zero.stage=0")
    assert alone.losses != near(exact.losses, 1e-5)
    assert alone.losses == near(exact.losses, 0.1)
    kind = "optimizer" if "moments" in smaller else "parameters"
    assert alone.summary["state_bytes"][kind] < 0.85 * exact.summary["state_bytes"][kind]

    train(config, tmp_path / "moved", *settings, *DISK, "train.max_steps=3", ranks=3)
    assert train(config, tmp_path / "moved", *settings, "zero.stage=3", ranks=2).losses == near(
        alone.losses
    )
    train(config, tmp_path / "resumed", *settings, "zero.stage=0", "train.max_steps=3")
    resumed = train(config, tmp_path / "resumed", *settings, "zero.stage=0")
    assert resumed.losses == alone.losses

    logits = pytorch.probe(alone.final, toy / "held.jsonl", tmp_path / "probe")["logits"]
    targets = pytorch.Transformers(alone.final).forward(rows_of(toy / "held.jsonl"))["targets"]
    assert [torch.nn.functional.cross_entropy(logits, targets).item()] == near(
        [alone.validations[-1]["valid_loss"]]
    )


def test_a_full_offload_disk_is_named_and_costs_no_checkpoint(toy: Path, tmp_path: Path) -> None:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    train(toy / "lora.toml", tmp_path, *DISK, "train.max_steps=2")
    run = train(toy / "lora.toml", tmp_path, *DISK, status=1, preexec_fn=limit)
    assert "the offload disk" in run.log
    assert "File too large" in run.log
    assert "resuming after step 2" in train(toy / "lora.toml", tmp_path, *DISK).log


def test_an_offload_disk_that_fails_ends_the_job_and_a_kill_leaves_no_file(
    toy: Path, tmp_path: Path
) -> None:
    settings = [*DISK, f"zero.offload_dir={tmp_path / 'fast'}", "checkpoint.every_steps=2"]
    with started(toy / "lora.toml", tmp_path / "run", *settings, "train.max_steps=100000") as job:
        job.reach(4)
        pid = rank_processes(job.run.folder)[1]
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, 0))
        status, log = job.end()
    assert status == 1
    assert "rank 1" in log
    assert "File too large" in log
    assert os.listdir(tmp_path / "fast") == []
    last = job.run.checkpoints[-1]
    assert (
        f"resuming after step {last}"
        in train(toy / "lora.toml", job.run.folder, *settings, f"train.max_steps={last + 1}").log
    )


@pytest.mark.parametrize(
    ("settings", "saying"),
    [
        (["zero.shard_ranks=2"], "does not divide the 1 ranks"),
        (["zero.offload_parameters=disk", "zero.stage=2"], "needs zero.stage = 3"),
        (
            ["zero.offload_optimizer=disk", "zero.offload_dir=/proc/fast"],
            "cannot write in zero.offload_dir",
        ),
        (["train.recompute_units=decoder.model.layer.1"], 'did you mean "decoder.model.layers.1"'),
        (["model.quantize=nf4", "model.freeze=encoder"], "needs a frozen decoder"),
    ],
)
def test_a_bad_setting(toy: Path, tmp_path: Path, settings: list[str], saying: str) -> None:
    refused("train", toy / "lora.toml", f"output_dir={tmp_path}", *settings, saying=saying)
