"""Run clang-tidy on the files of a build, or on those named."""

import json
import os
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


def check(entry: dict[str, str]) -> bool:
    words = ["clang-tidy-22", "--quiet", entry["file"], "--", *clang_flags(entry["command"])]
    result = subprocess.run(words, cwd=entry["directory"], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    build, *named = (Path(word).resolve() for word in sys.argv[1:])
    entries = {
        Path(entry["file"]): entry
        for entry in json.loads((build / "compile_commands.json").read_text())
        if "nvcc" not in entry["command"] and build not in Path(entry["file"]).parents
    }
    chosen = [entry for path, entry in entries.items() if not named or path in named]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(check, chosen)).count(False)
    print(f"clang-tidy: {failed} of {len(chosen)} files failed")
    sys.exit(1 if failed or not chosen else 0)


if __name__ == "__main__":
    main()
