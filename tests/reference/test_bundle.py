"""The bundle, in a tree that has a shell, Python and PyTorch's wheel, and nothing else."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.bare_tree import TORCH, BareTree
from tools.bench.runs import ROOT

pytestmark = [pytest.mark.reference, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]


def test_gpu_check_passes_on_the_cpu_with_no_root_no_network_and_no_packages(
    tmp_path: Path,
) -> None:
    archive, tree = tmp_path / "bundle.tar.gz", BareTree(tmp_path / "tree")
    subprocess.run([sys.executable, "-m", "tools.bundle.pack", archive], cwd=ROOT, check=True)
    with tarfile.open(archive) as tar:
        tar.extractall(tree.root / "tmp")
    tree.mount(TORCH, "/opt/torch")
    tree.mount(TORCH.parent / "nvidia", "/opt/nvidia")
    result = tree.run("SHARDVOX_TORCH=/opt/torch shardvox/bin/gpu-check --device cpu")
    print(result.stdout)
    assert result.stdout.count("| passed |") == 23
    assert result.stdout.count("| not run |") == 9  # the peers' races, and compute-sanitizer
