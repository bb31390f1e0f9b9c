"""Results go where they were sent, or the status says that they did not."""

import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import (
    TIMEOUT,
    Run,
    command,
    refused,
    rows_of,
    shardvox,
    train,
    wait_until,
    write_manifest,
)

SHORT = "decode.max_tokens_per_second=1"
UNSHARE = ["unshare", "--map-root-user", "--mount"]


def names_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(
    ("verb", "ending"),
    [
        ("eval", ">/dev/full"),
        ("eval", ">&-"),
        ("eval", "--hypotheses full"),
        ("eval", "--report full"),
        ("transcribe", "--output full"),
        ("audit", "--drop=1 --output full"),
    ],
)
def test_output_that_cannot_be_written_is_status_1(
    tuned: Run, toy: Path, tmp_path: Path, verb: str, ending: str
) -> None:
    (tmp_path / "full").symlink_to("/dev/full")
    words = [
        "sh",
        "-c",
        f'exec "$@" {ending}',
        "sh",
        *command(verb, tuned.final, toy / "held.jsonl", SHORT),
    ]
    result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 1
    assert "cannot write" in result.stderr


def test_an_audit_that_runs_out_of_room_leaves_its_earlier_output_whole(
    tuned: Run, toy: Path, tmp_path: Path
) -> None:
    room = 100_000  # bytes of a file, which three of these rows exceed

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    rows = [{**row, "key": row["key"].ljust(room // 3, "x")} for row in rows_of(toy / "held.jsonl")]
    manifest, clean = write_manifest(tmp_path / "all.jsonl", rows), tmp_path / "clean.jsonl"
    words = ["audit", tuned.final, manifest, SHORT, "--output", clean]
    shardvox(*words, "--drop=3")
    earlier = clean.read_bytes()
    log = shardvox(*words, "--drop=1", status=1, preexec_fn=limit).stderr
    assert "clean.jsonl" in log
    assert clean.read_bytes() == earlier
    assert names_in(tmp_path) == ["all.jsonl", "clean.jsonl"]


def paths_below(folder: Path) -> set[Path]:
    """Unlike Path.rglob(), os.walk() takes a folder that goes away meanwhile."""
    return {
        Path(root, name) for root, folders, files in os.walk(folder) for name in folders + files
    }


@pytest.mark.parametrize("has_an_average", [False, True])
def test_an_average_removes_what_a_killed_one_left(
    toy: Path, tmp_path: Path, has_an_average: bool
) -> None:
    slow_to_write = ["model.init=[]", "model.projector.hidden=60000", "data.batch_size=1"]
    run = train(toy / "full.toml", tmp_path, *slow_to_write, "train.max_steps=1")
    words = ["average", run.folder, "--last=1"]
    shardvox(*words)
    finished = paths_below(run.folder)
    if not has_an_average:
        shutil.rmtree(run.folder / "average")

    def has_partial_weights() -> bool:
        return any(".safetensors" in path.name for path in paths_below(run.folder) - finished)

    with subprocess.Popen(command(*words)) as job:
        wait_until(lambda: has_partial_weights() or job.poll() is not None)
        job.kill()
    assert has_partial_weights()
    shardvox(*words)
    assert paths_below(run.folder) == finished


def test_an_export_goes_into_a_linked_folder_over_what_a_kill_left(
    tuned: Run, tmp_path: Path
) -> None:
    link, target = tmp_path / "link", tmp_path / "disk"
    link.symlink_to(target)
    refused("export", tuned.final, link, saying="which does not exist")
    (left := target / ".shardvox.partial/content").mkdir(parents=True)
    (left / "stale").touch()
    shardvox("export", tuned.final, link)
    assert link.is_symlink()
    assert names_in(tmp_path) == ["disk", "link"]
    assert "load.py" in names_in(target)
    assert not {"stale", ".shardvox.partial"} & set(names_in(target))


def test_an_export_goes_into_a_mount_point_and_leaves_a_full_one_empty(
    tuned: Run, tmp_path: Path
) -> None:
    mount = [*UNSHARE, "mount", "-t", "tmpfs", "none", str(tmp_path)]
    if shutil.which("unshare") is None or subprocess.run(mount).returncode != 0:
        pytest.skip("this system allows no mounts in a user namespace")

    def export_to_disk_of(size: str) -> list[str]:
        script = f'mount -t tmpfs -o size={size} none "$0"; "$@" >&2; echo $?; ls -A "$0"'
        words = [
            *UNSHARE,
            "sh",
            "-c",
            script,
            str(tmp_path),
            *command("export", tuned.final, tmp_path),
        ]
        return subprocess.check_output(words, text=True, timeout=TIMEOUT).split()

    status, *names = export_to_disk_of("16m")
    assert (status, "load.py" in names, ".shardvox.partial" in names) == ("0", True, False)
    assert export_to_disk_of("16k") == ["1"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_export_leaves_nothing(
    tuned: Run, own_toy: Path, tmp_path: Path, number: int
) -> None:
    os.mkfifo(pipe := own_toy / "decoder/LICENSE")  # the export waits there when it copies that
    (parent := tmp_path / "exports").mkdir()
    words = ["export", tuned.final, parent / "out", "--merge", f"model.decoder={pipe.parent}"]
    with subprocess.Popen(command(*words), stderr=subprocess.PIPE, text=True) as job:
        wait_until(lambda: any(parent.rglob("LICENSE")) or job.poll() is not None)
        assert job.poll() is None
        job.send_signal(number)
        pipe.write_text("")
        log = job.communicate(timeout=TIMEOUT)[1]
    assert (job.returncode, names_in(parent)) == (128 + number, [])
    assert "interrupted, and nothing was written" in log
