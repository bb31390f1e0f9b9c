"""Containers, timelines and damage, in files that ffmpeg wrote."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.checks import check
from tests.support.harness import Run, Word, shardvox, write_manifest

RATE = 16000
PICTURE = ["-f", "lavfi", "-i", "color=black:s=32x32:r=25:d=7"]
LONG_PICTURE = ["-f", "lavfi", "-i", "color=black:s=32x32:r=25:d=17"]
BRIEF = ["decode.max_tokens_per_second=0", "--json"]


def ffmpeg(*words: Word) -> Path:
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *words], check=True)
    return Path(words[-1])


def tone(path: Path, seconds: float) -> Path:
    soundfile.write(path, 0.3 * np.sin(np.arange(int(seconds * RATE)) / 5), RATE)
    return path


def report_on(file: Path, status: int = 0) -> dict:
    manifest = write_manifest(file.with_name("m.jsonl"), [{"source": str(file), "target": "a b c"}])
    return check(manifest, f"data.index_dir={file.parent / 'index'}", status=status)


def audible_spans(file: Path) -> list[float]:
    """The starts and ends, in seconds, of the sound in what Shardvox made of the file."""
    report_on(file)
    (copy,) = file.parent.glob("index/converted-audio/*/[!.]*")
    with copy.open("rb") as flac:
        samples, rate = soundfile.read(flac, always_2d=True)
    frame = rate // 10
    loud = np.abs(samples[: len(samples) // frame * frame, 0]).reshape(-1, frame).mean(1) > 0.05
    return list(np.flatnonzero(np.diff([0, *loud, 0])) / 10)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.avi", PICTURE),
        ("a.ts", PICTURE),
        ("a.ogv", [*PICTURE, "-c:v", "libtheora"]),
        ("a.mxf", [*PICTURE, "-ar", "48000"]),
        ("a.aac", ["-write_id3v2", "1", "-metadata", "title=memo"]),
        ("a.eac3", ["-ar", "48000"]),
        ("g726.wav", ["-ar", "8000", "-c:a", "g726"]),
        ("mp3.wav", ["-c:a", "libmp3lame"]),
        ("no suffix", ["-f", "tta"]),
    ],
)
def test_any_container_of_ffmpegs_is_read(tmp_path: Path, name: str, options: list[str]) -> None:
    file = ffmpeg("-i", tone(tmp_path / "tone.wav", 3), *options, "-t", "3", tmp_path / name)
    assert report_on(file)["seconds"] == pytest.approx(3, abs=0.25)


@pytest.mark.parametrize("name", ["late.mkv", "late.ts", "late.mp4"])
def test_sound_that_starts_after_the_picture_keeps_its_time(tmp_path: Path, name: str) -> None:
    sound = ["-itsoffset", "4", "-i", tone(tmp_path / "tone.wav", 2)]
    assert audible_spans(ffmpeg(*PICTURE, *sound, tmp_path / name)) == pytest.approx(
        [4, 6], abs=0.15
    )


@pytest.mark.parametrize("name", ["late.mkv", "late.ts"])
def test_sound_that_starts_beyond_what_ffprobe_reads_keeps_its_time(
    tmp_path: Path, name: str
) -> None:
    sound = ["-itsoffset", "13", "-i", tone(tmp_path / "tone.wav", 2)]
    file = ffmpeg(*LONG_PICTURE, *sound, "-max_interleave_delta", "0", tmp_path / name)
    assert audible_spans(file) == pytest.approx([13, 15], abs=0.15)


def test_a_long_dropout_in_a_broadcast_stays_a_pause(tmp_path: Path) -> None:
    dropout = ["-af", "aselect='not(between(t,2,17))'", "-c:a", "aac", "-pes_payload_size", "0"]
    file = ffmpeg("-i", tone(tmp_path / "tone.wav", 19), *dropout, tmp_path / "gap.ts")
    assert audible_spans(file) == pytest.approx([0, 2, 17, 19], abs=0.25)


def join(to: Path, *parts: Path | bytes) -> Path:
    to.write_bytes(b"".join(p.read_bytes() if isinstance(p, Path) else p for p in parts))
    return to


@pytest.mark.parametrize("rates", [(16000, 44100), (44100, 16000)])
@pytest.mark.parametrize("suffix", ["aac", "ogg", "mp3"])
def test_a_change_of_rate_keeps_the_length(
    tmp_path: Path, suffix: str, rates: tuple[int, int]
) -> None:
    sound = tone(tmp_path / "tone.wav", 3)
    parts = [ffmpeg("-i", sound, "-ar", str(rate), tmp_path / f"{rate}.{suffix}") for rate in rates]
    file = join(tmp_path / f"joined.{suffix}", *parts)
    assert report_on(file)["seconds"] == pytest.approx(6, abs=0.25)


def test_a_late_start_counts_once_when_the_channels_change(tmp_path: Path) -> None:
    sound = ["-i", tone(tmp_path / "tone.wav", 2), "-ar", "48000"]
    parts = [ffmpeg(*sound, "-ac", count, tmp_path / f"{count}.ac3") for count in ("2", "6")]
    late = ["-itsoffset", "2", "-i", join(tmp_path / "both.ac3", *parts), "-c:a", "copy"]
    file = ffmpeg(*PICTURE, *late, tmp_path / "late.ts")
    assert report_on(file)["seconds"] == pytest.approx(6, abs=0.15)


def test_a_clock_that_starts_late_is_no_length(tmp_path: Path) -> None:
    sound = ["-i", tone(tmp_path / "tone.wav", 3), "-c:a", "flac"]
    file = ffmpeg(*sound, "-output_ts_offset", "7200", tmp_path / "late.mka")
    assert report_on(file)["seconds"] == pytest.approx(3)


@pytest.mark.parametrize(
    "trailer",
    [bytes(3001), b"LYRICSBEGIN" + b"la " * 999 + b"LYRICS200", b"\xff" * 3001],
    ids=["padding", "lyrics", "erased flash"],
)
def test_what_trails_an_mp3_is_not_another(tmp_path: Path, trailer: bytes) -> None:
    one = ffmpeg("-i", tone(tmp_path / "tone.wav", 3), tmp_path / "one.mp3")
    assert report_on(join(tmp_path / "a.mp3", one, trailer))["seconds"] == pytest.approx(3)
    twice = join(tmp_path / "b.mp3", one, trailer, one)
    assert report_on(twice)["seconds"] == pytest.approx(6, abs=0.25)


@pytest.mark.parametrize(
    ("name", "options"), [("a.aiff", []), ("a.wav", ["-rf64", "always"])], ids=["aiff", "rf64"]
)
def test_a_file_with_less_than_its_header_counts_is_cut(
    tmp_path: Path, name: str, options: list[str]
) -> None:
    file = ffmpeg("-i", tone(tmp_path / "tone.wav", 3), *options, tmp_path / name)
    assert report_on(file)["seconds"] == pytest.approx(3)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert "truncated" in report_on(file, status=2)["problems"][0]["reason"]


def test_an_mp4_that_ends_between_two_packets_is_cut(tmp_path: Path) -> None:
    sound = tone(tmp_path / "tone.wav", 7)
    file = ffmpeg("-i", sound, "-movflags", "faststart", tmp_path / "a.m4a")
    listing = ["ffprobe", "-v", "error", "-of", "json", "-show_entries", "packet=pos", str(file)]
    packets = json.loads(subprocess.check_output(listing))["packets"]
    file.write_bytes(file.read_bytes()[: int(packets[len(packets) // 2]["pos"])])
    assert "of the 7.00 s" in report_on(file, status=2)["problems"][0]["reason"]


@pytest.mark.parametrize("name", ["gap.mp4", "gap.mka"])
def test_a_dropout_stays_a_pause(tmp_path: Path, name: str) -> None:
    dropout = ["-af", "aselect='not(between(t,2,4.5))'", "-c:a", "aac"]
    file = ffmpeg("-i", tone(tmp_path / "tone.wav", 6), *dropout, tmp_path / name)
    assert audible_spans(file) == pytest.approx([0, 2, 4.5, 6], abs=0.25)


def test_the_default_track_is_taken(tmp_path: Path) -> None:
    tracks = ["-i", tone(tmp_path / "dub.wav", 1), "-i", tone(tmp_path / "own.wav", 3)]
    choice = ["-map", "0", "-map", "1", "-disposition:a:0", "0", "-disposition:a:1", "default"]
    file = ffmpeg(*tracks, *choice, "-c:a", "flac", tmp_path / "two.mkv")
    assert report_on(file)["seconds"] == pytest.approx(3)


def test_a_broadcast_that_starts_between_key_frames_is_not_damaged(tmp_path: Path) -> None:
    video = [*PICTURE, "-i", tone(tmp_path / "tone.wav", 7), "-c:v", "libx264", "-g", "50"]
    whole = ffmpeg(*video, tmp_path / "whole.ts").read_bytes()
    packet = 188
    (tmp_path / "cut.ts").write_bytes(whole[len(whole) // packet // 5 * packet :])
    assert 4 < report_on(tmp_path / "cut.ts")["seconds"] < 7


@pytest.mark.parametrize(
    "listing",
    [
        "ffconcat version 1.0\nfile secret.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{folder}/secret.ts\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "hls"],
)
def test_a_playlist_reads_no_other_file(tmp_path: Path, listing: str) -> None:
    ffmpeg("-i", tone(tmp_path / "tone.wav", 2), tmp_path / "secret.ts")
    (tmp_path / "a.m3u8").write_text(listing.format(folder=tmp_path))
    (problem,) = report_on(tmp_path / "a.m3u8", status=2)["problems"]
    assert "its format is unknown" in problem["reason"]


def test_a_video_with_no_sound_says_so(tmp_path: Path) -> None:
    (problem,) = report_on(ffmpeg(*PICTURE, tmp_path / "mute.mp4"), status=2)["problems"]
    assert "no audio track" in problem["reason"]


def end_of(model: Path, file: Path) -> tuple[float, str]:
    result = shardvox("transcribe", model, file, *BRIEF)
    return json.loads(result.stdout)["pieces"][-1]["end"], result.stderr


@pytest.mark.parametrize("suffix", ["opus", "ogg", "mp3"])
def test_files_that_were_joined_are_heard_to_their_end(
    tuned: Run, tmp_path: Path, suffix: str
) -> None:
    parts = [
        ffmpeg(
            "-i",
            tone(tmp_path / f"{seconds}.wav", seconds),
            "-bitexact",
            tmp_path / f"{seconds}.{suffix}",
        )
        for seconds in (2, 3)
    ]
    joined = tmp_path / f"joined.{suffix}"
    joined.write_bytes(b"".join(part.read_bytes() for part in parts))
    assert end_of(tuned.final, joined)[0] == pytest.approx(5, abs=0.25)


def test_joined_wav_files_are_refused(tmp_path: Path) -> None:
    (tmp_path / "two.wav").write_bytes(2 * tone(tmp_path / "one.wav", 1).read_bytes())
    (problem,) = report_on(tmp_path / "two.wav", status=2)["problems"]
    assert "several WAV files" in problem["reason"]


@pytest.mark.parametrize("suffix", ["webm", "aac", "mp3", "wav", "flac"])
def test_a_recording_that_was_cut_short_is_transcribed_and_not_trained_on(
    tuned: Run, tmp_path: Path, suffix: str
) -> None:
    soundfile.write(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.1, 8 * RATE), RATE)
    whole = ffmpeg("-i", tmp_path / "noise.wav", tmp_path / f"whole.{suffix}").read_bytes()
    cut = tmp_path / f"cut.{suffix}"
    cut.write_bytes(whole[: len(whole) * 3 // 4 + 1])
    end, log = end_of(tuned.final, cut)
    assert end == pytest.approx(6, abs=0.6)
    assert "is cut short" in log
    assert "truncated" in report_on(cut, status=2)["problems"][0]["reason"]


@pytest.mark.parametrize("form", ["WAV", "NIST"])
def test_a_last_buffer_that_was_never_written_is_no_damage(tmp_path: Path, form: str) -> None:
    soundfile.write(tmp_path / "whole", 0.3 * np.sin(np.arange(2 * RATE) / 5), RATE, format=form)
    milliseconds = 68
    (tmp_path / "short").write_bytes((tmp_path / "whole").read_bytes()[: -2 * milliseconds * 16])
    assert report_on(tmp_path / "short")["seconds"] == pytest.approx(2 - milliseconds / 1000)


def names_transcribed(model: Path, folder: Path) -> tuple[list[str], str]:
    result = shardvox("transcribe", model, folder, "--format=jsonl", BRIEF[0])
    lines = map(json.loads, result.stdout.splitlines())
    return sorted(Path(line["source"]).name for line in lines), result.stderr


def test_a_folder_gives_all_its_recordings_whatever_their_suffixes(
    tuned: Run, tmp_path: Path
) -> None:
    (talks := tmp_path / "talks").mkdir()
    sound = tone(talks / "a.wav", 1)
    for name in ("b.wmv", "c.ts", "d.nut"):
        ffmpeg("-i", sound, talks / name)
    ffmpeg(*PICTURE, "-frames:v", "1", talks / "cover.png")
    (talks / "notes.md").write_text("Three talks\n")
    names, log = names_transcribed(tuned.final, talks)
    assert names == ["a.wav", "b.wmv", "c.ts", "d.nut"]
    assert "left out 1 file that holds no audio" in log


@pytest.mark.parametrize("damaged", [b"", bytes(999)], ids=["empty", "zeros"])
def test_a_damaged_file_does_not_hide_others_of_its_suffix(tmp_path: Path, damaged: bytes) -> None:
    (talks := tmp_path / "talks").mkdir()
    (talks / "a.nut").write_bytes(damaged)
    ffmpeg("-i", tone(tmp_path / "tone.wav", 1), talks / "b.nut")
    (talks / "b.txt").write_text("open it\n")
    assert check(talks)["utterances"] == 1


def test_an_unlisted_recording_is_found_by_its_path(tmp_path: Path) -> None:
    (talks := tmp_path / "talks").mkdir()
    tone(talks / "old.wav", 2)
    rows = "file_name,start,end,text\n./old.wav,0,1,one\nold.wav,1,1.7,two\n"
    (talks / "metadata.csv").write_text(rows)
    assert check(talks)["warnings"] == []
    tone(talks / "new.wav", 1)
    (warning,) = check(talks)["warnings"]
    assert warning["reason"].endswith("new.wav")


def test_recordings_that_a_folders_table_lacks_are_not_lost_in_silence(
    tuned: Run, tmp_path: Path
) -> None:
    (talks := tmp_path / "talks").mkdir()
    shutil.copy(tone(talks / "old.wav", 1), talks / "new.wav")
    (talks / "metadata.csv").write_text("file_name,text\nold.wav,one\n")
    assert names_transcribed(tuned.final, talks)[0] == ["new.wav", "old.wav"]
    assert "holds 2 recordings" in shardvox("eval", tuned.final, talks, *BRIEF).stderr
