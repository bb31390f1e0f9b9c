"""Traffic between hosts, and steps on a link of 1 Gbit/s. Needs root."""

import argparse
import json
import os
import subprocess
import sys
from math import nan
from pathlib import Path
from statistics import mean

from tools.harness.hosts import Hosts, several_hosts
from tools.harness.runs import (
    PEER,
    measure,
    measured_rates,
    peer_environment,
    plan,
    print_table,
    run_quietly,
    step_seconds,
    workload,
)

STEPS = 3
# The parameters of `small`.
ENCODER, PROJECTOR, DECODER, ADAPTERS, TIED = (
    8_208_384,
    5_114_432,
    134_515_008,
    4_884_480,
    28_311_552,
)
LINK_BYTES_PER_SECOND = 1e9 / 8


def formula(recipe: str, stage: int) -> float:
    """The fp32 bytes that one of two ranks sends in a step. A tied weight counts once per use."""
    trained = PROJECTOR + (ADAPTERS if recipe == "lora" else DECODER + TIED)
    every = ENCODER + PROJECTOR + DECODER + TIED + (ADAPTERS if recipe == "lora" else 0)
    return 4 * (2 * trained if stage < 3 else 2 * every + trained) / 2


def print_traffic(hosts: Hosts, small: Path) -> None:
    rows = []
    for recipe in ("lora", "full"):
        for stage in range(4):
            before = hosts.bytes_sent()
            measure(
                hosts.mpirun(),
                small / f"{recipe}.toml",
                f"zero.stage={stage}",
                "train.max_steps=1",
                "data.batch_size=2",
            )
            sent, expected = hosts.bytes_sent() - before, formula(recipe, stage)
            rows.append(
                [
                    f"{recipe}, stage {stage}",
                    f"{sent / 1e6:.1f}",
                    f"{expected / 1e6:.1f}",
                    f"{sent / expected:.2f}",
                ]
            )
    print_table(["Run", "Sent, MB", "Formula, MB", "Ratio"], rows)


def print_overlap(hosts: Hosts, small: Path) -> None:
    rows = []
    for recipe in ("lora", "full"):
        for stage in (2, 3):
            words = [f"zero.stage={stage}", "train.max_steps=4"]
            hosts.limit_rate("100gbit")
            compute = step_seconds(measure(hosts.mpirun(), small / f"{recipe}.toml", *words))
            hosts.limit_rate("1gbit")
            before = hosts.bytes_sent()
            step = step_seconds(measure(hosts.mpirun(), small / f"{recipe}.toml", *words))
            wire = (hosts.bytes_sent() - before) / 4 / LINK_BYTES_PER_SECOND
            figures = (compute, wire, step, step / max(compute, wire))
            rows.append([f"{recipe}, stage {stage}", *(f"{x:.2f}" for x in figures)])
    print_table(
        [
            "Run",
            "Step on a fast link, s",
            "Its bytes at 1 Gbit/s, s",
            "Step at 1 Gbit/s, s",
            "Over the longer",
        ],
        rows,
    )


def print_crossings(small: Path) -> None:
    """The bytes that leave a host with 2 ranks, over those that leave a host with 1."""
    rows = []
    for count in (2, 3):
        with several_hosts(small, count) as hosts:
            for recipe, stage in (("lora", 2), ("lora", 3), ("full", 2), ("full", 3)):
                words = [f"zero.stage={stage}", "train.max_steps=2", "data.batch_size=2"]
                sent, losses = [], []
                for ranks_per_host in (1, 2):
                    before = hosts.bytes_sent()
                    run = measure(hosts.mpirun(ranks_per_host), small / f"{recipe}.toml", *words)
                    sent.append(hosts.bytes_sent() - before)
                    losses.append(run["loss"])
                gap = max(abs(one - two) for one, two in zip(*losses))
                cells = [f"{sent[0] / 1e6:.0f}", f"{sent[1] / sent[0]:.3f}", f"{gap:.0e}"]
                rows.append([str(count), f"{recipe}, stage {stage}", *cells])
    print_table(["Hosts", "Run", "With 1 rank, MB", "With 2, over that", "Losses differ by"], rows)


def deepspeed_speed(hosts: Hosts, config: Path, stage: int) -> float:
    """In audio seconds a second, with 2 ranks on each host."""
    env = {**os.environ, **peer_environment(), "GLOO_SOCKET_IFNAME": "wire"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    torchrun += [f"--master-addr={hosts.addresses[0]}"]
    peer = [str(PEER), str(config), f"--engine=zero{stage}", f"--steps={STEPS}"]
    first, second = (
        [*hosts.enter(host), *torchrun, f"--node-rank={host}", *peer] for host in (0, 1)
    )
    with subprocess.Popen(second, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        report = run_quietly(first, env).splitlines()[-1]
    return float(json.loads(report)["audio_seconds_per_second"])


def print_race(hosts: Hosts, small: Path, against: str | None) -> None:
    hosts.limit_rate("1gbit")
    launcher = hosts.mpirun(ranks_per_host=2)
    rates = measured_rates(launcher, small)
    rows = []
    for recipe, stage in (("lora", 2), ("lora", 3), ("full", 2), ("full", 3)):
        config = small / f"{recipe}.toml"
        words = [f"zero.stage={stage}", f"train.max_steps={STEPS}"]
        run = measure(launcher, config, *words)
        own = step_seconds(run)
        planned = plan(config, "--ranks=4", "--hosts=2", *words, *rates)["step_seconds"]
        other = step_seconds(measure(launcher, config, *words, program=against)) if against else nan
        audio = mean(line["audio_seconds"] for line in run["lines"][1:])
        deepspeed = audio / deepspeed_speed(hosts, config, stage)
        cells = [f"{seconds:.1f}" for seconds in (own, other, deepspeed)]
        rows.append([f"{recipe}, stage {stage}", *cells, f"{planned / own - 1:+.0%}"])
    print_table(["Step at 1 Gbit/s, s", "Shardvox", "The other build", "DeepSpeed", "Plan"], rows)


def main() -> None:
    parts = ["traffic", "overlap", "crossings", "race"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--against", help="another build of the program, for the race")
    args = parser.parse_args()
    with workload("small", 8 * STEPS) as small:
        if "crossings" in args.parts:
            print_crossings(small)
        with several_hosts(small) as hosts:
            if "traffic" in args.parts:
                print_traffic(hosts, small)
            if "overlap" in args.parts:
                print_overlap(hosts, small)
            if "race" in args.parts:
                print_race(hosts, small, args.against)


if __name__ == "__main__":
    main()
