"""An index that is damaged, read-only or in another job's hands."""

import fcntl
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import rows_of, shardvox, started, train, wait_until, write_manifest

ENTRY_BYTES = 16
FLAGS_OFFSET = 14


def test_damage_to_an_indexs_entries_is_named_and_changes_no_loss(
    toy: Path, tmp_path: Path
) -> None:
    settings = [f"data.index_dir={tmp_path / 'index'}", "train.max_steps=1"]
    whole = train(toy / "lora.toml", tmp_path / "whole", *settings)
    entries = next(tmp_path.glob("index/*/entries"))
    content = bytearray(entries.read_bytes())
    content[3 * ENTRY_BYTES + FLAGS_OFFSET] ^= 8  # no record has a copy of the flags
    entries.write_bytes(content)
    again = train(toy / "lora.toml", tmp_path / "again", *settings)
    assert f"{entries.parent} is damaged" in again.log
    assert again.losses == whole.losses
    assert entries.read_bytes() != content


def to_m4a(source: str, target: Path) -> Path:
    subprocess.run(["ffmpeg", "-v", "error", "-i", source, "-c:a", "alac", target], check=True)
    return target


def test_a_damaged_converted_copy_is_named_in_place_of_the_users_file(
    toy: Path, tmp_path: Path
) -> None:
    rows = rows_of(toy / "held.jsonl")[:3]
    for row in rows:
        row["source"] = str(to_m4a(row["source"], tmp_path / f"{row['key']}.m4a"))
    words = ["check-data", write_manifest(tmp_path / "m", rows), f"data.index_dir={tmp_path}"]
    shardvox(*words)
    emptied, cut, overwritten = copies = list(tmp_path.glob("converted-audio/*/[!.]*"))
    emptied.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:-5000])
    content = overwritten.read_bytes()
    overwritten.write_bytes(content[:-9000] + bytes(10) + content[-8990:])
    output = shardvox(*words, status=2).stdout
    for copy in copies:
        assert f"{copy}, the converted copy of {tmp_path}" in output
        copy.unlink()
    assert "0 problems" in shardvox(*words).stdout


def test_a_prepared_index_serves_from_a_read_only_mount(toy: Path, tmp_path: Path) -> None:
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs user and mount namespaces")
    rows = rows_of(toy / "held.jsonl")
    rows[0]["source"] = str(to_m4a(rows[0]["source"], tmp_path / "whole.m4a"))
    (tmp_path / "cut.m4a").write_bytes((tmp_path / "whole.m4a").read_bytes()[:99])
    rows[1]["source"] = "cut.m4a"  # each start tries to convert this one again
    data = [f"data.train={write_manifest(tmp_path / 'm', rows)}", "data.max_bad_share=0.3"]
    index, mounted = tmp_path / "index", tmp_path / "mounted"
    mounted.mkdir()
    shardvox("prepare", toy / "lora.toml", *data, f"data.index_dir={index}")

    def train_read_only(*settings: str) -> subprocess.CompletedProcess[str]:
        mount = shlex.join(["mount", "--bind", "-o", "ro", str(index), str(mounted)])
        words = ["unshare", "-rm", "sh", "-c", f'{mount} && exec "$@"', "-", "shardvox", "train"]
        words += [toy / "lora.toml", f"data.index_dir={mounted}", f"output_dir={tmp_path / 'run'}"]
        return subprocess.run([*words, *settings], capture_output=True, text=True, timeout=300)

    unprepared = train_read_only()
    assert unprepared.returncode == 2, unprepared.stderr
    assert "Read-only file system. Set data.index_dir" in unprepared.stderr
    prepared = train_read_only(*data, "train.max_steps=1")
    assert prepared.returncode == 0, prepared.stderr


def test_waiting_for_another_jobs_index_is_announced(toy: Path, tmp_path: Path) -> None:
    settings = [f"data.index_dir={tmp_path / 'index'}", "train.max_steps=1"]
    shardvox("prepare", toy / "lora.toml", *settings)
    state = next(tmp_path.glob("index/*/index.json"))
    unfinished = state.rename(tmp_path / "index.json")
    with state.with_name(".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with started(toy / "lora.toml", tmp_path / "run", *settings, ranks=1) as job:
            wait_until(lambda: "waiting for another job that is indexing" in job.log.read_text())
            written = unfinished.rename(state).stat().st_mtime_ns
            fcntl.flock(lock, fcntl.LOCK_UN)
            assert job.end()[0] == 0
    assert state.stat().st_mtime_ns == written  # it took the other job's


def test_the_cached_transcripts_are_the_users_alone(toy: Path, tmp_path: Path) -> None:
    index = tmp_path / "cache/index"
    index.mkdir(mode=0o755, parents=True)  # as an earlier release left it
    shardvox("check-data", toy / "held.jsonl", env={"SHARDVOX_CACHE": str(index.parent)})
    assert any(index.iterdir())
    assert index.stat().st_mode & 0o777 == 0o700
