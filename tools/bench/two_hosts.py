"""Two hosts on one machine: network namespaces with their own names, joined by a veth pair."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

# These exist only inside the namespaces, which have no route anywhere else.
ADDRESSES = ["10.77.0.1", "10.77.0.2"]
NAMES = ["alpha", "beta"]


def call(*words: str) -> str:
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


class TwoHosts:
    def __init__(self, folder: Path) -> None:
        self.spaces = [f"shardvox-{os.getpid()}-{name}" for name in NAMES]
        self.agent = folder / "agent"
        self.prepare_second("true")

    def enter(self, host: int, preparation: str = "true") -> list[str]:
        """Each host has a core of its own."""
        cores = sorted(os.sched_getaffinity(0))
        script = f'hostname {NAMES[host]} && {preparation} && exec "$@"'
        space = ["ip", "netns", "exec", self.spaces[host], "unshare", "--uts", "--mount"]
        return [*space, "taskset", "-c", str(cores[host % len(cores)]), "sh", "-c", script, "sh"]

    def prepare_second(self, preparation: str) -> None:
        """Writes what mpirun calls in place of ssh. `preparation` is a shell command."""
        enter = shlex.join(self.enter(1, preparation))
        self.agent.write_text(f'#!/bin/sh\nshift\nexec {enter} sh -c "$*"\n')
        self.agent.chmod(0o755)

    def mpirun(self, timeout: int = 600) -> list[str]:
        """One rank on each host, with TCP between them."""
        options = {
            "plm_rsh_agent": str(self.agent),
            "pml": "ob1",
            "btl": "self,tcp",
            "btl_tcp_if_include": "wire",
            "oob_tcp_if_include": "wire",
        }
        words = ["mpirun", "--allow-run-as-root", "--timeout", str(timeout), "--bind-to", "none"]
        words += [word for pair in options.items() for word in ("--mca", *pair)]
        return [*self.enter(0), *words, "--host", ",".join(ADDRESSES), "-n", "2"]

    def set_link(self, state: str) -> None:
        call("ip", "-n", self.spaces[1], "link", "set", "wire", state)

    def limit_rate(self, rate: str) -> None:
        for space in self.spaces:
            queue = ["tbf", "rate", rate, "burst", "1mb", "latency", "50ms"]
            call("tc", "-n", space, "qdisc", "replace", "dev", "wire", "root", *queue)

    def bytes_sent(self) -> int:
        """By the first host's interface."""
        (link,) = json.loads(call("ip", "-n", self.spaces[0], "-j", "-s", "link", "show", "wire"))
        return int(link["stats64"]["tx"]["bytes"])


@contextlib.contextmanager
def two_hosts(folder: Path) -> Iterator[TwoHosts]:
    """Needs root."""
    hosts = TwoHosts(folder)
    first, second = hosts.spaces
    try:
        for space in hosts.spaces:
            call("ip", "netns", "add", space)
        call(
            "ip",
            "-n",
            first,
            "link",
            "add",
            "wire",
            "type",
            "veth",
            "peer",
            "wire",
            "netns",
            second,
        )
        for space, address in zip(hosts.spaces, ADDRESSES):
            call("ip", "-n", space, "address", "add", f"{address}/24", "dev", "wire")
            for device in ("lo", "wire"):
                call("ip", "-n", space, "link", "set", device, "up")
        yield hosts
    finally:
        for space in hosts.spaces:
            with contextlib.suppress(subprocess.CalledProcessError):
                for pid in call("ip", "netns", "pids", space).split():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
                call("ip", "netns", "delete", space)
