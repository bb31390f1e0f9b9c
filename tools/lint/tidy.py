"""Run clang-tidy on the files of a build, or on those named."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GCC_ONLY = ("-Winvalid-pch", "-funswitch-loops")
# libstdc++ 12's own stable_sort calls a deprecated function. g++ checks our calls.
CLANG_ONLY = ("-Wno-deprecated-declarations",)


def flags_by_source(build: Path) -> dict[Path, list[str]]:
    """Each source is checked alone, also where the build compiles several as one."""
    found = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *words = shlex.split(entry["command"])
        flags = [word for word in words[: words.index("-o")] if word not in GCC_ONLY]
        names = [entry["file"]]
        if Path(entry["file"]).parent.name == "Unity":
            names = re.findall(r'#include "(.+)"', Path(entry["file"]).read_text())
        for name in names:
            if "nvcc" not in compiler and build not in Path(name).parents:
                found[Path(name)] = [*flags, *CLANG_ONLY]
    return found


def precompile(flags: list[str], out: Path) -> None:
    """Clang cannot read GCC's precompiled header, so it gets one of its own."""
    header = str(ROOT / "engine/nn/precompiled.h")
    words = ["clang++-22", *flags, "-fpch-instantiate-templates", "-xc++-header", header]
    subprocess.run([*words, "-o", out], check=True)


def check(source: Path, flags: list[str]) -> bool:
    words = ["clang-tidy-22", "--quiet", str(source), "--", *flags]
    result = subprocess.run(words, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    build, *named = (Path(word).resolve() for word in sys.argv[1:])
    sources = flags_by_source(build)
    chosen = {path: flags for path, flags in sources.items() if not named or path in named}
    with tempfile.TemporaryDirectory() as work:
        precompiled = Path(work) / "precompiled.pch"
        for flags in chosen.values():
            place = next((i for i, flag in enumerate(flags) if "cmake_pch" in flag), None)
            if place is not None:
                del flags[place - 1 : place + 1]
                if not precompiled.exists():
                    precompile([flag for flag in flags if flag[:2] != "-D"], precompiled)
                flags += ["-include-pch", str(precompiled)]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            failed = list(pool.map(check, chosen, chosen.values())).count(False)
    print(f"clang-tidy: {failed} of {len(chosen)} files failed")
    sys.exit(1 if failed or not chosen else 0)


if __name__ == "__main__":
    main()
