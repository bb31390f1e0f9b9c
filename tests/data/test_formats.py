"""Manifests and audio as users have them."""

import io
import resource
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import soundfile

from tests.support import pytorch
from tests.support.checks import check, losses_of_each
from tests.support.corpora import FORMATS, Rows, kaldi_segments, members_of, write_tar
from tests.support.harness import Run, refused, rows_of, shardvox, train, write_manifest
from tests.support.library_corpora import LIBRARY_FORMATS, lhotse_sets
from tools.harness.runs import ROOT

SPEECH = ROOT.parent / "shared/speech"
SHORT = ["train.max_steps=3", "data.batch_size=2"]


@pytest.fixture(scope="module")
def rows(toy: Path) -> Rows:
    rows = rows_of(toy / "held.jsonl")
    rows[1]["target"] = f'"{rows[1]["target"]}"; 你好, she said'
    return rows


@pytest.fixture(scope="module")
def plain(toy: Path, rows: Rows, tmp_path_factory: pytest.TempPathFactory) -> Run:
    folder = tmp_path_factory.mktemp("plain")
    return train(
        toy / "lora.toml",
        folder / "run",
        f"data.train={write_manifest(folder / 'm', rows)}",
        *SHORT,
    )


def write_every_format(parent: Path, rows: Rows, without: str | None = None) -> dict[str, Path]:
    manifests = {}
    for name, write in (FORMATS | LIBRARY_FORMATS).items():
        if without is None or without not in name:
            (folder := parent / name / "my données").mkdir(parents=True)
            manifests[name] = write(folder, rows)
    return manifests


def test_every_format_gives_the_same_utterances_and_losses(
    toy: Path, rows: Rows, plain: Run, tmp_path: Path
) -> None:
    manifests = write_every_format(tmp_path, rows)
    before = set(tmp_path.rglob("*"))
    report = check(*manifests.values(), cwd=manifests["wenet shards"].parent)
    assert set(tmp_path.rglob("*")) == before  # a member's name became no path
    assert (report["utterances"], report["problems"]) == (len(manifests) * len(rows), [])
    assert report["seconds"] == pytest.approx(len(manifests) * sum(plain.column("audio_seconds")))
    # LJSpeech's wavs/ is a link to all of the toy's audio, of which its table lists a part.
    (unlisted,) = [each for each in report["warnings"] if "so validating" not in each["reason"]]
    assert unlisted["where"] == str(manifests["ljspeech"])
    assert (
        f"leaves out {len(list(manifests['ljspeech'].glob('wavs/*'))) - len(rows)},"
        in unlisted["reason"]
    )

    losses = losses_of_each(toy / "lora.toml", tmp_path / "run", *manifests.values())
    by_format = {
        name: losses[place * len(rows) : (place + 1) * len(rows)]
        for place, name in enumerate(manifests)
    }
    assert len(set(by_format["funasr"])) == len(rows)
    assert by_format == dict.fromkeys(manifests, by_format["funasr"])


def test_an_empty_transcript_needs_its_setting_in_every_format(toy: Path, tmp_path: Path) -> None:
    rows = rows_of(toy / "held.jsonl")
    rows[1]["target"] = ""
    manifests = write_every_format(tmp_path, rows, without="lhotse").values()
    problems = check(*manifests, status=2)["problems"]
    for problem, manifest in zip(problems, manifests, strict=True):
        assert "data.allow_empty=true" in problem["reason"], manifest
    assert check(*manifests, "data.allow_empty=true")["utterances"] == len(manifests) * len(rows)


def test_lhotses_speed_copies_sound_as_lhotse_loads_them(
    plain: Run, rows: Rows, tmp_path: Path
) -> None:
    from lhotse import CutSet

    cuts = CutSet.from_manifests(*lhotse_sets(tmp_path, rows[:3])).trim_to_supervisions()
    copies = [cut.perturb_speed(speed) for cut in cuts for speed in (0.9, 1.1)]
    CutSet.from_cuts(copies).to_file(tmp_path / "cuts.jsonl.gz")
    loaded = []
    for cut in copies:
        soundfile.write(tmp_path / f"{cut.id}.wav", cut.load_audio()[0], 16000, "FLOAT")
        loaded.append({"source": f"{cut.id}.wav", "target": cut.supervisions[0].text})
    write_manifest(tmp_path / "loaded", loaded)
    (both := tmp_path / "both").write_text("cuts.jsonl.gz\nloaded\n")
    # The two resamplers differ in the highest bins, where their filters fall off.
    ours, theirs = pytorch.probe(plain.final, both, tmp_path / "out")["features"][:, :70].chunk(2)
    assert pytorch.distance(ours, theirs) < 0.01


