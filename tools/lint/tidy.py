"""Run clang-tidy on what a build compiles, or on the parts of it that hold the files named."""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GCC_ONLY = ("-Winvalid-pch", "-funswitch-loops")


def clang_flags(command: str) -> list[str]:
    """The compiler's flags, with the header itself in place of GCC's precompiled one."""
    words = shlex.split(command)
    flags = words[1 : words.index("-o")]
    header = str(ROOT / "engine/nn/precompiled.h")
    flags = [header if "cmake_pch" in flag else flag for flag in flags if flag not in GCC_ONLY]
    # libstdc++ 12's own stable_sort calls a deprecated function. g++ checks our calls.
    return [*flags, "-Wno-deprecated-declarations"]


def sources(entry: dict[str, str]) -> list[Path]:
    """A unity build compiles files that only include several of ours."""
    path = Path(entry["file"])
    if path.parent.name != "Unity":
        return [path]
    return [Path(name) for name in re.findall(r'#include "(.+)"', path.read_text())]


def check(entry: dict[str, str]) -> bool:
    words = ["clang-tidy-22", "--quiet", entry["file"], "--", *clang_flags(entry["command"])]
    result = subprocess.run(words, cwd=entry["directory"], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    build, *named = (Path(word).resolve() for word in sys.argv[1:])
    chosen = [
        entry
        for entry in json.loads((build / "compile_commands.json").read_text())
        if "nvcc" not in entry["command"]
        and any(path in named if named else build not in path.parents for path in sources(entry))
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(check, chosen)).count(False)
    files = sum(len(sources(entry)) for entry in chosen)
    print(f"clang-tidy: {failed} of {len(chosen)} compilations failed, which hold {files} files")
    sys.exit(1 if failed or not chosen else 0)


if __name__ == "__main__":
    main()
