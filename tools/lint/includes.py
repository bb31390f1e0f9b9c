"""Check that includes point one way, and that LibTorch stays out of the folders that need none."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BASE = ("kernels/", "engine/base/")
SEEN_BY_MODELS = (*BASE, "engine/nn/")
LIBRARIES = ("io/", "hub/", "data/", "lora/")
TASK = "models/llm_asr/task/"
# The first prefix that a file has decides what it may include.
ALLOWED = {
    "kernels/": ("kernels/",),
    "engine/base/": BASE,
    "engine/device/": (*BASE, "engine/device/"),
    "engine/nn/": (*SEEN_BY_MODELS, "engine/device/"),
    "engine/": ("kernels/", "engine/"),
    "io/": (*BASE, "io/"),
    "hub/": (*BASE, "io/", "hub/"),
    "data/": (*BASE, "io/", "data/"),
    "lora/": (*SEEN_BY_MODELS, "lora/"),
    TASK: ("kernels/", "engine/", *LIBRARIES, "models/"),
    "models/": (*SEEN_BY_MODELS, *LIBRARIES, "models/"),
    "tools/": ("kernels/", "engine/", *LIBRARIES, "models/", "tools/"),
}
WITHOUT_TORCH = (*BASE, "io/", "hub/", "data/")


def violations(name: str, text: str) -> Iterator[str]:
    allowed = next(value for prefix, value in ALLOWED.items() if name.startswith(prefix))
    for quote, target in re.findall(r'^#include ([<"])(.+?)[>"]', text, re.MULTILINE):
        upward = quote == '"' and not target.startswith(allowed)
        torch = name.startswith(WITHOUT_TORCH) and target.startswith(("ATen/", "c10/", "torch/"))
        into_task = target.startswith(TASK) and not name.startswith((TASK, "tools/"))
        if upward or torch or into_task:
            yield f"{name} must not include {target}"


def main() -> None:
    found = [
        message
        for folder in ("kernels", "engine", *LIBRARIES, "models", "tools")
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".h", ".cpp", ".cu", ".cuh")
        for message in violations(str(path.relative_to(ROOT)), path.read_text())
    ]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
