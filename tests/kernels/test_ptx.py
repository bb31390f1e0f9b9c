"""What nvcc makes of the kernels."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tools.harness.runs import ROOT

pytestmark = pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")
# The sum of the blocks' parts moves next to nothing.
NARROW = ("total_kernel",)
ONLY_READS = ("15quantise_kernel", "dweight_kernel", "sum_rows_")
ONLY_WRITES = ("dequantise_kernel",)


@pytest.mark.parametrize(
    "source", sorted((ROOT / "kernels").glob("*.cu")), ids=lambda path: path.stem
)
def test_kernels_move_16_bytes_at_once_with_no_stack_and_no_atomics(
    source: Path, tmp_path: Path
) -> None:
    words = ["nvcc", "-std=c++20", "-arch=sm_90", "-DSHARDVOX_WITH_CUDA=1", f"-I{ROOT}", "-ptx"]
    subprocess.run([*words, source, "-o", tmp_path / "kernels.ptx"], check=True)
    ptx = (tmp_path / "kernels.ptx").read_text()
    assert not re.search(r"\b(atom|red)\.|\.local\b", ptx)
    kernels = {body.split("(")[0]: body for body in ptx.split(".entry ")[1:]}
    wide = {
        name: body
        for name, body in kernels.items()
        if "ILi1E" not in name and not any(word in name for word in NARROW)
    }
    assert kernels
    assert wide or all(any(word in name for word in NARROW) for name in kernels)
    for name, body in wide.items():
        for access, exempt in (("ld", ONLY_WRITES), ("st", ONLY_READS)):
            if not any(word in name for word in exempt):
                assert re.search(rf"\b{access}\.global(\.nc)?\.(v4\.[fub]32|v2\.[ub]64)", body), (
                    name,
                    access,
                )
