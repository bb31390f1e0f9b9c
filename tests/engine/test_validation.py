"""Validation, the best checkpoints, schedules, and what is recorded."""

import html
import itertools
import json
import math
import re
import shutil
from pathlib import Path

import pytest
import torch.nn.functional as F
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

from tests.support import pytorch
from tests.support.harness import (
    LAST_STEP,
    Run,
    refused,
    rows_of,
    shardvox,
    started,
    train,
    write_manifest,
)


def overfitting(toy: Path) -> list[str]:
    """The validation loss falls, then rises."""
    return [
        f"data.train={toy / 'few.jsonl'}",
        f"data.valid={toy / 'held.jsonl'}",
        "valid.every_epochs=0",
        "valid.every_steps=2",
        "train.max_steps=25",
        "optim.lr=3e-3",
    ]


def best_steps(run: Run, count: int) -> list[int]:
    return [
        line["step"]
        for line in sorted(run.validations, key=lambda line: line["valid_loss"])[:count]
    ]


def assert_is_mean(model: Path, run: Run, steps: list[int]) -> None:
    pytorch.assert_is_mean(model, [run.checkpoint(step) for step in steps])


def test_named_sets_are_scored_as_transformers_and_eval_score_them(
    toy: Path, tmp_path: Path
) -> None:
    sets = {"seen": toy / "held.jsonl", "unseen": toy / "few.jsonl"}
    limit = "decode.max_tokens_per_second=4"
    run = train(
        toy / "lora.toml",
        tmp_path / "run",
        f"data.train={sets['seen']}",
        "data.valid={" + ",".join(f"{k}='{v}'" for k, v in sets.items()) + "}",
        "data.allow_overlap=true",
        "valid.decode=true",
        "valid.every_epochs=20",
        "train.max_steps=30",
        "lora.dropout=0.1",
        "zero.stage=3",
        "data.micro_batch_seconds=20",
        "checkpoint.best_by=unseen/wer",
        LAST_STEP,
        limit,
        ranks=4,
    )
    assert [(line["step"], line["set"], line["utterances"]) for line in run.validations] == [
        (20, "seen", 5),
        (20, "unseen", 11),
        (30, "seen", 5),
        (30, "unseen", 11),
    ]
    reference = pytorch.Transformers(run.final)
    for line in run.validations[2:]:
        found = reference.forward(rows_of(sets[line["set"]]))
        assert line["valid_loss"] == pytest.approx(
            F.cross_entropy(found["logits"], found["targets"]).item(), abs=1e-4
        )
        assert line["valid_accuracy"] == pytest.approx(
            (found["logits"].argmax(1) == found["targets"]).double().mean().item()
        )
        scores = json.loads(shardvox("eval", run.final, sets[line["set"]], "--json", limit).stdout)
        assert (line["valid_wer"], line["valid_cer"]) == (scores["wer"], scores["cer"])


def test_the_best_and_the_last_are_kept_and_final_is_what_was_asked(
    toy: Path, tmp_path: Path
) -> None:
    settings = [
        *overfitting(toy),
        "checkpoint.keep_best=3",
        "checkpoint.keep_last=2",
        "checkpoint.every_steps=3",
    ]
    run = train(toy / "lora.toml", tmp_path / "run", *settings, "checkpoint.final=average", ranks=2)
    best = best_steps(run, 3)
    assert max(best) < 24
    assert run.checkpoints == sorted([*best, 24, 25])
    assert_is_mean(run.final, run, best)
    for choice, steps in (("best", best[:1]), ("last", [25])):
        train(
            toy / "lora.toml",
            run.folder,
            *settings,
            f"checkpoint.final={choice}",
            "checkpoint.on_change=keep_position",
        )
        assert_is_mean(run.final, run, steps)

    shardvox("average", run.folder, "--best", "2", "--by", "valid_loss")
    assert_is_mean(run.folder / "average", run, best[:2])
    shardvox("average", run.folder, "--last", "2")
    assert_is_mean(run.folder / "average", run, [24, 25])
    refused("average", run.folder, "--best", "9", saying="only 5 checkpoints")
    refused("average", run.folder, "--best", "1", "--by", "wer", saying="only 0 checkpoints")
    shutil.rmtree(run.folder / "checkpoints")
    for model in (run.final, run.folder / "average"):
        assert (
            json.loads(shardvox("eval", model, toy / "held.jsonl", "--json").stdout)["utterances"]
            == 5
        )


def test_early_stopping_ends_the_run_for_good(toy: Path, tmp_path: Path) -> None:
    settings = [*overfitting(toy), "valid.patience=2"]
    run = train(toy / "lora.toml", tmp_path / "run", *settings, ranks=2)
    assert len(run.steps) == best_steps(run, 1)[0] + 4 < 25
    assert "already finished" in train(toy / "lora.toml", run.folder, *settings).log


SCHEDULES = {
    "constant": lambda s: 1,
    "warmuplr": lambda s: math.sqrt(3 / s),
    "linear": lambda s: (12 - s) / 9,
    "cosine": lambda s: 0.1 + 0.9 * (1 + math.cos(math.pi * (s - 3) / 9)) / 2,
}


