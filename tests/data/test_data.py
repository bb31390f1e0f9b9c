"""Bad utterances, the index, held-out data, prompts, augmentation and scoring."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import soxr

from tests.support import pytorch
from tests.support.corpora import shards
from tests.support.harness import (
    LAST_STEP,
    Run,
    near,
    refused,
    rows_of,
    shardvox,
    train,
    wait_until,
    write_manifest,
)


def test_skipping_lists_each_utterance_and_keeps_the_curve_on_any_ranks(
    toy: Path, tmp_path: Path
) -> None:
    rows = rows_of(toy / "few.jsonl")[:4]
    soundfile.write(tmp_path / "nan.wav", np.full(80000, np.nan), 16000, "FLOAT")
    soundfile.write(tmp_path / "long.wav", np.zeros(480001), 16000)
    bad = [
        {"key": name, "source": f"{name}.wav", "target": "a b"}
        for name in ("nan", "absent", "long")
    ]
    dirty = [
        f"data.train={write_manifest(tmp_path / 'm', [rows[0], *bad, *rows[1:]])}",
        "zero.stage=3",
    ]
    clean = train(
        toy / "lora.toml", tmp_path / "clean", f"data.train={write_manifest(tmp_path / 'c', rows)}"
    )
    for ranks in (1, 3):
        run = train(
            toy / "lora.toml", tmp_path / f"{ranks}", *dirty, "data.max_bad_share=0.5", ranks=ranks
        )
        assert run.losses == near(clean.losses)
        assert run.column("labels") == clean.column("labels")
        listed = [json.loads(line) for line in (run.folder / "skipped.jsonl").open()]
        assert [(line["key"], line["where"][-1]) for line in listed] == [
            ("absent", "3"),
            ("long", "4"),
            ("nan", "2"),
        ]
        assert "NaN" in listed[-1]["reason"]
    words = ["train", toy / "lora.toml", f"output_dir={tmp_path / 'no'}", *dirty]
    assert "step 1" not in shardvox(*words, status=2).stderr
    refused(*words, "data.max_bad_share=0.3", saying="3 bad utterances of the 7", ranks=2)

    scores = json.loads(
        shardvox(
            "eval",
            run.final,
            tmp_path / "m",
            "--json",
            "data.max_bad_share=0.5",
            "decode.max_tokens_per_second=0",
            ranks=2,
        ).stdout
    )
    assert (scores["utterances"], [line["key"] for line in scores["skipped"]]) == (
        5,
        ["absent", "nan"],
    )


def test_duration_filters_count_and_weights_repeat(toy: Path, tmp_path: Path) -> None:
    seconds = sorted(soundfile.info(row["source"]).duration for row in rows_of(toy / "held.jsonl"))
    run = train(
        toy / "lora.toml",
        tmp_path / "run",
        f"data.train=[{{path='{toy / 'held.jsonl'}', weight=2}}]",
        f"data.min_seconds={seconds[1]}",
        f"data.max_seconds={seconds[2]}",
        "train.epochs=1",
    )
    assert "1 shorter than data.min_seconds and 2 longer" in run.log
    assert run.column("audio_seconds") == near([2 * (seconds[1] + seconds[2])])


def test_a_held_out_split_is_a_manifest_and_is_never_trained_on(toy: Path, tmp_path: Path) -> None:
    rows = rows_of(toy / "few.jsonl")
    data = f"data.train={shards(tmp_path, rows)}"
    run = train(
        toy / "lora.toml",
        tmp_path / "run",
        data,
        "data.valid_fraction=0.3",
        "train.epochs=1",
        LAST_STEP,
        ranks=2,
    )
    held = run.folder / "held_out.jsonl"
    report = json.loads(shardvox("check-data", held, "--json").stdout)
    assert report["utterances"] == run.validations[-1]["utterances"] > 0
    whole = sum(soundfile.info(row["source"]).duration for row in rows)
    assert sum(run.column("audio_seconds")) + report["seconds"] == pytest.approx(whole)
    (config := tmp_path / "again.toml").write_text(
        'model.from = "run/final"\ndata.batch_size = 3\n'
    )
    assert train(config, tmp_path / "again", f"data.train={held}").losses == near(
        [run.validations[-1]["valid_loss"]]
    )


def test_shuffled_shards_with_augmentation_give_one_curve_on_any_ranks(
    toy: Path, tmp_path: Path
) -> None:
    data = [f"data.train={shards(tmp_path, rows_of(toy / 'few.jsonl'))}", "data.shuffle=true"]
    changes = {
        "speed": ["augment.speeds=[0.9,1.1]"],
        "time": ["augment.time_masks=2"],
        "bins": ["augment.frequency_masks=2"],
    }
    plain = train(toy / "lora.toml", tmp_path / "plain", *data).losses
    for name, settings in changes.items():
        assert train(toy / "lora.toml", tmp_path / name, *data, *settings).losses != near(plain)
    both = [*data, *(settings[0] for settings in changes.values())]
    assert train(toy / "lora.toml", tmp_path / "3", *both, ranks=3).losses == near(
        train(toy / "lora.toml", tmp_path / "1", *both).losses
    )


def test_a_changed_speed_is_soxs_resampling(toy: Path, tmp_path: Path) -> None:
    row = rows_of(toy / "few.jsonl")[0]
    soundfile.write(
        tmp_path / "fast.wav",
        soxr.resample(soundfile.read(row["source"])[0], 20000, 16000),
        16000,
        "FLOAT",
    )
    ours = train(
        toy / "lora.toml",
        tmp_path / "a",
        f"data.train={write_manifest(tmp_path / 'm', [row])}",
        "augment.speeds=1.25",
    )
    theirs = write_manifest(tmp_path / "n", [{**row, "source": "fast.wav"}])
    assert ours.losses == near(
        train(toy / "lora.toml", tmp_path / "b", f"data.train={theirs}").losses
    )


def test_prompts_and_hotwords_reach_the_prompt_and_stay_text(toy: Path, tmp_path: Path) -> None:
    row = rows_of(toy / "few.jsonl")[0]
    fields = [{}, {"prompt": "Say {audio}", "hotwords": ["ab", "%s"]}, {"prompt": "<|endoftext|>"}]
    manifest = write_manifest(
        tmp_path / "m", [{**row, "key": i, **own} for i, own in enumerate(fields)]
    )
    words = [f"data.train={manifest}", "train.max_steps=0"]
    assert (
        "2 utterances have their own prompt" in train(toy / "lora.toml", tmp_path / "a", *words).log
    )
    run = train(
        toy / "lora.toml",
        tmp_path / "b",
        *words,
        'model.prompt={"a": {prompt:Listen}{hotwords? (%s)}} {audio}',
    )
    ids = [int(i) for i in pytorch.probe(run.final, manifest, tmp_path / "out")["ids"] if i >= 0]
    assert ids.count(0) == 3  # the stop tokens alone
    starts = ['{"a": Listen} ', '{"a": Say {audio} (ab, %s)} ', '{"a": <|endoftext|>} ']
    assert pytorch.Transformers(run.final).tokenizer.decode(ids) == "".join(
        start + row["target"] for start in starts
    )


def test_an_index_is_built_once_and_follows_its_manifest_and_audio(
    toy: Path, tmp_path: Path
) -> None:
    rows = rows_of(toy / "few.jsonl")
    audio = shutil.copy(rows[0]["source"], tmp_path / "a.wav")
    manifest = write_manifest(tmp_path / "m", [{"source": "a.wav", "target": "a"}])
    words = [
        "prepare",
        toy / "lora.toml",
        f"data.train={manifest}",
        f"data.index_dir={tmp_path / 'index'}",
    ]

    def built(*more: str) -> int:
        shardvox(*words, *more)
        return next(tmp_path.glob("index/*/entries")).stat().st_mtime_ns

    first = built()
    assert built() == first
    assert built("--rebuild") != first
    write_manifest(manifest, [{"source": "a.wav", "target": "a"}] * 2)
    assert "2 training utterances" in shardvox(*words).stdout
    soundfile.write(audio, np.zeros(480001), 16000)
    refused(*words, saying="the encoder takes at most 30 s")


def test_indexing_outlasts_the_timeout_and_goes_on_after_a_kill(toy: Path, tmp_path: Path) -> None:
    soundfile.write(tmp_path / "a.wav", np.zeros(800), 16000)
    rows = [{"source": "a.wav", "target": f"w{i}"} for i in range(3000)]
    rows[2500] = {
        "source": "until [ -e go ]; do sleep 0.1; done; cat a.wav",
        "command": True,
        "target": "a",
    }
    words = [
        "train",
        toy / "lora.toml",
        f"data.train={write_manifest(tmp_path / 'm', rows)}",
        "data.allow_commands=true",
    ]
    words += ["data.index_dir=index", "train.timeout_seconds=1", "output_dir=run"]
    words.append("data.trust_manifest=true")  # the clip is silent

    def saved_utterances() -> list[int]:
        """The index is saved by the clock, so a slow machine's first save has fewer."""
        states = tmp_path.glob("index/*/index.json")
        return [json.loads(state.read_text())["totals"]["utterances"] for state in states]

    with subprocess.Popen(["shardvox", *words], cwd=tmp_path, start_new_session=True) as first:
        wait_until(lambda: 2048 in saved_utterances())
        os.killpg(first.pid, signal.SIGKILL)
    assert first.returncode == -signal.SIGKILL
    (tmp_path / "go").touch()
    log = shardvox(*words, "train.timeout_seconds=60", cwd=tmp_path).stderr
    assert "after 2048 utterances" in log
    assert "3000 utterances" in log
    assert (
        "changed"
        not in shardvox(
            *words,
            "data.index_dir=other",
            "train.timeout_seconds=60",
            "train.max_steps=7",
            cwd=tmp_path,
        ).stderr
    )


