"""Parquet shards of any size, and what an epoch on them reads and holds."""

import io
import os
import wave
from dataclasses import dataclass
from pathlib import Path

from tools.harness.runs import mpirun, run_quietly, run_shardvox

SHARD_COUNTS = (1, 10)


def random_wav(size: int) -> bytes:
    """A tenth of a second, in as many channels as `size` takes: much to read, little to compute."""
    rate, sample_bytes = 16000, 2
    channel_bytes = rate // 10 * sample_bytes
    channels = size // channel_bytes
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setnchannels(channels)
        file.setsampwidth(sample_bytes)
        file.setframerate(rate)
        file.writeframes(os.urandom(channels * channel_bytes))
    return content.getvalue()


def write_row_groups(path: Path, groups: int, rows: int, row_bytes: int) -> Path:
    import pyarrow.parquet  # type: ignore[import-untyped]

    clips = [{"bytes": random_wav(row_bytes)} for _ in range(groups * rows)]
    table = pyarrow.table({"audio": clips, "text": ["a"] * len(clips)})
    pyarrow.parquet.write_table(table, path, row_group_size=rows)
    return path


def bytes_read() -> int:
    """By this process and all that it has waited for, from the disk or from the page cache."""
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["rchar"])


@dataclass
class ParquetEpoch:
    shards: int
    stored_bytes: int
    read_bytes: int  # of any file, the model's too
    peak_bytes: int  # of a rank


def parquet_epochs(
    toy: Path, folder: Path, groups: int, rows: int, row_bytes: int, ranks: int = 1
) -> list[ParquetEpoch]:
    """A shuffled epoch for each of SHARD_COUNTS. A shard has `groups` row groups of `rows` rows."""
    shard = write_row_groups(folder / "shard.parquet", groups, rows, row_bytes)
    epochs = []
    for count in SHARD_COUNTS:
        (data := folder / f"{count} shards").mkdir()
        for number in range(count):
            (data / f"train-{number}.parquet").hardlink_to(shard)
        settings = [f"data.train={data}", f"data.index_dir={folder / 'index'}", "data.shuffle=true"]
        settings += ["train.epochs=1", f"train.max_steps={count * groups * rows}", "threads=1"]
        run_quietly(["shardvox", "prepare", str(toy / "lora.toml"), *settings])
        before = bytes_read()
        launcher = mpirun(ranks) if ranks > 1 else []
        figures = run_shardvox(launcher, toy / "lora.toml", folder / f"run {count}", *settings)
        read = bytes_read() - before
        stored = count * shard.stat().st_size
        epochs.append(ParquetEpoch(count, stored, read, figures["peak_memory_bytes"]))
    return epochs
