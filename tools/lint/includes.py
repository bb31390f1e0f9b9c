"""Check that includes point one way, and that LibTorch stays out of the folders that need none."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SEEN_BY_MODELS = ("kernels/", "engine/base/", "engine/nn/")
# The first prefix that a file has decides what it may include.
ALLOWED = {
    "kernels/": ("kernels/",),
    "engine/base/": ("kernels/", "engine/base/"),
    "engine/device/": ("kernels/", "engine/base/", "engine/device/"),
    "engine/nn/": (*SEEN_BY_MODELS, "engine/device/"),
    "engine/": ("kernels/", "engine/"),
    "lora/": (*SEEN_BY_MODELS, "lora/"),
    "models/": (*SEEN_BY_MODELS, "lora/", "models/"),
    "tools/": ("kernels/", "engine/", "lora/", "models/", "tools/"),
}
WITHOUT_TORCH = (
    "kernels/",
    "engine/base/",
    *(f"models/llm_asr/{folder}/" for folder in ("files", "hub", "manifests", "text")),
)


def violations(name: str, text: str) -> Iterator[str]:
    allowed = next(value for prefix, value in ALLOWED.items() if name.startswith(prefix))
    for quote, target in re.findall(r'^#include ([<"])(.+?)[>"]', text, re.MULTILINE):
        upward = quote == '"' and not target.startswith(allowed)
        torch = name.startswith(WITHOUT_TORCH) and target.startswith(("ATen/", "c10/", "torch/"))
        if upward or torch:
            yield f"{name} must not include {target}"


def main() -> None:
    found = [
        message
        for folder in ("kernels", "engine", "lora", "models", "tools")
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".h", ".cpp", ".cu", ".cuh")
        for message in violations(str(path.relative_to(ROOT)), path.read_text())
    ]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
