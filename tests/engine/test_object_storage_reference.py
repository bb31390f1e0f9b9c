"""Mirroring to a real S3 server, which the test starts on loopback."""

import contextlib
import json
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.harness import near, refused, shardvox, started, train, wait_until

pytestmark = [
    pytest.mark.reference,
    pytest.mark.skipif(shutil.which("weed") is None, reason="needs SeaweedFS"),
]
SECRET = "secret-of-the-test"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(count)
        ]


def rclone(*words: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["rclone", "--retries=1", "--low-level-retries=1", *words],
        capture_output=True,
        text=True,
        timeout=60,
    )


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory: pytest.TempPathFactory) -> Iterator[int]:
    folder = tmp_path_factory.mktemp("s3")
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "test", "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = free_ports(len(names))
    words = [
        "weed",
        "server",
        "-s3",
        f"-dir={folder}",
        f"-s3.config={folder / 's3.json'}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.port.iceberg=0",
    ]
    words += [
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=64",
        "-master.raftHashicorp",
    ]
    words += [f"-{name}={port}" for name, port in zip(names, ports)]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(words, stderr=log, cwd=folder) as server,
    ):
        try:
            yield ports[0]
        finally:
            server.kill()


@pytest.fixture
def store(s3_port: int, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> str:
    """The remote `store:` and a folder on it."""
    remote = {
        "TYPE": "s3",
        "PROVIDER": "Other",
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": SECRET,
        "ENDPOINT": f"http://127.0.0.1:{s3_port}",
    }
    for name, value in remote.items():
        monkeypatch.setenv(f"RCLONE_CONFIG_STORE_{name}", value)
    monkeypatch.setenv("RCLONE_CONFIG", "/dev/null")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)  # Debian 12's rclone fails with it
    (tmp_path / "probe").write_text("up")
    wait_until(lambda: rclone("copy", tmp_path / "probe", "store:bucket").returncode == 0, 90)
    return f"store:bucket/{tmp_path.name} $(x)"


def mirrored(remote: str) -> list[int]:
    return sorted(
        int(line.split("/")[-2][5:])
        for line in rclone("lsf", "-R", remote).stdout.splitlines()
        if line.endswith("/CHECKSUMS")
    )


def test_an_empty_folder_resumes_from_the_mirror(toy: Path, tmp_path: Path, store: str) -> None:
    config, settings = toy / "lora.toml", [f"checkpoint.mirror={store}", "checkpoint.every_steps=1"]
    first = train(config, tmp_path / "first", *settings, ranks=2)
    assert mirrored(store) == first.checkpoints == [5, 6]
    assert not any(
        SECRET.encode() in path.read_bytes() for path in first.folder.rglob("*") if path.is_file()
    )
    rclone(
        "copy", first.checkpoint(6) / "checkpoint.json", f"{store}/step-00000007"
    )  # half an upload

    second = train(config, tmp_path / "second", *settings, "train.max_steps=9", ranks=3)
    assert "resuming after step 6" in second.log
    assert second.losses == near(train(config, tmp_path / "unbroken", "train.max_steps=9").losses)
    assert mirrored(store) == [8, 9]


def test_uploads_are_retried_while_training_goes_on(
    toy: Path, tmp_path: Path, store: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    # rclone reads its config file on each call, so the test can repair the remote mid-run.
    settings = tmp_path / "rclone.conf"
    settings.write_text(
        "[flaky]\ntype = s3\nprovider = Other\naccess_key_id = a\nsecret_access_key = b\n"
        f"endpoint = http://127.0.0.1:{free_ports(1)[0]}\n"
    )
    monkeypatch.setenv("RCLONE_CONFIG", str(settings))
    mirror = ["checkpoint.mirror=flaky:", "checkpoint.every_steps=5"]
    dead = train(toy / "lora.toml", tmp_path / "dead", *mirror, status=1)
    assert "cannot look for checkpoints" in dead.log
    assert not dead.checkpoints
    train(toy / "lora.toml", dead.folder, "train.max_steps=5")
    dead = train(toy / "lora.toml", dead.folder, *mirror, ranks=2, status=1)
    assert dead.summary["finished"]
    assert "is not up to date" in dead.log

    with started(toy / "lora.toml", dead.folder, *mirror, "train.max_steps=100000", ranks=1) as job:
        wait_until(lambda: "trying again" in job.log.read_text())
        job.reach(len(job.run.steps) + 5)
        settings.write_text(f"[flaky]\ntype = alias\nremote = {store}\n")
        wait_until(lambda: mirrored(store))


def test_initial_weights_and_models_come_from_a_remote(
    toy: Path, tmp_path: Path, store: str
) -> None:
    assert rclone("copy", toy, store, "--exclude=audio/**").returncode == 0
    remote = [
        f"model.encoder={store}/encoder",
        f"model.decoder={store}/decoder",
        f"model.init=[{{path='{store}/projector.safetensors'}}]",
    ]
    run = train(toy / "lora.toml", tmp_path / "remote", *remote, ranks=2)
    assert run.losses == train(toy / "lora.toml", tmp_path / "local", ranks=2).losses
    assert rclone("copy", run.final, f"{store}/final").returncode == 0
    audio = toy / "audio/00000.wav"
    assert (
        shardvox("transcribe", f"{store}/final", audio).stdout
        == shardvox("transcribe", run.final, audio).stdout
    )
    again = ["train", toy / "lora.toml", f"output_dir={tmp_path / 'bad'}"]
    refused(*again, f"model.encoder={store}/absent", saying="cannot fetch")
    assert SECRET not in refused(
        *again, f"checkpoint.mirror=store,secret_access_key={SECRET}:bucket", saying="no parameters"
    )


def test_the_mirror_follows_a_run_that_goes_back_and_spares_other_runs(
    toy: Path, tmp_path: Path, store: str
) -> None:
    config, settings = (
        toy / "lora.toml",
        [f"checkpoint.mirror={store}", "checkpoint.every_steps=2", "checkpoint.keep_last=9"],
    )
    run = train(config, tmp_path / "run", *settings)
    back = [f"checkpoint.resume_from={run.checkpoint(2)}", "optim.lr=1e-3", "train.max_steps=4"]
    train(config, run.folder, *settings, *back, "checkpoint.on_change=keep_position")
    assert mirrored(store) == [2, 4]
    assert rclone("check", run.checkpoint(4), f"{store}/step-00000004").returncode == 0

    train(config, tmp_path / "other", "train.max_steps=2", "optim.lr=0.1")
    other = train(
        config, tmp_path / "other", *settings, "train.max_steps=3", "optim.lr=0.1", status=1
    )
    assert "of another run" in other.log
    assert mirrored(store) == [2, 4]
    assert rclone("check", run.checkpoint(2), f"{store}/step-00000002").returncode == 0
