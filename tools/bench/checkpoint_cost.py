"""What a save costs on `small`, `full.toml`, in time and memory, beside the disk's own rate."""

import os
import time
from pathlib import Path

from tools.harness.runs import measure, mpirun, step_seconds, workload


def disk_seconds(path: Path, size: int) -> float:
    """For one plain writer, with a sync at the end."""
    chunk = os.urandom(8 << 20)
    start = time.perf_counter()
    with path.open("wb", buffering=0) as file:
        for written in range(0, size, len(chunk)):
            file.write(chunk[: size - written])
        os.fsync(file.fileno())
    return time.perf_counter() - start


def main() -> None:
    with workload("small", 48) as small:
        settings = ["zero.stage=3", "train.max_steps=4"]
        plain = measure(mpirun(2), small / "full.toml", *settings)
        saving = measure(mpirun(2), small / "full.toml", *settings, "checkpoint.every_steps=1")
        size = 2 * 3 * saving["state_bytes"]["gradients"]  # two ranks' weights and both moments
        disk = disk_seconds(small / "probe", size)
    waited = sum(line["checkpoint_seconds"] for line in saving["lines"][1:]) / 3
    added = saving["peak_memory_bytes"] - plain["lines"][-1]["peak_memory_bytes"]
    print(f"A checkpoint is {size / 1e9:.2f} GB. The disk alone takes {disk:.2f} s for that.")
    print(
        f"A step takes {step_seconds(plain):.2f} s, and {step_seconds(saving):.2f} s with a save."
    )
    print(f"Of that, the update waits {waited:.2f} s for the save to finish.")
    print(f"Saving adds {added / 2**20:.0f} MiB to a rank's peak memory.")


if __name__ == "__main__":
    main()
