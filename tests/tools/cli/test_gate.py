"""A command replaces only what it wrote itself, and never an input."""

import csv
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.support.harness import (
    TIMEOUT,
    Run,
    Word,
    command,
    refused,
    rows_of,
    shardvox,
    started,
    train,
    write_manifest,
)
from tools.harness.runs import ROOT

SHORT = "decode.max_tokens_per_second=1"
MINE = "made by hand\n"
BARE_FILE_SYSTEM = {"LD_PRELOAD": str(ROOT / "build/tests/libshardvox_bare_file_system.so")}
# Only these open files for writing or remove them. The others have no way around the gate.
WRITERS = {
    "the gate": ["engine/base/outputs/", "engine/base/files/file"],
    "files in a folder that the gate has given them": [
        *("engine/base/safetensors.cpp", "engine/base/files/archive.cpp", "formats/ggml_files.cpp"),
        *("lora/peft.cpp", "models/llm_asr/export/", "models/llm_asr/weights/saved_model.cpp"),
        *("models/llm_asr/families/composed/", "workflows/export/export_folder.cpp"),
    ],
    "a run's claimed logs, checkpoints and scratch": [
        *("data/corpus/skip_list.cpp", "engine/checkpoint/", "engine/train/reporter.cpp"),
        *("engine/train/run_folder.cpp", "engine/train/tensorboard.cpp", "engine/zero/stash.cpp"),
        *("engine/comm/health.cpp", "engine/comm/measure_rates.cpp"),
    ],
    "caches": [
        *(
            "data/audio/commands.cpp",
            "data/audio/ffmpeg.cpp",
            "data/index/",
            "data/manifests/readers/shard.cpp",
            "hub/",
        ),
        *("engine/base/files/cache.cpp", "engine/base/files/check_once.cpp"),
        "workflows/setup/preparation.cpp",
    ],
}


def files_below(folder: Path) -> set[str]:
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def talks(toy: Path, tmp_path: Path) -> Path:
    (folder := tmp_path / "talks").mkdir()
    for name, row in zip("ab", rows_of(toy / "held.jsonl")):
        shutil.copy(row["source"], folder / f"{name}.wav")
    return folder


def writing_commands(toy: Path, model: Path, out: Path) -> dict[str, list[Word]]:
    """By the option that each one tries."""
    held = toy / "held.jsonl"
    run = ["train", toy / "lora.toml", f"output_dir={out}", f"data.train={toy / 'few.jsonl'}"]
    run += ["data.valid_fraction=0.3", "train.max_steps=3", f"train.trace={out / 'trace.json'}"]
    return {
        "train": run,
        "export": ["export", model, out],
        "eval --hypotheses": ["eval", model, held, SHORT, "--hypotheses", out / "h.jsonl"],
        "eval --report": ["eval", model, held, SHORT, "--report", out / "r.html"],
        "audit --output": ["audit", model, held, SHORT, "--drop=1", "--output", out / "a.jsonl"],
        "transcribe --output": ["transcribe", model, held, SHORT, "--output", out / "t.txt"],
        "transcribe": ["transcribe", model, held, SHORT, "--format=srt", "--output", out],
    }


TRANSIENT = {
    "train": ["skipped.jsonl", ".scratch/notes", "checkpoints/notes"],
    "eval --hypotheses": ["h.jsonl.journal"],
    "transcribe --output": ["t.txt.journal"],
    "transcribe": [".journal"],
}


@pytest.mark.parametrize("name", writing_commands(Path(), Path(), Path()))
def test_a_foreign_file_at_any_path_that_a_command_writes_is_left_as_it_is(
    toy: Path, tuned: Run, tmp_path: Path, name: str
) -> None:
    (out := tmp_path / "out").mkdir()
    words = writing_commands(toy, tuned.final, out)[name]
    shardvox(*words)
    written = {each for each in files_below(out) if not each.startswith("tensorboard/")}
    assert written
    shardvox(*words)  # its own output is no obstacle
    written -= {".shardvox-files.json"}

    for path in sorted(written | set(TRANSIENT.get(name, []))):
        shutil.rmtree(out)
        (foreign := out / path).parent.mkdir(parents=True)
        foreign.write_text(MINE)
        result = subprocess.run(command(*words), capture_output=True, text=True, timeout=TIMEOUT)
        assert foreign.read_text() == MINE, path
        assert result.returncode in (0, 2), result.stderr


