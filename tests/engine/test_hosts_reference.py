"""Several hosts with TCP between them, and a real full disk. These need root."""

import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from tests.support.harness import near, started, train, wait_until
from tools.harness.hosts import Hosts, several_hosts
from tools.harness.runs import rank_processes, run_shardvox

pytestmark = [pytest.mark.reference, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]
SETTINGS = [
    "zero.stage=3",
    "train.max_steps=60",
    "data.shuffle=true",
    "lora.dropout=0.1",
    "checkpoint.every_steps=4",
    "train.timeout_seconds=15",
]
SECONDS_TO_NOTICE_SILENCE = 9  # at that timeout
SECONDS_THAT_MPIRUN_MAY_NEED = 4.2


@pytest.fixture
def hosts(tmp_path: Path) -> Iterator[Hosts]:
    with several_hosts(tmp_path) as pair:
        yield pair


@pytest.mark.parametrize("fault", ["cut link", "stopped rank"])
def test_a_fault_ends_the_job_and_it_resumes_to_the_one_host_curve(
    toy: Path, tmp_path: Path, hosts: Hosts, fault: str
) -> None:
    config, out = toy / "lora.toml", tmp_path / "run"
    with started(config, out, *SETTINGS, launcher=hosts.mpirun()) as job:
        job.reach(10)
        start = time.monotonic()
        if fault == "cut link":
            hosts.set_link("down")
        else:
            job.signal_rank(1, signal.SIGSTOP)
        status, log = job.end()
        seconds = time.monotonic() - start
        wait_until(lambda: not rank_processes(out))
        print(f"{fault}: ended after {time.monotonic() - start:.1f} s")
    if fault == "cut link":
        assert status == -signal.SIGKILL
        # Were mpirun killed sooner, one that is only ending its ranks would lose their status.
        assert seconds > SECONDS_TO_NOTICE_SILENCE + SECONDS_THAT_MPIRUN_MAY_NEED
    else:
        assert status == 1
    assert "rank 1 on beta stopped answering" in log

    hosts.set_link("up")
    with started(config, out, *SETTINGS, launcher=hosts.mpirun()) as job:
        status, log = job.end()
    assert status == 0
    assert "resuming after step" in log
    assert (
        job.run.losses
        == train(config, tmp_path / "one host", *SETTINGS, "threads=1", ranks=2).losses
    )


@pytest.mark.parametrize("private", ["output_dir", "data.train", "model.decoder"])
def test_a_host_with_its_own_files_is_told_so_at_the_start(
    own_toy: Path, tmp_path: Path, hosts: Hosts, private: str
) -> None:
    out = tmp_path / "run"
    out.mkdir()
    weights = own_toy / "decoder/model.safetensors"
    save_file({name: 2 * tensor for name, tensor in load_file(weights).items()}, tmp_path / "other")
    mounts = {
        "output_dir": ["-t", "tmpfs", "none", str(out)],
        "data.train": ["--bind", str(own_toy / "few.jsonl"), str(own_toy / "train.jsonl")],
        "model.decoder": ["--bind", str(tmp_path / "other"), str(weights)],
    }
    hosts.prepare_others(shlex.join(["mount", *mounts[private]]))
    with started(own_toy / "lora.toml", out, launcher=hosts.mpirun()) as job:
        status, log = job.end()
    assert status == 2
    (error,) = [line for line in log.splitlines() if " error: " in line]
    assert private in error
    assert "rank 1 on beta" in error


@pytest.mark.parametrize(("count", "map_by"), [(2, "slot"), (2, "node"), (3, "slot")])
def test_each_byte_leaves_a_host_once(toy: Path, tmp_path: Path, count: int, map_by: str) -> None:
    config = toy / "full.toml"
    # The projector is wide, so that heartbeats and the launcher's own messages count for little.
    common = ["model.init=[]", "model.projector.hidden=9000", "optim.lr=1e-4", "train.max_steps=3"]
    alone = train(config, tmp_path / "alone", *common).losses
    with several_hosts(tmp_path, count) as hosts:
        for stage in (0, 2, 3):
            sent = []
            for ranks_per_host in (1, 2):
                before = hosts.bytes_sent()
                out = tmp_path / f"stage {stage} on {ranks_per_host}"
                launcher = hosts.mpirun(ranks_per_host, map_by)
                run = run_shardvox(launcher, config, out, *common, f"zero.stage={stage}")
                sent.append(hosts.bytes_sent() - before)
                assert run["loss"] == near(alone)
            assert sent[1] <= 1.05 * sent[0]


