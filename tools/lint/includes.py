"""Check that includes point one way, and that LibTorch stays out of the folders that need none."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BASE = ("kernels/", "engine/base/")
SEEN_BY_MODELS = (*BASE, "engine/nn/")
LIBRARIES = ("formats/", "hub/", "data/", "lora/")
SEEN_BY_WORKFLOWS = ("kernels/", "engine/", *LIBRARIES, "models/")
# Each may include those before it.
WORKFLOWS = tuple(
    f"workflows/{name}/"
    for name in ("setup", "transcribe", "evaluate", "train", "export", "plan", "recipes")
)
# The first prefix that a file has decides what it may include.
ALLOWED = {
    "kernels/": ("kernels/",),
    "engine/base/": BASE,
    "engine/device/": (*BASE, "engine/device/"),
    "engine/nn/": (*SEEN_BY_MODELS, "engine/device/"),
    "engine/": ("kernels/", "engine/"),
    "formats/": (*BASE, "formats/"),
    "hub/": (*BASE, "formats/", "hub/"),
    "data/": (*BASE, "data/"),
    "lora/": (*SEEN_BY_MODELS, "lora/"),
    "models/": (*SEEN_BY_MODELS, *LIBRARIES, "models/"),
    **{name: (*SEEN_BY_WORKFLOWS, *WORKFLOWS[: at + 1]) for at, name in enumerate(WORKFLOWS)},
    "tools/": (*SEEN_BY_WORKFLOWS, *WORKFLOWS, "tools/"),
}
WITHOUT_TORCH = (*BASE, "formats/", "hub/", "data/")
FAMILIES = "models/llm_asr/families/"
# All that the rest may know of the families.
FAMILY_INTERFACE = tuple(f"{FAMILIES}{name}.h" for name in ("family", "naming", "registry"))


def violations(name: str, text: str) -> Iterator[str]:
    allowed = next((value for prefix, value in ALLOWED.items() if name.startswith(prefix)), None)
    if allowed is None:
        yield f"{name} is in a folder that has no place in tools/lint/includes.py"
        return
    for quote, target in re.findall(r'^#include ([<"])(.+?)[>"]', text, re.MULTILINE):
        upward = quote == '"' and not target.startswith(allowed)
        torch = name.startswith(WITHOUT_TORCH) and target.startswith(("ATen/", "c10/", "torch/"))
        of_one_family = target.startswith(FAMILIES) and target not in FAMILY_INTERFACE
        if upward or torch or (of_one_family and not name.startswith(FAMILIES)):
            yield f"{name} must not include {target}"


def main() -> None:
    found = [
        message
        for folder in ("kernels", "engine", *LIBRARIES, "models", "workflows", "tools")
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".h", ".cpp", ".cu", ".cuh")
        for message in violations(str(path.relative_to(ROOT)), path.read_text())
    ]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