def test_every_option_for_an_output_is_tried_above_and_has_overwrite() -> None:
    verbs = re.findall(r"^  ([a-z-]+)  ", shardvox("--help").stdout, re.M)
    helps = {verb: shardvox(verb, "--help").stdout for verb in verbs}
    options = {
        f"{verb} {option}"
        for verb, text in helps.items()
        for option in re.findall(r"(--[a-z-]+) OUTPUT", text)
    }
    tried = set(writing_commands(Path(), Path(), Path()))
    assert options == {name for name in tried if " " in name}
    overwriting = {verb for verb, text in helps.items() if "--overwrite" in text}
    assert overwriting == {name.split()[0] for name in tried} | {"average"}


def test_no_source_writes_around_the_gate() -> None:
    writes = re.compile(
        r"Mode::(create|append|update)|write_atomically\(|ofstream|\bfopen\(|O_CREAT|publish_folder\("
        r"|fs::(rename|remove|remove_all|copy|copy_file|resize_file)\("
    )
    allowed = tuple(start for starts in WRITERS.values() for start in starts)
    folders = ("data", "engine", "formats", "hub", "lora", "models", "workflows", "tools/cli")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.[ch]*")]
    writers = {
        str(path.relative_to(ROOT))
        for path in sources
        if path.suffix in (".h", ".cpp") and writes.search(path.read_text())
    }
    assert "engine/base/outputs/gate.cpp" in writers
    assert not {name for name in writers if not name.startswith(allowed)}


@pytest.mark.parametrize("environment", [{}, BARE_FILE_SYSTEM], ids=["attributes", "cache"])
def test_an_output_is_replaced_until_it_is_edited_and_then_only_with_overwrite(
    tuned: Run, talks: Path, environment: dict[str, str]
) -> None:
    words = ["transcribe", tuned.final, talks, SHORT, "--output", out := talks.parent / "out.txt"]
    out.touch(mode=0o600)  # as mktemp leaves it
    for _ in range(2):
        shardvox(*words, env=environment)
    transcripts = out.read_text()
    out.write_text(transcripts + MINE)
    refused(*words, saying="has been edited", env=environment)
    assert out.read_text() == transcripts + MINE
    shardvox(*words, "--overwrite", env=environment)
    assert (out.read_text(), out.stat().st_mode & 0o777) == (transcripts, 0o600)
    assert sorted(os.listdir(talks.parent)) == ["out.txt", "talks"]


def test_corrected_subtitles_stay_while_a_new_talk_gets_its_own(tuned: Run, talks: Path) -> None:
    words = ["transcribe", tuned.final, talks, SHORT, "--format=srt", "--output", talks]
    shardvox(*words)
    (talks / "a.srt").write_text(MINE)
    shutil.copy(talks / "b.wav", talks / "c.wav")
    refused(*words, saying="a.srt, which has been edited")
    assert (talks / "a.srt").read_text() == MINE
    assert (talks / "c.srt").read_text() == (talks / "b.srt").read_text()


def test_another_recordings_subtitles_of_the_same_name_are_not_replaced(
    tuned: Run, talks: Path
) -> None:
    options = [SHORT, "--format=srt", "--output", talks.parent / "subtitles"]
    shardvox("transcribe", tuned.final, talks / "a.wav", *options)
    content = (talks / "a.wav").read_bytes()
    (other := talks.parent / "a.wav").write_bytes(content[:44] + content[-2:] + content[44:-2])
    refused("transcribe", tuned.final, other, *options, saying="did not write")


