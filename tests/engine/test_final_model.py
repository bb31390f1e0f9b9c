"""Which model becomes final/: a blend, the best checkpoint, or the start."""

import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.support import pytorch
from tests.support.harness import (
    LAST_STEP,
    Run,
    first_is_quick,
    refused,
    rows_of,
    shardvox,
    started,
    train,
    wait_until,
    write_manifest,
)

NO_GAIN = "validation shows no gain from this run"
GO_ON = "checkpoint.on_change=keep_position"
WHOLE = ["model.freeze=[]"]


@pytest.fixture
def phase(tuned: Run, toy: Path, tmp_path: Path) -> Path:
    """A second phase, which learns five utterances and forgets the five of the first. It is
    validated on all ten, so the best model lies between its start and its end."""
    new = rows_of(toy / "few.jsonl")[:5]
    write_manifest(tmp_path / "new.jsonl", new)
    write_manifest(tmp_path / "both.jsonl", new + rows_of(toy / "held.jsonl"))
    config = tmp_path / "phase.toml"
    config.write_text(f"""\
model.from = "{tuned.final}"
data = {{ train = "new.jsonl", valid = "both.jsonl", allow_overlap = true, batch_size = 5 }}
optim.lr = 3e-3
train.max_steps = 30
valid.every_epochs = 0
""")
    return config


def scores_of(model: Path, phase: Path, *settings: str) -> dict[str, float]:
    """From its files, in a process of its own."""
    words = [f"model.from={model}", "train.max_steps=1", LAST_STEP, *settings]
    return train(phase, phase.with_name("scoring"), *words).summary["before"]["both"]


def assert_is_blend(
    model: Path, trained: pytorch.Tensors, start: pytorch.Tensors, share: float
) -> None:
    """An adapter's product must be the truncated SVD of the blend of the two products."""
    # After PiSSA, model.safetensors has the factors themselves.
    weights = pytorch.read_model(model) | load_file(model / "model.safetensors")
    assert weights.keys() == trained.keys()
    for name in start:
        if name.endswith(".lora_B.weight"):
            down = name.replace("lora_B", "lora_A")
            own, *ends = (of[name].double() @ of[down].double() for of in (weights, trained, start))
            u, values, v = torch.linalg.svd(torch.lerp(*ends, share), full_matrices=False)
            values[weights[name].size(1) :] = 0
            assert pytorch.distance(own, u * values @ v) < 1e-5
        elif not name.endswith(".lora_A.weight"):
            torch.testing.assert_close(weights[name], torch.lerp(trained[name], start[name], share))


@pytest.mark.parametrize(
    ("ranks", "layout"),
    first_is_quick(
        [
            (2, ["zero.stage=3"]),
            (1, ["zero.stage=0"]),
            (3, ["zero.stage=1", *WHOLE]),
            (2, ["zero.offload_parameters=disk", "zero.offload_optimizer=cpu", *WHOLE]),
            (2, ["zero.stage=2", "train.precision=bf16"]),
        ]
    ),
)
def test_final_is_a_blend_that_beats_both_ends_and_has_the_scores_that_are_reported(
    phase: Path, tuned: Run, ranks: int, layout: list[str]
) -> None:
    run = train(phase, phase.with_name("run"), *layout, ranks=ranks)
    share, loss = run.summary["final_blend"], run.summary["after"]["both"]["loss"]
    assert 0 < share < 1
    assert loss < min(run.validations[-1]["valid_loss"], run.summary["before"]["both"]["loss"])
    assert f"the result is step 30, moved {share:.0%} of the way back to the start" in run.log
    trained = pytorch.read_checkpoint(run.checkpoint(30), "weight")
    assert_is_blend(run.final, trained, pytorch.read_model(tuned.final), share)
    precision = [each for each in layout if each.startswith("train.precision")]
    tolerance = 1e-2 if precision else 1e-4
    assert scores_of(run.final, phase, *precision)["loss"] == pytest.approx(loss, abs=tolerance)


def test_a_resumed_run_goes_back_to_its_own_start_and_goes_on_from_its_last_step(
    phase: Path,
) -> None:
    last_only = "checkpoint.keep_best=0"
    unbroken = train(phase, phase.with_name("unbroken"), last_only)
    train(phase, phase.with_name("run"), last_only, "train.max_steps=20")
    run = train(phase, phase.with_name("run"), last_only)
    assert run.losses == unbroken.losses
    assert run.summary["final_blend"] == unbroken.summary["final_blend"] > 0
    assert run.summary["after"] == unbroken.summary["after"]


@pytest.mark.parametrize("init", ["default", "pissa"])
def test_a_given_share_scales_new_adapters_and_needs_no_validation(
    toy: Path, tmp_path: Path, init: str
) -> None:
    settings = [f"lora.init={init}", "checkpoint.blend=0.25", "lora.rank=2"]
    train(toy / "full.toml", tmp_path, *settings, 'model.freeze=["*"]', "train.max_steps=2")
    run = train(toy / "full.toml", tmp_path, *settings, 'model.freeze=["*"]', ranks=2)
    trained = pytorch.read_checkpoint(run.checkpoint(6), "weight")
    factors = [name for name in trained if name.endswith((".lora_A.weight", ".lora_B.weight"))]
    assert factors
    if init == "pissa":
        start = {name: trained[name.replace(".weight", "0.weight")] for name in factors}
    else:
        start = {name: torch.zeros_like(trained[name]) for name in factors}
    assert_is_blend(run.final, trained, start, 0.25)