@pytest.mark.parametrize("kind", SCHEDULES)
def test_rates_follow_the_formula_at_every_step_of_every_epoch(
    toy: Path, tmp_path: Path, kind: str
) -> None:
    warmup = (
        ["schedule.warmup_share=0.25", "schedule.floor=0.1"]
        if kind == "cosine"
        else ["schedule.warmup_steps=3"]
    )
    run = train(
        toy / "lora.toml",
        tmp_path / "run",
        f"data.train={toy / 'few.jsonl'}",
        "data.batch_size=3",
        "train.epochs=3",
        "train.max_steps=99",
        f"schedule.kind={kind}",
        *warmup,
    )
    assert run.column("lr") == pytest.approx(
        [0.01 * (s / 3 if s <= 3 else SCHEDULES[kind](s)) for s in range(1, 13)]
    )


def test_tensorboard_reads_each_step_once_after_a_resume(toy: Path, tmp_path: Path) -> None:
    settings = [*overfitting(toy), "checkpoint.every_steps=5", "checkpoint.keep_best=0"]
    with started(toy / "lora.toml", tmp_path / "run", *settings) as job:
        job.reach(8)
    run = train(toy / "lora.toml", tmp_path / "run", *settings)
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    for tag, name in {
        "train/loss": "loss",
        "train/lr": "lr",
        "train/grad_norm": "grad_norm",
        "time/data_seconds": "data_seconds",
        "time/compute_seconds": "compute_seconds",
        "time/communication_seconds": "communication_seconds",
    }.items():
        assert [event.step for event in events.Scalars(tag)] == list(range(1, 26))
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(run.column(name))
    at_start = run.summary["before"]["held"]["loss"]
    assert [event.value for event in events.Scalars("valid/held/loss")] == pytest.approx(
        [at_start, *(line["valid_loss"] for line in run.validations)]
    )
    assert events.Scalars("memory/peak_bytes")[-1].value == pytest.approx(
        run.summary["peak_memory_bytes"], rel=0.1
    )
    assert len(events.Scalars("speed/audio_seconds_per_second")) == 25


def test_the_trace_has_each_ranks_compute_and_communication(toy: Path, tmp_path: Path) -> None:
    train(
        toy / "lora.toml",
        tmp_path / "run",
        "zero.stage=3",
        f"train.trace={tmp_path / 'trace.json'}",
        "train.trace_steps=2",
        ranks=2,
    )
    spans = [
        event
        for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        if event["ph"] == "X"
    ]
    spans.sort(key=lambda span: span["ts"])
    backward = "decoder.model.layers.1, backward"
    for rank in (0, 1):
        names = [span["name"] for span in spans if span["pid"] == rank]
        assert names.count(backward) == 2
        # An update is drawn in pieces, around its waits for the other ranks.
        phases = itertools.groupby(name for name in names if name in (backward, "update"))
        assert [name for name, _ in phases] == [backward, "update"] * 2
        assert {"all-gather", "all-to-all"} <= set(names)


def test_a_validation_that_a_stop_put_off_is_done_on_resuming(toy: Path, tmp_path: Path) -> None:
    config, settings = (
        toy / "lora.toml",
        [*overfitting(toy), "valid.every_steps=1", "train.max_steps=3"],
    )
    assert (
        train(config, tmp_path / "run", *settings, "train.max_hours=1e-9", status=75).validations
        == []
    )
    assert (
        train(config, tmp_path / "run", *settings).validations
        == train(config, tmp_path / "unbroken", *settings).validations
    )


def test_scores_on_other_data_are_not_compared(toy: Path, tmp_path: Path) -> None:
    config, settings = toy / "lora.toml", [*overfitting(toy), "checkpoint.final=best"]
    settings += ["data.allow_overlap=true", "checkpoint.on_change=keep_position"]
    manifest = write_manifest(tmp_path / "valid.jsonl", rows_of(toy / "few.jsonl"))
    train(config, tmp_path / "run", *settings, f"data.valid={manifest}", "train.max_steps=20")
    write_manifest(manifest, rows_of(toy / "held.jsonl"))
    run = train(config, tmp_path / "run", *settings, f"data.valid={manifest}")
    assert best_steps(run, 1) == [20]
    assert run.summary["final_steps"][0] > 20


def test_the_worst_utterances_reach_tensorboard_as_plain_text(toy: Path, tmp_path: Path) -> None:
    row = {**rows_of(toy / "held.jsonl")[0], "target": "<b>a</b> | *b*"}
    settings = [f"data.valid={write_manifest(tmp_path / 'odd.jsonl', [row])}", "valid.decode=true"]
    run = train(toy / "lora.toml", tmp_path / "run", *settings, "decode.max_tokens_per_second=0")
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    page = markdown_to_safe_html(events.Tensors("valid/odd/worst")[-1].tensor_proto.string_val[0])
    assert html.unescape(re.findall("<td>(.*?)</td>", page, re.S)[2]) == row["target"]
    assert "<b>" not in page