def test_no_input_is_replaced_even_with_overwrite(toy: Path, tuned: Run, talks: Path) -> None:
    model = shutil.copytree(tuned.final, talks.parent / "model")
    bare = shutil.copy(talks / "b.wav", talks / "recording")
    manifest = write_manifest(talks / "m.jsonl", [{"source": str(bare), "target": "a b"}])
    (link := talks / "link.html").symlink_to(manifest)
    before = {path: path.read_bytes() for path in talks.parent.rglob("*") if path.is_file()}
    for words, saying in (
        (["transcribe", model, "--output", *sorted(talks.glob("*.wav"))], "another recording"),
        (["transcribe", model, bare, "--output", model / "model.json"], "the input"),
        (["eval", model, manifest, "--hypotheses", bare], "the input"),
        (["eval", model, manifest, "--report", link], "the input"),
        (["eval", model, manifest, "--report", toy / "decoder/config.json"], "the input"),
        (["audit", model, manifest, "--drop=0", "--output", bare], "the input"),
        (["export", model, model], "the model that is to be exported"),
        (["export", model, model / "merged"], "lies in the model"),
        (["export", model, talks.parent], "holds files of the model"),
    ):
        refused(*words, SHORT, "--overwrite", saying=saying)
    assert {path: path.read_bytes() for path in before} == before


def test_a_run_keeps_a_base_that_lies_in_its_final_folder(toy: Path, tmp_path: Path) -> None:
    base = shutil.copytree(toy / "decoder", tmp_path / "final")
    words = ["train", toy / "lora.toml", f"output_dir={tmp_path}", f"model.decoder={base}"]
    refused(*words, saying="final is there already")
    refused(*words, "train.max_steps=1", "--overwrite", saying="the input")
    assert (base / "model.safetensors").read_bytes() == (
        toy / "decoder/model.safetensors"
    ).read_bytes()


def test_a_run_lives_beside_its_users_config_and_notes(own_toy: Path) -> None:
    config = shutil.copy(own_toy / "lora.toml", own_toy / "config.toml")
    run = train(config, own_toy, "train.max_steps=1", "checkpoint.keep_last=1")
    for folder in (run.final, run.final / "adapter", run.checkpoint(1)):
        (folder / "notes.txt").write_text(MINE)
    train(config, own_toy, "train.max_steps=2", "checkpoint.keep_last=1")
    assert config.read_text() == (own_toy / "lora.toml").read_text()
    assert "max_steps = 2" in (own_toy / "resolved.toml").read_text()
    assert run.checkpoints == [2]
    assert len(list(own_toy.rglob("notes.txt"))) == 3

    (run.final / "model.json").write_text(MINE)
    refused("train", config, f"output_dir={own_toy}", "train.max_steps=3", saying="been edited")
    assert len(run.steps) == 2


def test_a_new_run_in_an_old_place_replaces_neither_its_model_nor_its_export(
    toy: Path, tmp_path: Path
) -> None:
    config = toy / "lora.toml"
    run = train(config, tmp_path / "run", "train.max_steps=1")
    shardvox("export", run.final, out := tmp_path / "out")
    shutil.rmtree(run.folder / "checkpoints")
    (run.folder / "summary.json").unlink()
    words = ["train", config, f"output_dir={run.folder}", "train.max_steps=2"]
    refused(*words, saying="final is there already")
    shardvox(*words, "--overwrite")
    refused("export", run.final, out, saying="is there already")


