"""Debian's Slurm, on hosts that are network namespaces."""

import os
import subprocess
import time
from pathlib import Path

from tests.support.harness import wait_until
from tools.harness.hosts import NAMES, Hosts

# Each node claims more than it has, so that a script for real nodes is accepted.
CPUS = 64
GPUS = 8
PATIENCE_SECONDS = 240  # Slurm looks at time limits twice a minute
CONFIG = """\
ClusterName=test
SlurmctldHost={controller}({address})
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
GresTypes=gpu
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmctldLogFile={folder}/controller.log
SlurmdSpoolDir={folder}/spool-%n
TmpFS={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    """Its daemons end with the hosts."""

    def __init__(self, hosts: Hosts, folder: Path) -> None:
        self.hosts = hosts
        self.folder = folder
        nodes = [
            f"NodeName={name} NodeAddr={address} CPUs={CPUS} Gres=gpu:{GPUS}"
            for name, address in zip(NAMES, hosts.addresses)
        ]
        (folder / "slurm.conf").write_text(
            CONFIG.format(
                controller=NAMES[0],
                address=hosts.addresses[0],
                folder=folder,
                nodes="\n".join(nodes),
            )
        )
        for gpu in range(GPUS):
            (folder / f"gpu{gpu}").symlink_to("/dev/null")
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{GPUS - 1}]\n")
        # No control group is used, and this plugin starts without looking for one.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        self.environment = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}

        self.call("slurmctld")
        for host in range(len(nodes)):
            (folder / f"spool-{NAMES[host]}").mkdir()
            self.call("slurmd", host=host)
        wait_until(lambda: self.call("sinfo", "-hN", "-o%T").split() == ["idle"] * len(nodes))

    def call(self, *words: str | Path, host: int = 0) -> str:
        result = subprocess.run(
            [*self.hosts.enter(host), *words],
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def wait_for(self, job: str, states: set[str]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (state := self.show("job", job)["JobState"]) not in states:
            assert time.monotonic() < deadline, f"the job is still {state}"
            time.sleep(0.5)

    def show(self, *what: str) -> dict[str, str]:
        fields = self.call("scontrol", "show", *what).split()
        return dict(field.split("=", 1) for field in fields if "=" in field)
