"""The bundle, in a tree that has a shell, Python and PyTorch's wheel, and nothing else."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.conftest import made_once
from tests.support.bare_tree import TORCH, BareTree
from tests.support.dry_gpu import needs_dry_gpu
from tools.harness import dry_gpu
from tools.harness.runs import ROOT

pytestmark = pytest.mark.reference


@pytest.fixture(scope="module")
def archive(tmp_path_factory: pytest.TempPathFactory) -> Path:
    def pack(folder: Path) -> None:
        words = [sys.executable, "-m", "tools.bundle.pack", folder / "bundle.tar.gz"]
        subprocess.run(words, cwd=ROOT, check=True)

    return made_once(tmp_path_factory, "bundle", pack) / "bundle.tar.gz"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_gpu_check_passes_on_the_cpu_with_no_root_no_network_and_no_packages(
    archive: Path, tmp_path: Path
) -> None:
    tree = BareTree(tmp_path / "tree")
    with tarfile.open(archive) as tar:
        tar.extractall(tree.root / "tmp")
    tree.mount(TORCH, "/opt/torch")
    tree.mount(TORCH.parent / "nvidia", "/opt/nvidia")
    result = tree.run("SHARDVOX_TORCH=/opt/torch shardvox/bin/gpu-check --device cpu")
    print(result.stdout)
    assert result.stdout.count("| passed |") == 23
    assert result.stdout.count("| not run |") == 9  # the peers' races, and compute-sanitizer


@needs_dry_gpu
@pytest.mark.parametrize(("sm", "gpus", "only", "checks"), [(90, 2, "", 17), (75, 1, "Stage 3", 4)])
def test_gpu_check_passes_on_the_dry_gpu_as_it_computes(
    archive: Path, tmp_path: Path, sm: int, gpus: int, only: str, checks: int
) -> None:
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path)
    words = dry_gpu.environment(tmp_path / "gpu", computes=1, sm=sm, count=gpus)
    words.append(f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}")
    words += [str(tmp_path / "shardvox/bin/gpu-check"), "--results-only", f"--only={only}"]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("| passed |") == checks, result.stdout
    assert "| not run |" not in result.stdout
