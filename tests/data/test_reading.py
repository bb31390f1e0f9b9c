"""How a manifest was understood: what the user is told, and how the user corrects it."""

import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.checks import check, losses_of_each
from tests.support.harness import Run, rows_of, shardvox, train, write_manifest


def test_the_log_and_check_data_say_once_which_keys_were_taken_and_left(
    toy: Path, tmp_path: Path
) -> None:
    source = rows_of(toy / "held.jsonl")[0]["source"]
    texts = {"text": "Write down what is said.", "transcription": "open the garden gate"}
    record = {"audio": {"path": source}, **texts, "clip": {"begin": 1}}
    manifest = write_manifest(tmp_path / "m", [record, record])
    reading = (
        f"{manifest}: read as JSON; audio.path is the audio, text is the transcript; "
        "not used: clip.begin, transcription\n"
    )
    doubt = f"{manifest}: what looks like a segment's time is not used: clip.begin."
    words = [f"data.train={manifest}", "train.max_steps=0", "data.trust_manifest=true"]
    log = train(toy / "lora.toml", tmp_path / "run", *words, ranks=2).log
    for output in (log, shardvox("check-data", manifest, status=2).stdout):
        assert (output.count(reading), output.count(doubt)) == (1, 1)

    report = check(manifest, "data.text_column=transcription", "data.ignore_columns=clip")
    assert report["manifests"][0]["taken"] == {"audio.path": "audio", "transcription": "transcript"}
    assert report["warnings"] == []


def test_times_in_samples_are_recognised_and_then_read_at_the_files_own_rate(
    tmp_path: Path,
) -> None:
    rate = 22050
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 4 * rate), rate)
    (table := tmp_path / "m.csv").write_text(
        "ID,duration,wav,start,stop,wrd\n"
        f"a,1.0,a.wav,0,{rate},open the gate\n"
        f"b,2.0,a.wav,{rate},{3 * rate},shut the door\n"
    )
    assert shardvox("check-data", table, status=2).stdout.count("data.time_unit=samples") == 2
    report = check(table, "data.time_unit=samples")
    assert (report["seconds"], report["warnings"]) == (pytest.approx(3), [])


def test_a_manifest_with_no_usable_utterance_shows_its_problem(tmp_path: Path) -> None:
    manifest = write_manifest(tmp_path / "m", [{"source": "nowhere.wav", "target": "a"}])
    output = shardvox("check-data", manifest, status=2).stdout
    assert "0 usable utterances" in output
    assert f"{manifest}:1: nowhere.wav is in none of" in output


def test_a_language_key_trains_as_the_prefix_does(speech_llms: dict, tmp_path: Path) -> None:
    folder = speech_llms["qwen3_asr"]
    row = rows_of(folder / "short.jsonl")[0]
    plain = {"audio": row["source"], "text": row["target"]}
    records = [
        plain,
        {**plain, "text": f"language French<asr_text>{row['target']}"},
        {**plain, "language": "French"},
        {**plain, "locale": "fr-CA"},
    ]
    manifest = write_manifest(tmp_path / "m", records)
    without, prefixed, *keyed = losses_of_each(folder / "run.toml", tmp_path / "run", manifest)
    assert keyed == [prefixed, prefixed]
    assert prefixed != without


def test_qwens_rows_with_no_speech_train_once_they_are_allowed(toy: Path, tmp_path: Path) -> None:
    texts = ["language English<asr_text>open the gate", "language None<asr_text>"]
    rows = rows_of(toy / "held.jsonl")
    records = [{"audio": row["source"], "text": text} for row, text in zip(rows, texts)]
    words = [
        toy / "lora.toml",
        tmp_path / "run",
        f"data.train={write_manifest(tmp_path / 'm', records)}",
    ]
    assert "data.allow_empty=true" in train(*words, status=2).log
    run = train(*words, "data.allow_empty=true", "data.batch_size=1", "train.max_steps=2")
    assert run.column("labels")[1] == 1  # the stop token alone


def test_control_characters_from_a_manifest_never_reach_the_terminal(
    toy: Path, tuned: Run, tmp_path: Path
) -> None:
    controls = "\x1b]0;title\x07\x9b2J\x7f\x08"
    good = tmp_path / f"{controls}.wav"
    good.symlink_to(rows_of(toy / "held.jsonl")[0]["source"])
    records = [
        {"key": controls, "source": good.name, "target": f"a{controls}", f"start_{controls}": 1},
        {"source": f"absent{controls}.wav", "target": "a"},
    ]
    manifest = write_manifest(tmp_path / "m", records)
    skip, brief = "data.max_bad_share=0.5", "decode.max_tokens_per_second=1"
    out = f"output_dir={tmp_path / 'run'}"
    for result in (
        shardvox("check-data", manifest, status=2),
        shardvox("check-data", manifest, "--json", status=2),
        shardvox("train", toy / "lora.toml", f"data.train={manifest}", out, status=2),
        shardvox("eval", tuned.final, manifest, skip, brief, "data.trust_manifest=true"),
        shardvox("audit", tuned.final, manifest, skip, brief, "data.trust_manifest=true"),
    ):
        output = result.stdout + result.stderr
        assert "title" in output
        assert re.findall(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", output) == [], result.args