@pytest.mark.parametrize("at_start", ["true", "false"])
def test_a_run_that_only_does_harm_delivers_its_start_and_says_so(
    phase: Path, tuned: Run, toy: Path, at_start: str
) -> None:
    settings = [f"data.valid={toy / 'held.jsonl'}", f"valid.at_start={at_start}", "optim.lr=0.03"]
    run = train(phase, phase.with_name("run"), *settings, ranks=2)
    assert NO_GAIN in run.log
    assert (run.summary["final_steps"], run.summary["final_blend"]) == ([0], 1)
    assert run.summary["after"] == run.summary["before"]
    weights, start = pytorch.read_model(run.final), pytorch.read_model(tuned.final)
    torch.testing.assert_close(weights, start, rtol=0, atol=0)
    shardvox("export", run.final, phase.with_name("export"))
    assert (
        "weights that the run began from" in (phase.with_name("export") / "README.md").read_text()
    )

    run = train(phase, run.folder, *settings, LAST_STEP, GO_ON)
    pytorch.assert_is_mean(run.final, [run.checkpoint(30)])


def test_a_model_that_ignores_the_audio_is_not_delivered_however_it_scores(
    phase: Path, toy: Path
) -> None:
    """Texts that lie under the wrong audio are learnt as a language, which lowers the loss."""
    audio = rows_of(toy / "train.jsonl")[16:]
    texts = [row["target"] for row in audio[:7]]
    rows = [{**row, "target": texts[index % len(texts)]} for index, row in enumerate(audio)]
    data = [
        f"data.train={write_manifest(phase.with_name('wrong.jsonl'), rows[:200])}",
        f"data.valid={write_manifest(phase.with_name('held.jsonl'), rows[200:])}",
    ]
    run = train(phase, phase.with_name("run"), *data)
    assert run.validations[-1]["valid_loss"] < run.summary["before"]["held"]["loss"]
    assert "Check that the texts belong to their audio" in run.log
    assert run.summary["final_blend"] == 1


def test_best_and_average_stay_unblended_and_an_average_has_its_own_scores(phase: Path) -> None:
    settings = ["checkpoint.final=average", "checkpoint.keep_best=2", "valid.every_steps=10"]
    run = train(phase, phase.with_name("run"), *settings)
    pytorch.assert_is_mean(run.final, [run.checkpoint(step) for step in run.summary["final_steps"]])
    assert scores_of(run.final, phase) == pytest.approx(run.summary["after"]["both"], abs=1e-4)


def test_an_earlier_checkpoint_counts_if_the_run_got_worse_after_it(phase: Path) -> None:
    run = train(phase, phase.with_name("run"), "valid.every_steps=3", "checkpoint.blend=0")
    best = min(run.validations, key=lambda line: line["valid_loss"])
    assert best["step"] < 30
    assert best["step"] in run.summary["final_steps"]
    assert run.summary["after"]["both"]["loss"] <= best["valid_loss"]


def test_a_run_that_collapses_at_its_end_delivers_its_good_checkpoint(phase: Path) -> None:
    train(phase, phase.with_name("run"), "train.max_steps=15")
    run = train(phase, phase.with_name("run"), "optim.lr=1", GO_ON)
    assert "seems to ignore the audio" in run.log
    assert run.summary["final_steps"] == [15]


def test_all_validation_sets_count_unless_one_is_named(phase: Path, toy: Path) -> None:
    sets = f"data.valid=[{{old='{toy / 'held.jsonl'}'}},{{new='{phase.with_name('new.jsonl')}'}}]"
    assert 0 < train(phase, phase.with_name("both"), sets).summary["final_blend"] < 1
    named = train(phase, phase.with_name("new"), sets, "checkpoint.best_by=new/loss")
    assert named.summary["final_blend"] == 0


def test_an_earlier_checkpoints_scores_are_measured_again_if_scoring_has_changed(
    phase: Path,
) -> None:
    train(phase, phase.with_name("run"), "train.max_steps=15")
    settings = ["optim.lr=1", "checkpoint.blend=0", "valid.decode=true", GO_ON]
    run = train(phase, phase.with_name("run"), *settings, "decode.max_tokens_per_second=0")
    assert run.summary["final_steps"] == [15]
    assert "wer" in run.summary["after"]["both"]


def test_a_signal_ends_the_choice_and_the_next_job_makes_it(phase: Path) -> None:
    rows = [{**row, "key": ""} for row in rows_of(phase.with_name("both.jsonl"))]
    long = write_manifest(phase.with_name("long.jsonl"), rows * 10)
    with started(phase, phase.with_name("run"), f"data.valid={long}") as job:
        wait_until(lambda: "step 30, long" in job.log.read_text())
        job.process.send_signal(signal.SIGUSR1)
        assert job.end()[0] == 75
    assert not job.run.final.exists()
    assert not job.run.summary["finished"]
    assert train(phase, job.run.folder, f"data.valid={long}").summary["final_blend"] > 0


@pytest.mark.parametrize("share", ["1", "-0.1", "half"])
def test_a_share_that_is_none_is_refused(toy: Path, share: str) -> None:
    refused("train", toy / "lora.toml", f"checkpoint.blend={share}", saying="a share from 0")