def test_a_stated_duration_that_is_wrong_never_cuts_the_audio(toy: Path, tmp_path: Path) -> None:
    rows = [{**row, "source_len": 50} for row in rows_of(toy / "train.jsonl")[:80]]
    words = [
        f"data.train={write_manifest(tmp_path / 'm', rows)}",
        "data.batch_size=80",
        "train.max_steps=1",
    ]
    trusting = train(
        toy / "lora.toml", tmp_path / "a", *words, "data.trust_durations=true", ranks=2
    )
    assert "16 durations are the manifest's own" in trusting.log
    assert trusting.losses == near(train(toy / "lora.toml", tmp_path / "b", *words).losses)


def test_scores_are_jiwers_and_are_written_with_their_settings(
    toy: Path, tuned: Run, tmp_path: Path
) -> None:
    rows = [
        {**row, "target": f"[noise] {row['target'].title()}!"}
        for row in rows_of(toy / "held.jsonl")
    ]
    manifest, out = write_manifest(tmp_path / "m", rows), tmp_path / "out.jsonl"
    words = ["eval", tuned.final, manifest, "--json", "decode.max_tokens_per_second=3"]
    scores = json.loads(
        shardvox(*words, "--hypotheses", out, "score.normalize=punctuation,lowercase,tags").stdout
    )
    lines = [json.loads(line) for line in out.open()]
    said = [row["target"] for row in rows_of(toy / "held.jsonl")]
    heard = [jiwer.RemovePunctuation()(line["hypothesis"]).lower() for line in lines]
    theirs = jiwer.process_words(said, heard)
    assert scores["wer"] == scores["mer"] == pytest.approx(theirs.wer)
    assert scores["wer"] < json.loads(shardvox(*words).stdout)["wer"]
    assert scores["deletions"] - scores["insertions"] == theirs.deletions - theirs.insertions
    for kind in ("substitutions", "deletions", "insertions"):
        assert scores[kind] == sum(line[kind] for line in lines)
    for line, texts in zip(lines, zip(said, heard)):
        assert [[word for word in side if word] for side in zip(*line["alignment"])] == [
            text.split() for text in texts
        ]
    assert json.loads((tmp_path / "out.summary.json").read_text()) == scores
    assert "tags" in scores["settings"]["score.normalize"]


def test_a_resume_does_not_get_past_the_limit_on_bad_utterances(toy: Path, tmp_path: Path) -> None:
    soundfile.write(tmp_path / "nan.wav", np.full(8000, np.nan), 16000, "FLOAT")
    rows = [*rows_of(toy / "held.jsonl"), {"source": "nan.wav", "target": "a"}]
    words = [
        f"data.train={write_manifest(tmp_path / 'm', rows)}",
        "data.batch_size=1",
        "data.max_bad_share=0.1",
        "checkpoint.every_steps=1",
    ]
    for _ in range(2):
        log = train(toy / "lora.toml", tmp_path / "run", *words, status=2).log
        assert "1 bad utterance of the 6" in log
    assert "resuming" in log