def test_lhotses_overlapping_cuts_get_the_call_that_mends_them(rows: Rows, tmp_path: Path) -> None:
    from lhotse import CutSet

    recordings, supervisions = lhotse_sets(tmp_path, rows[:2])
    supervisions[0].duration += 0.3
    cuts = CutSet.from_manifests(recordings, supervisions)
    cuts.trim_to_supervisions().to_file(tmp_path / "overlapping.jsonl")
    cuts.trim_to_supervisions(keep_overlapping=False).to_file(tmp_path / "mended.jsonl")
    report = check(tmp_path / "overlapping.jsonl", tmp_path / "mended.jsonl", status=2)
    assert (report["utterances"], len(report["problems"])) == (2, 2)
    for problem in report["problems"]:
        assert "overlapping.jsonl" in problem["where"]
        assert "trim_to_supervisions(keep_overlapping=False)" in problem["reason"]


def test_a_kaldi_archive_is_shuffled_as_files_are(toy: Path, tmp_path: Path) -> None:
    archive = LIBRARY_FORMATS["kaldiio wav"](tmp_path, rows_of(toy / "few.jsonl"))
    files, archived = (
        train(toy / "lora.toml", tmp_path / name, f"data.train={data}", "data.shuffle=true", *SHORT)
        for name, data in (("files", toy / "few.jsonl"), ("archived", archive))
    )
    assert archived.losses == files.losses


@pytest.mark.skipif(not SPEECH.exists(), reason="needs AN4 and WeNet's test shard")
def test_an4_and_wenets_own_shard_load_as_they_are() -> None:
    assert check(SPEECH / "an4/test")["utterances"] == 130
    assert check(SPEECH / "wenet/shards.list")["seconds"] == pytest.approx(13.011, abs=1e-3)


def test_a_command_runs_only_when_allowed_and_once(
    toy: Path, rows: Rows, plain: Run, tmp_path: Path
) -> None:
    kaldi_segments(tmp_path, rows)
    (tmp_path / "wav.scp").write_text(
        "all echo >> calls; ffmpeg -v error -i long.flac -f wav - |\n"
    )
    words = ["train", toy / "lora.toml", f"data.train={tmp_path}", "output_dir=run", *SHORT]
    refused(*words, saying="data.allow_commands", cwd=tmp_path)
    assert not (tmp_path / "calls").exists()
    shardvox(*words, "data.allow_commands=true", cwd=tmp_path, ranks=2)
    assert (tmp_path / "calls").read_text() == "\n"
    assert Run(tmp_path / "run").losses == pytest.approx(plain.losses, abs=1e-4)


def chirp(rate: int) -> Any:
    time = np.arange(2 * rate) / rate
    return 0.4 * np.sin(2 * np.pi * (200 + 700 * time) * time)


