"""The data path: indexing at scale, reads from tars and from Parquet, and waiting for batches."""

import argparse
import io
import json
import os
import re
import subprocess
import tarfile
import time
from pathlib import Path

from tools.harness.parquet_shards import parquet_epochs
from tools.harness.runs import measure, mpirun, print_table, run_quietly, workload

MIB = 2**20


def cost(words: list[str]) -> tuple[float, float]:
    """Seconds, and peak GiB."""
    start = time.monotonic()
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{' '.join(words)} failed")
    return time.monotonic() - start, usage.ru_maxrss / 2**20


def print_index(toy: Path) -> None:
    rows = []
    clips = [json.loads(line) for line in (toy / "train.jsonl").read_text().splitlines()]
    lines = [
        json.dumps(
            {"source": clip["source"], "source_len": 200 + 5 * i, "target": clip["target"][:60]}
        )[1:]
        for i, clip in enumerate(clips)
    ]
    for millions in (1, 10):
        with (toy / "large.jsonl").open("w") as file:
            file.writelines(
                f'{{"key": "u{i}", {lines[i % len(lines)]}\n' for i in range(millions * 10**6)
            )
        words = [
            str(toy / "lora.toml"),
            f"data.train={toy / 'large.jsonl'}",
            f"data.index_dir={toy / 'index'}",
            "data.shuffle=true",
        ]
        first = cost(["shardvox", "prepare", *words])
        later = cost(
            ["shardvox", "train", *words, "train.max_steps=1", f"output_dir={toy / str(millions)}"]
        )
        rows.append([f"{millions} million", *(f"{x:.2f}" for x in (*first, *later))])
    print_table(["Utterances", "Indexing, s", "GiB", "A later run of one step, s", "GiB"], rows)


def print_tar_reads(toy: Path) -> None:
    clips = [json.loads(line) for line in (toy / "train.jsonl").read_text().splitlines()]
    shards = [toy / f"{number}.tar" for number in range(8)]
    for number, shard in enumerate(shards):
        with tarfile.open(shard, "w") as tar:
            for clip in clips[number :: len(shards)]:
                info = tarfile.TarInfo(f"{clip['key']}.txt")
                info.size = len(clip["target"])
                tar.addfile(info, io.BytesIO(clip["target"].encode()))
                tar.add(toy / clip["source"], f"{clip['key']}.wav")
    (toy / "shards").write_text("".join(f"{shard}\n" for shard in shards))
    words = [
        str(toy / "lora.toml"),
        f"data.train={toy / 'shards'}",
        f"data.index_dir={toy / 'index'}",
        "data.shuffle=true",
    ]
    run_quietly(["shardvox", "prepare", *words])
    trace = ["strace", "-ff", "-y", "-s0", "-e", "trace=read,pread64", "-o", str(toy / "calls")]
    run_quietly(
        [
            *mpirun(2),
            *trace,
            "shardvox",
            "train",
            *words,
            "train.max_steps=32",
            f"output_dir={toy / 'tars'}",
        ]
    )
    read = sum(
        int(count)
        for log in toy.glob("calls.*")
        for count in re.findall(r"\.tar>.* = (\d+)", log.read_text())
    )
    size = sum(shard.stat().st_size for shard in shards)
    print(f"An epoch on 2 ranks read the tars {read / size:.3f} times.")


def print_parquet_reads(toy: Path) -> None:
    rows = []
    for ranks in (1, 2):
        (folder := toy / f"parquet on {ranks}").mkdir()
        for epoch in parquet_epochs(toy, folder, groups=40, rows=8, row_bytes=160_000, ranks=ranks):
            stored, peak = (f"{size / MIB:,.0f}" for size in (epoch.stored_bytes, epoch.peak_bytes))
            times = f"{epoch.read_bytes / epoch.stored_bytes:.2f}"
            rows.append([str(ranks), str(epoch.shards), stored, times, peak])
    print_table(["Ranks", "Shards", "Their size, MiB", "Times read", "A rank's peak, MiB"], rows)


def print_loading(toy: Path) -> None:
    print(run_quietly(["shardvox-probe", "load", str(toy / "train.jsonl")]).strip())


def print_waiting() -> None:
    with workload("small", 48) as small:
        lines = measure(mpirun(2), small / "lora.toml")["lines"][1:]
    share = sum(line["data_seconds"] for line in lines) / sum(
        line["step_seconds"] for line in lines
    )
    print(f"A step on `small` waits {share:.3%} of its time for data.")


def main() -> None:
    parts = {
        "index": print_index,
        "tars": print_tar_reads,
        "parquet": print_parquet_reads,
        "loading": print_loading,
        "waiting": lambda _: print_waiting(),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with workload("toy") as toy:
        for name, part in parts.items():
            if only in (None, name):
                part(toy)


if __name__ == "__main__":
    main()
