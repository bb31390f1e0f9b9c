"""Traffic between two hosts against ZeRO's formulas, and overlap on a 1 Gbit/s link. Needs root."""

from pathlib import Path

from tools.bench.runs import measure, print_table, step_seconds, workload
from tools.bench.two_hosts import TwoHosts, two_hosts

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


def print_traffic(hosts: TwoHosts, small: Path) -> None:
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


def print_overlap(hosts: TwoHosts, small: Path) -> None:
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


def main() -> None:
    with workload("small", 32) as small, two_hosts(small) as hosts:
        print_traffic(hosts, small)
        print_overlap(hosts, small)


if __name__ == "__main__":
    main()
