"""The Python package gives what the command line gives."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import shardvox
from shardvox.arguments import toml
from tests.support import harness
from tests.support.harness import Run, near, rows_of, wait_until
from tests.support.library_corpora import hugging_face_set
from tools.harness.runs import ROOT

SHORT = {"decode": {"max_tokens_per_second": 2}}


@pytest.mark.parametrize(
    "value",
    [
        'quote " slash \\ line \n tab \t del \x7f nul \0 你好 😀',
        "1e-3",
        1e-7,
        float("inf"),
        True,
        [{"path": "a, b", "weight": 2}],
        {"a.b": {"c d": []}},
    ],
)
def test_a_setting_arrives_as_it_was_given(value: object) -> None:
    assert tomllib.loads(f"key = {toml(value)}")["key"] == value


def test_a_dict_with_a_data_set_trains_as_the_file_does_and_resumes(
    toy: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture
) -> None:
    expected = harness.train(
        toy / "lora.toml", tmp_path / "cli", f"data.train={toy / 'few.jsonl'}", "train.max_steps=4"
    )
    config = tomllib.loads((expected.folder / "config.toml").read_text())
    del config["output_dir"]
    monkeypatch.chdir(tmp_path)
    for steps, ranks in ((2, 2), (np.int64(4), 1)):
        config["data"]["train"] = hugging_face_set(rows_of(toy / "few.jsonl"))
        run = shardvox.train(config, ranks, **{"train.max_steps": steps})
    assert run.folder == tmp_path / "runs/run"
    assert run.finished
    assert (run.model / "model.json").exists()
    assert [line["loss"] for line in run.metrics] == near(expected.losses)
    log = capsys.readouterr().err
    assert "ranks: 2" in log
    assert "resuming after step 2" in log
    assert log.index("step 0/2  training") < log.index("step 1/2  loss")


def test_results_are_the_programs_own(tuned: Run, toy: Path, tmp_path: Path) -> None:
    manifest, short = toy / "held.jsonl", "decode.max_tokens_per_second=2"
    printed = json.loads(harness.shardvox("eval", tuned.final, manifest, short, "--json").stdout)
    rows = tmp_path / "rows.jsonl"
    scores = shardvox.evaluate(tuned.final, manifest, 2, by="duration", hypotheses=rows, **SHORT)
    assert (scores.wer, scores.cer, scores.utterances) == (printed["wer"], printed["cer"], 5)
    assert list(scores.details["by"]) == ["duration"]

    heard = [json.loads(line)["hypothesis"] for line in rows.read_text().splitlines()]
    transcripts = shardvox.transcribe(tuned.final, hugging_face_set(rows_of(manifest)), **SHORT)
    assert [each.text for each in transcripts] == heard

    suspects = shardvox.audit(tuned.final, manifest, **SHORT)
    assert sorted(each.label for each in suspects) == sorted(r["target"] for r in rows_of(manifest))
    assert suspects[0].score >= suspects[-1].score

    folder = shardvox.export(tuned.final, tmp_path / "a=b", merge=True, blend=0)
    assert (folder / "decoder/model.safetensors").exists()
    assert folder == tmp_path / "a=b"


def test_odd_names_stay_names_and_a_bad_file_loses_no_other(
    tuned: Run, toy: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    names = ["--json", ":", "$(a) b.wav"]
    for name in names:
        Path(name).symlink_to(toy / "audio/00000.wav")
    with pytest.raises(shardvox.InputError, match="seed=1") as caught:
        shardvox.transcribe(tuned.final, [*names, "seed=1"], ranks=2, **SHORT)
    results = caught.value.results
    assert [Path(each.audio).name for each in results] == [*names, "seed=1"]
    assert [each.problem is None for each in results] == [True, True, True, False]


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_error_is_the_programs_message_alone(toy: Path, ranks: int) -> None:
    with pytest.raises(shardvox.InputError) as caught:
        shardvox.train(toy / "lora.toml", ranks, optim={"lrr": 1})
    assert str(caught.value) == "command line: unknown key optim.lrr; did you mean optim.lr?"


def test_init_takes_tables_as_it_takes_keys(toy: Path) -> None:
    model = {"decoder": toy / "decoder", "projector": {"stack": 4}}
    config = shardvox.init(toy / "encoder", toy / "few.jsonl", model=model)
    assert config["model"]["decoder"] == str(toy / "decoder")
    assert config["model"]["projector"]["stack"] == 4


def test_a_librarys_notices_among_the_results_are_passed_over(
    tuned: Run, toy: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (noisy := tmp_path / "noisy").write_text('#!/bin/sh\necho NCCL version\nexec shardvox "$@"\n')
    noisy.chmod(0o755)
    monkeypatch.setenv("SHARDVOX_PROGRAM", str(noisy))
    assert shardvox.evaluate(tuned.final, toy / "held.jsonl", **SHORT).utterances == 5


def is_running(run: Run) -> bool:
    setting = f"output_dir={toml(run.folder)}".encode()
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if setting in file.read_bytes():
                return True
    return False


@pytest.mark.parametrize(
    ("ranks", "number"), [(1, signal.SIGINT), (2, signal.SIGINT), (2, signal.SIGKILL)]
)
def test_the_run_is_saved_when_python_is_interrupted_or_killed(
    toy: Path, tmp_path: Path, ranks: int, number: int
) -> None:
    run = Run(tmp_path / "run")
    code = (
        "import shardvox, sys\nshardvox.train(sys.argv[1], int(sys.argv[2]), output_dir=sys.argv[3]"
    )
    code += ", train={'max_steps': 100000})"
    words = [sys.executable, "-c", code, toy / "lora.toml", str(ranks), run.folder]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tools/python")}
    with subprocess.Popen(
        words,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts its background jobs with this signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as python:
        try:
            wait_until(lambda: len(run.steps) >= 2)
            assert is_running(run)
        finally:
            os.killpg(python.pid, number)  # as a terminal and Jupyter do
        log = python.communicate(timeout=120)[1]
    if number == signal.SIGINT:
        assert log.endswith("KeyboardInterrupt\n")
    else:
        wait_until(lambda: not is_running(run))
    assert run.checkpoints == [len(run.steps)]
    assert not run.summary["finished"]
    assert not is_running(run)


def test_a_sweep_gives_each_arm_its_own_run_and_the_same_call_resumes_it(
    own_toy: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(own_toy)
    config = tomllib.loads((own_toy / "lora.toml").read_text())
    config["train"]["max_steps"] = 2
    with pytest.raises(shardvox.InputError):
        shardvox.train(config, optim={"rate": 1})
    runs = [shardvox.train(config, optim={"lr": lr}) for lr in (1e-5, 1e-2)]
    assert runs[0].folder == own_toy / "runs/run"
    assert [run.metrics[0]["lr"] for run in runs] == [1e-5, 1e-2]
    assert shardvox.train(config, 2, **{"optim.lr": 1e-2, "zero.stage": 3}) == runs[1]

    (runs[0].folder / ".call").unlink()  # as an earlier release left it
    assert shardvox.train(config, optim={"lr": 1e-5}) == runs[0]
    assert shardvox.train(config, seed=1) not in runs
    shorter = shardvox.train(config, optim={"lr": 1e-2}, train={"max_steps": 1})
    narrower = shardvox.train(config, optim={"lr": 1e-5}, train={"precision": "bf16"})
    assert (len(shorter.metrics), narrower.metrics != runs[0].metrics) == (1, True)
    assert len(list(own_toy.glob("runs/*"))) == 5


def test_more_words_than_a_command_line_holds_reach_the_program(toy: Path, tuned: Run) -> None:
    hotwords = [f"word{number}" for number in range(20_000)]
    with pytest.raises(shardvox.InputError, match="would have no effect"):
        shardvox.evaluate(tuned.final, toy / "held.jsonl", hotwords=hotwords)
    long_name = f"{toy}/{'./' * 1900}audio/00000.wav"
    assert len(shardvox.transcribe(tuned.final, [long_name] * 40, 2, **SHORT)) == 40


def test_a_data_sets_copy_follows_its_audio_files(toy: Path, tuned: Run, tmp_path: Path) -> None:
    import datasets

    first, second = (Path(row["source"]) for row in rows_of(toy / "held.jsonl")[:2])
    audio = tmp_path / "a.wav"
    dataset = datasets.Dataset.from_dict({"audio": [{"path": str(audio), "bytes": None}]})
    dataset = dataset.cast_column("audio", datasets.Audio(decode=False))
    for source in (first, second):
        audio.write_bytes(source.read_bytes())
        (heard,), (expected,) = (shardvox.transcribe(tuned.final, x) for x in (dataset, source))
        assert heard.pieces == expected.pieces
