"""Several hosts on one machine: network namespaces with their own names, joined by a bridge."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

NAMES = ["alpha", "beta", "gamma"]


def call(*words: str) -> str:
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


class Hosts:
    def __init__(self, folder: Path, count: int) -> None:
        self.spaces = [f"shardvox-{os.getpid()}-{name}" for name in NAMES[:count]]
        self.switch = f"shardvox-{os.getpid()}-switch"
        # These exist only inside the namespaces, which have no route anywhere else.
        self.addresses = [f"10.77.0.{host + 1}" for host in range(count)]
        self.agent = folder / "agent"
        self.prepare_others("true")

    def connect(self) -> None:
        call("ip", "netns", "add", self.switch)
        call("ip", "-n", self.switch, "link", "add", "hub", "up", "type", "bridge")
        for name, space, address in zip(NAMES, self.spaces, self.addresses):
            call("ip", "netns", "add", space)
            cable = ["type", "veth", "peer", "wire", "netns", space]
            call("ip", "-n", self.switch, "link", "add", name, "up", "master", "hub", *cable)
            call("ip", "-n", space, "address", "add", f"{address}/24", "dev", "wire")
            for device in ("lo", "wire"):
                call("ip", "-n", space, "link", "set", device, "up")

    def enter(self, host: int, preparation: str = "true") -> list[str]:
        """Each host has a core of its own, as far as there are cores."""
        cores = sorted(os.sched_getaffinity(0))
        script = f'hostname {NAMES[host]} && {preparation} && exec "$@"'
        space = ["ip", "netns", "exec", self.spaces[host], "unshare", "--uts", "--mount"]
        return [*space, "taskset", "-c", str(cores[host % len(cores)]), "sh", "-c", script, "sh"]

    def prepare_others(self, preparation: str) -> None:
        """Writes what mpirun calls in place of ssh. `preparation` is a shell command."""
        lines = ["#!/bin/sh", "address=$1", "shift", "case $address in"]
        for host, address in list(enumerate(self.addresses))[1:]:
            lines.append(
                f'{address}) exec {shlex.join(self.enter(host, preparation))} sh -c "$*";;'
            )
        self.agent.write_text("\n".join([*lines, "esac\n"]))
        self.agent.chmod(0o755)

    def mpirun(
        self, ranks_per_host: int = 1, map_by: str = "slot", timeout: int = 600
    ) -> list[str]:
        """With shared memory within a host, and TCP between them."""
        options = {
            "plm_rsh_agent": str(self.agent),
            "plm_rsh_no_tree_spawn": "1",
            "pml": "ob1",
            "btl": "self,vader,tcp",
            "btl_tcp_if_include": "wire",
            "oob_tcp_if_include": "wire",
        }
        words = ["mpirun", "--allow-run-as-root", "--timeout", str(timeout), "--bind-to", "none"]
        words += [word for pair in options.items() for word in ("--mca", *pair)]
        words += ["--host", ",".join(f"{address}:{ranks_per_host}" for address in self.addresses)]
        words += ["--map-by", map_by, "-n", str(ranks_per_host * len(self.spaces))]
        return [*self.enter(0), *words]

    def set_link(self, state: str) -> None:
        """That of the second host."""
        call("ip", "-n", self.spaces[1], "link", "set", "wire", state)

    def limit_rate(self, rate: str) -> None:
        for space in self.spaces:
            queue = ["tbf", "rate", rate, "burst", "1mb", "latency", "50ms"]
            call("tc", "-n", space, "qdisc", "replace", "dev", "wire", "root", *queue)

    def bytes_sent(self) -> int:
        """By the mean host's interface."""
        total = 0
        for space in self.spaces:
            (link,) = json.loads(call("ip", "-n", space, "-j", "-s", "link", "show", "wire"))
            total += link["stats64"]["tx"]["bytes"]
        return total // len(self.spaces)


@contextlib.contextmanager
def several_hosts(folder: Path, count: int = 2) -> Iterator[Hosts]:
    """Needs root."""
    hosts = Hosts(folder, count)
    try:
        hosts.connect()
        yield hosts
    finally:
        for space in [*hosts.spaces, hosts.switch]:
            with contextlib.suppress(subprocess.CalledProcessError):
                for pid in call("ip", "netns", "pids", space).split():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
                call("ip", "netns", "delete", space)
