"""The script of docs/clusters.md, under a real Slurm with two nodes."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.harness import TIMEOUT, Run, train, wait_until
from tests.support.slurm import Slurm
from tools.harness.hosts import several_hosts
from tools.harness.runs import ROOT, rank_processes

pytestmark = [
    pytest.mark.reference,
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root"),
    pytest.mark.skipif(not shutil.which("slurmctld"), reason="needs Slurm"),
]
STEPS = 60


def test_the_time_limit_signals_the_job_and_it_requeues_to_the_unbroken_curve(
    own_toy: Path, tmp_path: Path, tmp_path_factory: pytest.TempPathFactory
) -> None:
    config, run, log = own_toy / "run.toml", Run(tmp_path / "run"), tmp_path / "slurm.log"
    text = (own_toy / "lora.toml").read_text()
    config.write_text("threads = 1\n" + re.sub(r"max_steps = \d+", f"max_steps = {STEPS}", text))
    page = (ROOT / "docs/clusters.md").read_text()
    script = re.findall(r"```sh\n(#!/bin/bash\n.*?)```", page, re.S)[0]
    (tmp_path / "job.sh").write_text(script.replace("/shared/run", str(run.folder)))

    with several_hosts(tmp_path) as hosts:
        slurm = Slurm(hosts, tmp_path_factory.mktemp("slurm"))  # short, since it holds sockets
        options = ["--parsable", "--ntasks-per-node=1", f"--chdir={own_toy}", f"--output={log}"]
        job = slurm.call("sbatch", *options, tmp_path / "job.sh").strip()

        def reach(state: str) -> None:
            slurm.wait_for(job, {state, "COMPLETED", "FAILED"})
            assert slurm.show("job", job)["JobState"] == state, log.read_text()

        reach("RUNNING")
        wait_until(lambda: len(run.steps) >= 3, TIMEOUT)
        # Or they would finish first. Slurm wakes a job before it warns it.
        for process in rank_processes(run.folder).values():
            os.kill(process, signal.SIGSTOP)
        assert slurm.show("step", f"{job}.0").get("TresPerTask") == "cpu:8"
        slurm.call("scontrol", "update", f"JobId={job}", "TimeLimit=10")
        reach("PENDING")
        assert not run.summary["finished"]
        stopped_at = run.summary["steps"]

        slurm.call("scontrol", "update", f"JobId={job}", "TimeLimit=240")
        reach("COMPLETED")
        assert slurm.show("job", job)["Restarts"] == "1"
    assert f"resuming after step {stopped_at}" in log.read_text()
    assert run.summary["ranks"] == 2
    assert len(run.losses) == STEPS
    assert run.losses == train(config, tmp_path / "unbroken", ranks=2).losses
