"""scikit-build-core and then auditwheel, so that `pip install URL` gets the whole wheel too."""

import subprocess
import sys
import tempfile
from pathlib import Path

from auditwheel.wheeltools import InWheel
from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

PROGRAM = "shardvox/bin/shardvox"
# A process may hold only one of each, so they come from PyTorch's and Open MPI's wheels.
FROM_OTHER_WHEELS = ["libtorch*", "libc10*", "libgomp*", "libcudart*", "libnccl*", "libmpi*"]
SITE_PACKAGES = "$ORIGIN/../.."
SEARCH_PATH = [
    "$ORIGIN/../lib",
    f"{SITE_PACKAGES}/shardvox.libs",
    f"{SITE_PACKAGES}/torch/lib",
    f"{SITE_PACKAGES}/nvidia/cu13/lib",
    f"{SITE_PACKAGES}/nvidia/nccl/lib",
    f"{SITE_PACKAGES}/../..",  # the environment's lib/, where Open MPI's wheel installs
]


def add_libraries(wheel: Path, folder: Path) -> Path:
    excluded = [f"--exclude={pattern}" for pattern in FROM_OTHER_WHEELS]
    repair = [sys.executable, "-m", "auditwheel", "repair", "--zip-compression-level=0"]
    subprocess.run([*repair, *excluded, f"--wheel-dir={folder}", wheel], check=True)
    (repaired,) = folder.iterdir()
    return repaired


def set_search_path(wheel: Path, result: Path) -> None:
    """As a RUNPATH, unlike auditwheel's, so that a site's MPI on LD_LIBRARY_PATH comes first."""
    with InWheel(wheel, result) as unpacked:
        words = ["patchelf", "--set-rpath", ":".join(SEARCH_PATH), str(unpacked / PROGRAM)]
        subprocess.run(words, check=True)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as work:
        bare = Path(work) / build.build_wheel(work, config_settings, metadata_directory)
        repaired = add_libraries(bare, Path(work) / "repaired")
        set_search_path(repaired, Path(wheel_directory).absolute() / repaired.name)
    return repaired.name
