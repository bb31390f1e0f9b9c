"""Pack the program, its checks and mpirun for a node that has only a driver and PyTorch's wheel."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import wave
from collections.abc import Iterable
from pathlib import Path

from safetensors.torch import load_file, save_file

from tools.harness import filler, weightless
from tools.harness.runs import ROOT, run_peer, run_quietly, workload

LIMIT_BYTES = 50 << 20
PROGRAMS = ["shardvox", "shardvox-tests", "shardvox-rank-tests", "shardvox-bench"]
# What the checks import, by folder.
SCRIPTS = {
    "tools/harness": ["filler.py", "make_workload.py", "race.py", "runs.py"],
    "tools/peers": ["peer_loop.py", "peer_qwen3_asr.py", "peer_train.py", "peer_whisper_race.py"],
}
TOY_CLIPS = 48  # as many as its six steps take
# PyTorch's wheel needs these itself, or brings them.
ON_THE_NODE = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|util|pthread|resolv|gcc_s|stdc\+\+|gomp))\.so")
# Plugins for fabrics and features that would bring many libraries. NCCL has its own.
UNUSED_PLUGINS = re.compile(r"ucx|ofi|psm|openib|romio|ompio|dbg_|memheap|scoll|spml|sshmem|atomic")


def needed_by(files: Iterable[Path]) -> dict[str, Path]:
    """Their shared libraries, by the name that is asked for."""
    listed = re.findall(r"(\S+) => (/\S+)", run_quietly(["ldd", *map(str, files)]))
    return {
        name: Path(path)
        for name, path in listed
        if not ON_THE_NODE.match(name) and "site-packages" not in path
    }


def copy_into(folder: Path, files: dict[str, Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, path in files.items():
        shutil.copy(path, folder / name)


def program(name: str) -> Path:
    return Path(shutil.which(name) or sys.exit(f"{name} is not on PATH; use `./run bundle`"))


def add_programs(out: Path) -> None:
    ours = {name: program(name) for name in PROGRAMS}
    launchers = {name: program(name) for name in ("mpirun", "orted")}
    copy_into(out / "libexec", {**ours, **launchers, "launch": ROOT / "tools/bundle/launch"})
    subprocess.run(["strip", *(out / "libexec" / name for name in ours)], check=True)
    (out / "bin").mkdir()
    for name in (*ours, *launchers, "gpu-check"):
        (out / "bin" / name).symlink_to("../libexec/launch")

    paths = dict(
        re.findall(r"path:(\w+):(.*)", run_quietly(["ompi_info", "--path", "all", "--parsable"]))
    )
    plugins = {
        path.name: path
        for path in Path(paths["pkglibdir"]).glob("*.so")
        if not UNUSED_PLUGINS.search(path.name)
    }
    copy_into(out / "mpi/plugins", plugins)
    copy_into(
        out / "mpi/help", {path.name: path for path in Path(paths["pkgdatadir"]).glob("help-*")}
    )
    mpi = needed_by([*launchers.values(), *plugins.values()])
    pmix = next(path for name, path in mpi.items() if name.startswith("libpmix")).resolve().parent
    copy_into(out / "mpi/pmix", {path.name: path for path in pmix.glob("pmix/*.so")})
    copy_into(out / "mpi/help", {path.name: path for path in pmix.glob("../share/pmix/help-*")})
    own = needed_by(ours.values())
    is_mpi = re.compile(r"lib(mpi|open-|mca_|pmix)").match
    copy_into(
        out / "mpi/lib", {name: path for name, path in {**own, **mpi}.items() if is_mpi(name)}
    )
    copy_into(
        out / "lib", {name: path for name, path in {**own, **mpi}.items() if not is_mpi(name)}
    )
    # Arrow's own libraries come from the node's pyarrow.
    modules = (ours["shardvox"].parents[1] / "lib").glob("libshardvox-arrow.so")
    copy_into(out / "lib", {path.name: path for path in modules})


def clips_of(manifest: Path) -> list[filler.Clip]:
    clips = []
    for row in map(json.loads, manifest.read_text().splitlines()):
        with wave.open(str(manifest.parent / row["source"])) as audio:
            clips.append((audio.getnframes() / audio.getframerate(), row["target"]))
    return clips


def add_toy(out: Path) -> None:
    """`toy`, with what transformers and PEFT compute for it.

    Noise does not compress, so its clips give way to those that the node can make for itself.
    """
    with workload("toy", TOY_CLIPS) as toy:
        clips = clips_of(toy / "train.jsonl")
        (toy / "clips.json").write_text(json.dumps(clips))
        filler.write_clips(toy, clips)
        expected = {recipe: run_peer(toy / f"{recipe}.toml", 1) for recipe in ("lora", "full")}
        weights = toy / "encoder/model.safetensors"
        save_file(
            {k: v.clone() for k, v in load_file(weights).items() if ".encoder." in k}, weights
        )
        (toy / "expected.json").write_text(json.dumps(expected))
        for file in (toy / "adapter/README.md", toy / "adapter/adapter_config.json"):
            file.write_text(file.read_text().replace(str(toy), "toy"))
        shutil.copytree(toy, out, ignore=shutil.ignore_patterns("audio", "*.wav", "train.jsonl"))


def add_check(out: Path) -> None:
    """The scripts, and the models that they train."""
    for folder, names in SCRIPTS.items():
        copy_into(out / folder, {name: ROOT / folder / name for name in names})
    checks = (ROOT / "tools/bundle").glob("*.py")
    copy_into(out / "tools/bundle", {path.name: path for path in checks if path.name != "pack.py"})
    for name, describe in weightless.MODELS.items():
        describe(out / "shapes" / name)
    add_toy(out / "toy")
    for path in out.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "archive", type=Path, nargs="?", default=ROOT / "build/shardvox-bundle.tar.gz"
    )
    archive = parser.parse_args().archive
    with tempfile.TemporaryDirectory() as work:
        out = Path(work) / "shardvox"
        add_programs(out)
        add_check(out / "check")
        shutil.copytree(ROOT / "configs", out / "configs")
        with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
            tar.add(out, out.name)
    size = archive.stat().st_size
    print(f"{archive}: {size / 2**20:.1f} MiB")
    if size > LIMIT_BYTES:
        sys.exit(f"that is more than {LIMIT_BYTES >> 20} MiB")


if __name__ == "__main__":
    main()