def test_every_kind_of_audio_gives_the_features_of_what_it_decodes_to(
    toy: Path, plain: Run, tmp_path: Path
) -> None:
    kinds = [("WAV", name, 16000) for name in ("PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")]
    kinds += [
        ("WAV", "ALAW", 8000),
        ("WAV", "ULAW", 8000),
        ("FLAC", "PCM_16", 22050),
        ("NIST", "PCM_16", 11025),
    ]
    kinds += [("MP3", "MPEG_LAYER_III", 44100), ("OGG", "VORBIS", 32000), ("OGG", "OPUS", 48000)]
    ours, theirs = [], []
    for kind, subtype, rate in kinds:
        path = tmp_path / f"{kind} {subtype}.BIN"
        soundfile.write(path, chirp(rate), rate, subtype, format=kind)
        ours.append(path)
        decoded = tmp_path / f"{len(ours)}.wav"
        soundfile.write(decoded, soundfile.read(path)[0], rate, "FLOAT")
        theirs.append(decoded)
    soundfile.write(whole := tmp_path / "whole.wav", chirp(16000), 16000)
    for length in (0, 0x7FFFF000, 0xFFFFFFFF):  # as programs write to a pipe
        content = bytearray(whole.read_bytes())
        content[4:8] = content[40:44] = struct.pack("<I", length)
        ours.append(tmp_path / f"piped {length}.wav")
        ours[-1].write_bytes(content)
        theirs.append(whole)
    ours.append(tmp_path / "-i a,b:$(c).m4a")
    subprocess.run(["ffmpeg", "-v", "error", "-i", whole, "-c:a", "alac", ours[-1]], check=True)
    theirs.append(whole)

    manifest = write_manifest(
        tmp_path / "m", [{"source": str(path), "target": "a"} for path in ours]
    )
    features = pytorch.probe(plain.final, manifest, tmp_path / "out")["features"].split(200)
    reference = pytorch.Transformers(plain.final)
    for path, own, decoded in zip(ours, features, theirs, strict=True):
        assert pytorch.distance(own, reference.listen(str(decoded))[0].detach()) < 1e-3, path

    only_ours = {
        "PATH": str(Path(shutil.which("shardvox")).parent),
        "SHARDVOX_CACHE": str(tmp_path),
    }
    refused("transcribe", plain.final, ours[-1], saying="a format that needs ffmpeg", env=only_ours)


def test_channels_are_mixed_and_counted_unless_one_is_chosen(
    toy: Path, rows: Rows, plain: Run, tmp_path: Path
) -> None:
    stereo = []
    for row in rows:
        clip = soundfile.read(row["source"], dtype="int16")[0]
        soundfile.write(
            path := tmp_path / f"{row['key']}.wav", np.stack([0 * clip, clip], 1), 16000
        )
        stereo.append({**row, "source": str(path)})
    data = [f"data.train={write_manifest(tmp_path / 'm', stereo)}", *SHORT]
    mixed = train(toy / "lora.toml", tmp_path / "mixed", *data)
    assert "channels of 5 utterances are mixed" in mixed.log
    assert mixed.losses != plain.losses
    assert (
        train(toy / "lora.toml", tmp_path / "second", *data, "data.channel=1").losses
        == plain.losses
    )
    refused("train", toy / "lora.toml", *data, "data.channel=2", saying="no channel 2")


def test_check_data_lists_every_problem_with_its_line(rows: Rows, tmp_path: Path) -> None:
    good = rows[0]["source"]
    (tmp_path / "cut.wav").write_bytes(Path(good).read_bytes()[:-8000])
    soundfile.write(tmp_path / "cut.sph", chirp(8000), 8000, format="NIST")
    (tmp_path / "cut.sph").write_bytes((tmp_path / "cut.sph").read_bytes()[:-8000])
    soundfile.write(tmp_path / "nan.wav", [0, np.nan], 16000, "FLOAT")
    faults = {
        "is repeated": rows[0],
        "shorter than its header": {"source": "cut.wav", "target": "a"},
        "is truncated": {"source": "cut.sph", "target": "a"},
        "NaN": {"source": "nan.wav", "target": "a"},
        "No such file": {"source": "absent.wav", "target": "a"},
        "transcript is missing": {"source": good},
        "runs from 1 to 99 s": {"wav": good, "txt": "a", "start": 1, "end": 99},
        "URL": {"source": "s3://bucket/a.wav", "target": "a"},
    }
    manifest = write_manifest(tmp_path / "m", [rows[0], *faults.values()])
    report = check(manifest, status=2)
    assert (report["utterances"], report["sample_rates"]) == (1, {"16000": 2})
    assert sum(bar["utterances"] for bar in report["durations"]) == 1
    for line, (problem, cause) in enumerate(zip(report["problems"], faults, strict=True), 2):
        assert problem["where"] == f"{manifest}:{line}"
        assert cause in problem["reason"]
    assert f"{manifest}:9: s3://" in shardvox("check-data", manifest, status=2).stdout


