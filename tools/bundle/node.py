"""The machine that is checked: its GPUs, what they can compute in, and their peaks."""

import json
import sys
from dataclasses import dataclass

from tools.harness.runs import run_quietly

FIRST_SM_WITH_BF16 = 80
TERA = 1e12
# NVIDIA's figures for dense 16-bit products, in TFLOP/s. The first whose words a card has counts.
PEAKS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200 NVL": 835,
    "H100": 989,
    "H200": 989,
    "A100": 312,
    "A10": 125,
    "L4": 121,
    "T4": 65,
}
LIST_GPUS = """
import json, torch
gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
print(json.dumps([[gpu.name, 10 * gpu.major + gpu.minor, gpu.total_memory] for gpu in gpus]))
"""


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int  # the compute capability, as 75 for 7.5
    memory_bytes: int


@dataclass(frozen=True)
class Node:
    """With no GPUs, the checks run on the CPU."""

    gpus: tuple[Gpu, ...] = ()

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    @property
    def has_bf16(self) -> bool:
        return all(gpu.sm >= FIRST_SM_WITH_BF16 for gpu in self.gpus)

    @property
    def half_precision(self) -> str:
        """The 16-bit type that users of this node train in."""
        return "bf16" if self.has_bf16 else "fp16"

    def __str__(self) -> str:
        if not self.gpus:
            return "the CPU"
        return f"{len(self.gpus)} x {self.gpus[0].name} (sm_{self.gpus[0].sm})"


def find_gpus() -> tuple[Gpu, ...]:
    """In another process, since CUDA does not survive the fork that each check starts with."""
    listed = run_quietly([sys.executable, "-c", LIST_GPUS]).splitlines()[-1]
    return tuple(Gpu(*fields) for fields in json.loads(listed))


def share_of_peak(card: str, flop_per_second: float) -> str:
    rate = f"{flop_per_second / TERA:.0f} TFLOP/s"
    # Whole words, since an L40 is no L4, and an A10G has another peak than an A10.
    words = set(card.replace("-", " ").split())
    peak = next((figure for name, figure in PEAKS.items() if words.issuperset(name.split())), None)
    if peak is None or "MIG" in words:
        return f"{rate}; the peak of this card, {card}, is not known here"
    return f"{rate}, {flop_per_second / TERA / peak:.0%} of the {card}'s 16-bit peak"