def test_what_an_earlier_release_wrote_is_set_aside_since_it_may_have_been_edited(
    tmp_path: Path,
) -> None:
    for name in ("version_1", "394f51f"):
        shutil.copytree(ROOT / "tests/release" / name, tmp_path / name)
    folder = tmp_path / "394f51f/composed"
    run = Run(folder / "run")
    for name in ("final", "average"):
        shutil.copytree(folder / "final", run.folder / name)
        (run.folder / name / "adapter/adapter_config.json").write_text(MINE)
    (run.folder / "config.toml").write_text(MINE)
    (trace := run.folder / "trace.json").write_text('{"traceEvents":[]}')
    train(folder / "config.toml", run.folder, f"train.trace={trace}")
    shardvox("average", run.folder, "--last=1")
    kept = [
        path
        for path in run.folder.rglob("*.*")
        if path.is_file() and path.read_bytes() == MINE.encode()
    ]
    assert [path.relative_to(run.folder).parts[0] for path in kept] == ["set-aside"] * 3


def test_an_export_and_an_average_replace_only_their_own(
    toy: Path, tuned: Run, tmp_path: Path
) -> None:
    shardvox("export", tuned.final, out := tmp_path / "out")
    (out / "notes.txt").write_text(MINE)
    shardvox("export", tuned.final, out, "--merge")
    assert not (out / "decoder/adapter_config.json").exists()
    other = train(toy / "lora.toml", tmp_path / "other", "train.max_steps=1")
    refused("export", other.final, out, saying="--overwrite")
    (out / ".shardvox-files.json").unlink()  # as an earlier release left it
    shardvox("export", other.final, out, "--overwrite")
    assert not (out / "decoder/model.safetensors").exists()
    assert (out / "notes.txt").read_text() == MINE
    refused("export", other.final, tmp_path / "rounded", "--round", saying="add --merge")

    (foreign := other.folder / "average/model.safetensors").parent.mkdir()
    foreign.write_text(MINE)
    refused("average", other.folder, "--last=1", saying="--overwrite")
    assert foreign.read_text() == MINE


def test_a_second_job_is_kept_out_where_there_are_no_locks(
    toy: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("LD_PRELOAD", BARE_FILE_SYSTEM["LD_PRELOAD"])
    config, out = toy / "lora.toml", tmp_path / "run"
    with started(config, out, "train.max_steps=100000", ranks=1) as job:
        job.reach(1)
        assert (out / ".lock.lease").exists()
        refused("train", config, f"output_dir={out}", saying="another job is using")
    assert train(config, out).summary["finished"]  # the killed job's lease has run out
    assert not (out / ".lock.lease").exists()


def test_two_outputs_never_share_a_file(toy: Path, tuned: Run, tmp_path: Path) -> None:
    words = ["eval", tuned.final, toy / "held.jsonl", SHORT, "--hypotheses"]
    refused(*words, "o.out", "--report", "./o.out", saying="name one file", cwd=tmp_path)
    for name in ("hyp.dev", "hyp.test"):
        shardvox(*words, tmp_path / name)
    assert len(list(tmp_path.glob("hyp.*.summary.json"))) == 2

    (staging := tmp_path / ".busy.txt.partial").mkdir()
    holder = ["flock", str(staging / "lock"), *command(*words, tmp_path / "busy.txt")]
    result = subprocess.run(holder, capture_output=True, text=True, timeout=TIMEOUT)
    assert (result.returncode, "another job is writing" in result.stderr) == (2, True)


def test_the_report_is_written_though_the_reader_of_the_scores_has_gone(
    toy: Path, tuned: Run, tmp_path: Path
) -> None:
    read_end, write_end = os.pipe()
    os.close(read_end)
    words = ["eval", tuned.final, toy / "train.jsonl", SHORT, "--by=key", "--report=r.html"]
    subprocess.run(command(*words), cwd=tmp_path, stdout=write_end, timeout=TIMEOUT)
    os.close(write_end)
    report = (tmp_path / "r.html").read_text()
    assert "utt00001" in report
    assert str(toy.parent) not in report


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("OUT.SRT", lambda text: re.findall(r"^1\n00:00:00,000 --> ", text)),
        ("o.json", lambda text: [row["text"] for row in json.loads(text)]),
        ("o.csv", lambda text: [row["text"] for row in csv.DictReader(text.splitlines())]),
    ],
)
def test_an_outputs_suffix_gives_its_format(
    tuned: Run, talks: Path, name: str, read: Callable[[str], list[str]]
) -> None:
    shardvox("transcribe", tuned.final, talks / "a.wav", "--output", talks / name)
    assert len(read((talks / name).read_text())) == 1