def test_a_tar_that_is_cut_anywhere_is_refused(rows: Rows, tmp_path: Path) -> None:
    members = members_of(rows[:2])
    content = write_tar(tmp_path / "a.tar", members).read_bytes()
    for size in (content.index(list(members)[2].encode()), len(content) // 2):
        (tmp_path / "a.tar").write_bytes(content[:size])
        refused("check-data", tmp_path / "a.tar", saying="etch or copy it again")


def test_what_is_beyond_a_limit_is_refused_in_little_memory(plain: Run, tmp_path: Path) -> None:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    with (tmp_path / "line").open("wb") as file:
        file.write(b'{"source": "')
        file.truncate(4 << 30)
    refused("check-data", tmp_path / "line", saying="at most 1 MiB", preexec_fn=limit)

    header = io.BytesIO()
    soundfile.write(header, [0.0], 8000, format="WAV")
    with (tmp_path / "day.wav").open("wb") as file:
        file.write(header.getvalue()[:40] + bytes(4))
        file.truncate(2 << 30)
    refused(
        "transcribe", plain.final, tmp_path / "day.wav", saying="limit is 7200 s", preexec_fn=limit
    )

    with (tmp_path / "weights").open("wb") as file:
        file.write(struct.pack("<Q", 3 << 30) + b"{")
        file.truncate(4 << 30)
    words = ["train", plain.folder / "config.toml", f"model.init={tmp_path / 'weights'}"]
    refused(*words, saying="not a safetensors file", preexec_fn=limit)


def test_an_mp3_that_hides_its_length_is_read_whole_once_ffmpeg_is_there(
    toy: Path, tmp_path: Path
) -> None:
    noise = np.random.default_rng(0).normal(0, 0.3, 64000) * (np.arange(64000) < 8000)
    soundfile.write(tmp_path / "a.wav", noise, 16000)
    words = ["ffmpeg", "-v", "error", "-i", tmp_path / "a.wav", "-q:a", "4", "-f", "mp3", "-"]
    (tmp_path / "a.mp3").write_bytes(subprocess.check_output(words))
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/metadata.csv").write_text("file_name,text\na.mp3,a\n")
    prepare = ["prepare", toy / "lora.toml", f"data.train={tmp_path / 'lists'}"]
    refused(
        *prepare, saying="needs ffmpeg", env={"PATH": str(Path(shutil.which("shardvox")).parent)}
    )
    shardvox(*prepare)
    assert check(f"{tmp_path}/lists/")["seconds"] == pytest.approx(4, abs=0.15)


def test_an_mp3_whose_first_frame_alone_is_larger_is_read_whole(tmp_path: Path) -> None:
    def frames(seconds: float, kilobits: int) -> bytes:
        words = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", f"sine=r=16000:d={seconds}"]
        words += ["-b:a", f"{kilobits}k", "-reservoir", "0", "-id3v2_version", "0", "-f", "mp3"]
        return subprocess.check_output([*words, "-"])

    first_frame = frames(1, 128)[:576]  # 36 ms at 128 kbit/s
    (tmp_path / "a.mp3").write_bytes(first_frame + frames(4, 32))
    (tmp_path / "metadata.csv").write_text("file_name,text\na.mp3,a\n")
    assert check(tmp_path / "metadata.csv")["seconds"] == pytest.approx(4, abs=0.2)


def test_a_config_as_people_save_it_gives_the_clean_ones_run(own_toy: Path, tmp_path: Path) -> None:
    clean = train(own_toy / "lora.toml", tmp_path / "clean").losses
    text = (
        (own_toy / "lora.toml")
        .read_text()
        .replace("lr = 1e-2", 'lr = "1e-2"')
        .replace("0.9,", '"0.9",')
    )
    for index, (encoding, newline) in enumerate([("utf-16", "\r\n"), ("utf-8-sig", "\r")]):
        (own_toy / "SAVED.TOML").write_text(text, encoding=encoding, newline=newline)
        assert train(own_toy / "SAVED.TOML", tmp_path / f"{index}").losses == clean
    for content, saying in (
        ("seed = 1\n# 你好".encode("gbk"), "2: this is not UTF-8"),
        (b"seed = 1\nseed = 2", "2: not valid TOML"),
    ):
        (own_toy / "bad.toml").write_bytes(content)
        refused("train", own_toy / "bad.toml", saying=f"bad.toml:{saying}")
