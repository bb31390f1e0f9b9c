"""Run clang-tidy on what a build compiles, or on the parts of it that hold the files named."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GCC_ONLY = ("-Winvalid-pch", "-funswitch-loops")
GCC_HEADER = "cmake_pch"  # in the names of the files that CMake makes to precompile a header
Entry = dict[str, str]  # of compile_commands.json


def clang_flags(entry: Entry) -> list[str]:
    """The compiler's flags, without GCC's precompiled header."""
    command = re.sub(rf"-include \S*{GCC_HEADER}\S*", "", entry["command"])
    words = shlex.split(command)
    flags = [flag for flag in words[1 : words.index("-o")] if flag not in GCC_ONLY]
    # libstdc++ 12's own stable_sort calls a deprecated function. g++ checks our calls.
    return [*flags, "-Wno-deprecated-declarations"]


def precompile_header(entries: list[Entry], out: Path) -> None:
    """Parsing LibTorch's headers would otherwise take half of each check."""
    entry = next(entry for entry in entries if GCC_HEADER in entry["file"])
    words = ["clang++-22", *clang_flags(entry), "-fpch-instantiate-templates"]
    subprocess.run([*words, ROOT / "engine/nn/precompiled.h", "-o", out], check=True)


def sources(entry: Entry) -> list[Path]:
    """A unity build compiles files that only include several of ours."""
    path = Path(entry["file"])
    if path.parent.name != "Unity":
        return [path]
    return [Path(name) for name in re.findall(r'#include "(.+)"', path.read_text())]


def check(header: Path, entry: Entry) -> bool:
    words = ["clang-tidy-22", "--quiet", entry["file"], "--", *clang_flags(entry)]
    if GCC_HEADER in entry["command"]:
        words += ["-include-pch", str(header)]
    result = subprocess.run(words, cwd=entry["directory"], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    build, *named = (Path(word).resolve() for word in sys.argv[1:])
    entries = json.loads((build / "compile_commands.json").read_text())
    chosen = [
        entry
        for entry in entries
        if "nvcc" not in entry["command"]
        and any(path in named if named else build not in path.parents for path in sources(entry))
    ]
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(cores) as pool:
        header = Path(work) / "precompiled.pch"
        precompile_header(entries, header)
        failed = list(pool.map(partial(check, header), chosen)).count(False)
    files = sum(len(sources(entry)) for entry in chosen)
    print(f"clang-tidy: {failed} of {len(chosen)} compilations failed, which hold {files} files")
    sys.exit(1 if failed or not chosen else 0)


if __name__ == "__main__":
    main()