def test_each_way_of_sharding_over_hosts_resumes_from_the_last(
    toy: Path, tmp_path: Path, hosts: Hosts
) -> None:
    config = toy / "lora.toml"
    common = ["optim.lr=1e-3", "zero.bucket_elements=20000", f"data.valid={toy / 'held.jsonl'}"]
    common += ["valid.decode=true", "decode.max_tokens_per_second=0", "valid.gather=false"]
    ways = [
        "zero.stage=3 zero.frozen_within_host=true",
        "zero.stage=3 zero.resident_parameters=700KiB zero.reduce=library",
        "zero.offload_parameters=disk zero.frozen_within_host=true zero.offload_optimizer=cpu",
        "zero.stage=3 zero.shard_ranks=2",
        "zero.stage=1 zero.shard_ranks=1",
        "zero.stage=3 zero.by_host=false",
    ]
    for step, way in enumerate(ways, 1):
        words = [*common, *way.split(), f"train.max_steps={step}"]
        run = run_shardvox(hosts.mpirun(ranks_per_host=2), config, tmp_path / "run", *words)
    assert run["loss"] == near(train(config, tmp_path / "alone", *common).losses)


def test_only_rank_0_opens_the_small_files(toy: Path, tmp_path: Path, hosts: Hosts) -> None:
    logs = tmp_path / "opened"
    strace = ["strace", "-ff", "-e", "trace=openat", "-o", str(logs)]
    launcher = [*hosts.mpirun(ranks_per_host=2), *strace]
    for steps in (1, 2):
        for log in tmp_path.glob("opened.*"):
            log.unlink()
        run_shardvox(launcher, toy / "lora.toml", tmp_path / "run", f"train.max_steps={steps}")
    texts = [log.read_text() for log in tmp_path.glob("opened.*")]
    for name in ("lora.toml", "/config.json", "tokenizer.json", "adapter_config.json", "CHECKSUMS"):
        assert sum(f'{name}", O_RDONLY' in text for text in texts) == 1, name


def test_a_full_disk_is_reported_and_costs_no_checkpoint(toy: Path, tmp_path: Path) -> None:
    disk = tmp_path / "disk"
    disk.mkdir()
    settings = ["checkpoint.every_steps=2", "checkpoint.keep_last=9"]
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2600k", "none", disk], check=True)
    try:
        run = train(toy / "lora.toml", disk / "run", *settings, ranks=2, status=1)
        assert "No space left on device" in run.log
        assert run.checkpoints == [2, 4]
        subprocess.run(["mount", "-o", "remount,size=20m", disk], check=True)
        assert (
            "resuming after step 4" in train(toy / "lora.toml", run.folder, *settings, ranks=2).log
        )
        assert run.losses == train(toy / "lora.toml", tmp_path / "unbroken", ranks=2).losses
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_doctor_sees_a_folder_that_is_not_shared_and_a_slow_link(
    tmp_path: Path, hosts: Hosts
) -> None:
    (folder := tmp_path / "runs").mkdir()
    hosts.prepare_others(f"mount -t tmpfs none {shlex.quote(str(folder))}")
    hosts.limit_rate("2gbit")
    words = [*hosts.mpirun(), "shardvox", "doctor", "--json", f"output_dir={folder}"]
    report = json.loads(subprocess.check_output(words, timeout=120))
    assert [rank["host"] for rank in report["ranks"]] == ["alpha", "beta"]
    assert not report["output_dir_is_shared"]
    assert "not shared with rank 1 on beta" in " ".join(report["advice"])
    assert "link between ranks is slow" in " ".join(report["advice"])