def test_names_that_collide_each_get_their_own_result(tuned: Run, talks: Path) -> None:
    for name in ("a.mp3", "a.wav.flac"):
        shutil.copy(talks / "b.wav", talks / name)
    options = [SHORT, "--format=srt", "--output", out := talks.parent / "subtitles"]
    shardvox("transcribe", tuned.final, talks, talks / "b.wav", *options)
    assert files_below(out) == {"a.wav.srt", "a.mp3.srt", "a.wav.flac.srt", "b.srt"}
    assert (out / "b.srt").read_text() == (out / "a.mp3.srt").read_text()  # no cue comes twice

    manifests = [
        write_manifest(talks / f"{name}.jsonl", [{"key": "u1", "source": f"{name}.wav"}])
        for name in "ab"
    ]
    shardvox("transcribe", tuned.final, *manifests, "--output", labels := out / "labels.jsonl")
    assert len({row["key"] for row in rows_of(labels)}) == 2


def test_a_path_that_is_not_utf8_is_never_written_as_another(
    toy: Path, tuned: Run, talks: Path
) -> None:
    folder = Path(os.fsdecode(os.fsencode(talks) + b"/\xbb\xe1"))
    folder.mkdir()
    audio = shutil.copy(talks / "a.wav", folder)
    lenient = {"errors": "replace", "saying": "not UTF-8"}
    refused("transcribe", tuned.final, audio, "--format=jsonl", **lenient)
    manifest = write_manifest(folder / "m.jsonl", rows_of(toy / "train.jsonl")[:30])
    refused("init", tuned.final, manifest, **lenient)


def test_the_journal_never_gives_another_files_or_models_transcript(
    own_toy: Path, tuned: Run, talks: Path
) -> None:
    size = min(path.stat().st_size for path in talks.iterdir())
    twins = []
    for name, gbk in (("a", b"\xbb\xe1.wav"), ("b", b"\xd2\xe9.wav")):
        content = bytearray((talks / f"{name}.wav").read_bytes()[:size])
        content[4:8], content[40:44] = (n.to_bytes(4, "little") for n in (size - 8, size - 44))
        if name == "b":
            content[44:] = bytes(size - 44)
        twins.append(Path(os.fsdecode(os.fsencode(talks) + b"/" + gbk)))
        twins[-1].write_bytes(content)
        os.utime(twins[-1], (1, 1))
    out = talks / "out.txt"
    words = ["transcribe", tuned.final, *twins, talks / "absent.wav", "--output", out]
    words.append(f"model.decoder={own_toy / 'decoder'}")

    def transcribe() -> tuple[bytes, bool]:
        log = shardvox(*words, status=2, errors="replace").stderr
        return out.read_bytes(), "an earlier job transcribed 2" in log

    first, _ = transcribe()
    assert len({line.split(b"\t", 3)[3] for line in first.splitlines()}) == 2
    with (talks / "out.txt.journal").open("a") as journal:
        journal.write('\n{"id": "0"}')
    assert transcribe() == (first, True)
    (own_toy / "decoder/generation_config.json").write_text("{}")
    assert transcribe() == (first, False)


def test_a_remote_is_not_taken_for_a_local_folder(toy: Path, tuned: Run, tmp_path: Path) -> None:
    for words in (
        ["train", toy / "lora.toml", "output_dir=store:bucket/run"],
        ["export", tuned.final, "store:bucket"],
        ["eval", tuned.final, toy / "held.jsonl", "--report", "store:r.html"],
    ):
        refused(*words, saying="rclone remote", cwd=tmp_path)
    assert not files_below(tmp_path)
    shardvox("export", tuned.final, "2027-01-02T10:30/export", cwd=tmp_path)
