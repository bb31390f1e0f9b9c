"""`transcribe` on folders and manifests, its formats, and jobs that fail or are interrupted."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.harness import (
    Run,
    command,
    refused,
    rows_of,
    shardvox,
    train,
    wait_until,
    write_manifest,
)
from tools.harness.runs import mpirun

SHORT = "decode.max_tokens_per_second=2"


@pytest.fixture
def clips(toy: Path, tmp_path: Path) -> list[Path]:
    """In a folder and its subfolder, in the order of their paths."""
    names = ["a b.wav", "deep/c.wav", "z.wav"]
    (tmp_path / "talks/deep").mkdir(parents=True)
    return [
        shutil.copy(row["source"], tmp_path / "talks" / name)
        for row, name in zip(rows_of(toy / "held.jsonl"), names)
    ]


def texts_of(model: Path, clips: list[Path]) -> list[str]:
    return shardvox("transcribe", model, *clips, SHORT).stdout.splitlines()


def test_a_folder_and_manifests_without_text_give_the_files_own_texts_with_their_names(
    tuned: Run, clips: list[Path], tmp_path: Path
) -> None:
    (tmp_path / "talks/notes.pdf").write_text("no audio")
    (tmp_path / "list.txt").write_text("".join(f"{clip}\n" for clip in clips))
    (tmp_path / "table.csv").write_text("path\n" + "".join(f"{clip}\n" for clip in clips))
    write_manifest(tmp_path / "lines.jsonl", [{"audio_filepath": str(clip)} for clip in clips])
    expected = texts_of(tuned.final, clips)
    for given in ("talks", "list.txt", "table.csv", "lines.jsonl"):
        lines = shardvox("transcribe", tuned.final, tmp_path / given, SHORT).stdout.splitlines()
        names, starts, ends, confidences, texts = zip(*(line.split("\t") for line in lines))
        assert [Path(name) for name in names] == clips
        assert list(texts) == expected
        assert set(starts) == {"0.00"}
        assert list(ends) == [f"{soundfile.info(clip).duration:.2f}" for clip in clips]
        assert all(0 < float(confidence) <= 1 for confidence in confidences)


def test_a_manifest_is_known_by_its_content_whatever_its_suffix(
    tuned: Run, clips: list[Path], tmp_path: Path
) -> None:
    rows = [{"source": str(clip), "target": "a"} for clip in clips]
    usual, unusual = (
        shardvox("transcribe", tuned.final, write_manifest(tmp_path / name, rows), SHORT).stdout
        for name in ("test.jsonl", "test.manifest")
    )
    assert len(unusual.splitlines()) == len(clips)
    assert unusual == usual


def test_json_lines_are_a_manifest_to_train_on_even_for_audio_beyond_the_window(
    tuned: Run, toy: Path, clips: list[Path], tmp_path: Path
) -> None:
    audio = np.concatenate([soundfile.read(clip)[0] for clip in clips])
    soundfile.write(tmp_path / "talks/long.wav", np.resize(audio, 16000 * 50), 16000)
    labels = tmp_path / "elsewhere/labels.jsonl"
    labels.parent.mkdir()
    shardvox("transcribe", tuned.final, "talks", "--output", labels, SHORT, cwd=tmp_path)
    rows = rows_of(labels)
    pieces = [(row["start"], row["end"]) for row in rows if row["source"].endswith("long.wav")]
    assert (pieces[0][0], pieces[-1][1], len(pieces) > 1) == (0, 50, True)
    run = train(toy / "lora.toml", tmp_path / "run", f"data.train={labels}", "train.max_steps=1")
    assert f"data.train: {len(rows)} utterances" in run.log
    assert list(labels.parent.iterdir()) == [labels]


def cues_in(file: Path) -> list[tuple[float, float]]:
    """As ffmpeg reads them."""
    words = ["ffprobe", "-v", "error", "-show_packets", "-of", "json", file]
    packets = json.loads(subprocess.run(words, check=True, capture_output=True).stdout)["packets"]
    times = [(float(each["pts_time"]), float(each["duration_time"])) for each in packets]
    return [(round(start, 3), round(start + length, 3)) for start, length in times]


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_each_recording_gets_subtitles_at_its_segments_times(
    tuned: Run, clips: list[Path], tmp_path: Path, kind: str
) -> None:
    soundfile.write(twin := tmp_path / "talks/z.flac", *soundfile.read(clips[2]))
    segments = [(clips[1], 1.25, 2.0), (clips[2], 0, 1.5), (twin, 0, 1), (clips[1], 0.125, 1.0)]
    rows = [{"source": str(path), "start": start, "end": end} for path, start, end in segments]
    words = ["transcribe", tuned.final, write_manifest(tmp_path / "m.jsonl", rows), SHORT]
    refused(*words, "--format", kind, saying="give --output a folder")
    shardvox(*words, "--format", kind, "--output", out := tmp_path / "out")
    assert {str(file.relative_to(out)): cues_in(file) for file in out.rglob("*.*")} == {
        f"deep/c.{kind}": [(0.125, 1.0), (1.25, 2.0)],
        f"z.wav.{kind}": [(0, 1.5)],
        f"z.flac.{kind}": [(0, 1)],
    }


def test_markup_in_a_transcript_stays_text_in_webvtt(toy: Path, tmp_path: Path) -> None:
    row = {**rows_of(toy / "few.jsonl")[0], "target": "<b> --> &"}
    manifest = write_manifest(tmp_path / "m", [row])
    run = train(toy / "full.toml", tmp_path / "run", f"data.train={manifest}", "train.max_steps=25")
    words = ["transcribe", run.final, row["source"], "--format=vtt", "decode.piece_seconds=30"]
    assert "\n&lt;b&gt; --&gt; &amp;\n" in shardvox(*words).stdout


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_bad_file_is_named_and_the_others_keep_their_lines(
    tuned: Run, clips: list[Path], tmp_path: Path, ranks: int
) -> None:
    first, _, last = texts_of(tuned.final, clips)
    soundfile.write(
        broken := tmp_path / "broken.wav", [0.1] * 9000 + [float("nan")], 16000, "FLOAT"
    )
    given = [clips[0], tmp_path / "absent.wav", broken, clips[2]]
    result = shardvox("transcribe", tuned.final, *given, SHORT, status=2, ranks=ranks)
    assert result.stdout.splitlines() == [first, "", "", last]
    errors = [line for line in result.stderr.splitlines() if " error: " in line]
    assert len(errors) == 2
    assert "absent.wav" in errors[0]
    assert "broken.wav" in errors[1]


def test_a_file_that_one_host_lacks_is_named_and_hangs_no_rank(
    tuned: Run, clips: list[Path], tmp_path: Path
) -> None:
    for rank, own in enumerate((clips, clips[:1])):
        (tmp_path / str(rank)).mkdir()
        for clip in own:
            shutil.copy(clip, tmp_path / str(rank))
    in_own_folder = ["sh", "-c", 'cd "$OMPI_COMM_WORLD_RANK" && exec "$@"', "sh"]
    words = command("transcribe", tuned.final, *(clip.name for clip in clips), SHORT)
    result = subprocess.run(
        [*mpirun(2, 60), *in_own_folder, *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, len(result.stdout.splitlines())) == (2, len(clips))
    assert "c.wav" in result.stderr


def test_after_a_bad_file_the_same_command_decodes_only_what_is_missing_or_has_changed(
    tuned: Run, clips: list[Path], tmp_path: Path
) -> None:
    words = ["transcribe", tuned.final, *clips, SHORT, "--output", out := tmp_path / "out.txt"]
    shardvox(*words)
    whole = out.read_text()
    moved = clips[1].rename(tmp_path / "moved")
    shardvox(*words, status=2)
    assert "earlier job" not in shardvox(*words, "decode.beams=2", status=2).stderr
    moved.rename(clips[1])
    clips[0].touch()
    assert "an earlier job transcribed 1 of 3 utterances" in shardvox(*words).stderr
    assert out.read_text() == whole


@pytest.mark.reference
@pytest.mark.parametrize(("verb", "option"), [("transcribe", "--output"), ("eval", "--hypotheses")])
def test_a_killed_job_goes_on_with_other_ranks_to_the_same_file(
    tuned: Run, toy: Path, tmp_path: Path, verb: str, option: str
) -> None:
    words = [verb, tuned.final, toy / "train.jsonl", SHORT, option]
    shardvox(*words, whole := tmp_path / "whole.jsonl")
    out, journal = tmp_path / "out.jsonl", tmp_path / "out.jsonl.journal"
    with subprocess.Popen(command(*words, out, "decode.batch_size=1")) as job:
        wait_until(lambda: journal.exists() and journal.read_text().count("\n") > 3)
        job.kill()
    assert not out.exists()
    journal.write_bytes(journal.read_bytes()[:-5])
    assert "an earlier job transcribed" in shardvox(*words, out, ranks=2).stderr
    assert not journal.exists()
    assert not list(tmp_path.glob(".*.partial"))
    for ours, expected in zip(*(map(json.loads, f.open()) for f in (out, whole)), strict=True):
        assert ours.pop("confidence", 0) == pytest.approx(expected.pop("confidence", 0), abs=1e-4)
        assert ours == expected


def test_the_output_never_replaces_an_input_and_a_full_disk_is_a_failure(
    tuned: Run, clips: list[Path], tmp_path: Path
) -> None:
    words = ["transcribe", tuned.final, tmp_path / "talks", SHORT]
    refused(*words, "--output", clips[0], saying="would replace the input")
    with open("/dev/full", "w") as full:
        assert subprocess.run(command(*words), stdout=full).returncode == 1
