"""The bundle, in a tree that has a shell, Python and PyTorch's wheel, and nothing else."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tools.bench.runs import ROOT

pytestmark = [pytest.mark.reference, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]
MOUNT = """
set -e
tree=$1; shift
for folder in "$@"; do mkdir -p "$tree$folder"; mount --rbind "$folder" "$tree$folder"; done
exec env -i PATH=/bin SHARDVOX_TORCH="$1" "$(command -v chroot)" --userspec=65534:65534 "$tree" \\
  /bin/sh -c 'HOME=/tmp /tmp/shardvox/bin/gpu-check --device cpu'
"""


def place(tree: Path, path: Path | str, at: Path | str) -> None:
    target = tree / str(at).lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(path, target)


def test_gpu_check_passes_on_the_cpu_with_no_root_no_network_and_no_packages(
    tmp_path: Path,
) -> None:
    archive, tree = tmp_path / "bundle.tar.gz", tmp_path / "tree"
    subprocess.run([sys.executable, "-m", "tools.bundle.pack", archive], cwd=ROOT, check=True)
    with tarfile.open(archive) as tar:
        tar.extractall(tree / "tmp")
    (tree / "tmp").chmod(0o1777)

    python = Path(sys.executable).resolve()
    tools = [shutil.which(name) for name in ("sh", "dirname", "readlink")]
    for tool in tools:
        place(tree, tool, f"bin/{Path(tool).name}")
    place(tree, python, python)
    (tree / "bin/python3").symlink_to(python)
    torch = Path(find_spec("torch").origin).parent
    listed = subprocess.check_output(
        ["ldd", python, *tools, torch / "lib/libtorch_cpu.so"], text=True
    )
    libraries = {path for path in re.findall(r"(/\S+) \(0x", listed) if "site-packages" not in path}
    libc = next(Path(path) for path in libraries if Path(path).name == "libc.so.6")
    for library in {*libraries, libc.with_name("libresolv.so.2")}:
        place(tree, library, library)
    stdlib = Path(sysconfig.get_path("stdlib"))
    shutil.copytree(
        stdlib,
        tree / stdlib.relative_to("/"),
        ignore=shutil.ignore_patterns("site-packages", "test"),
    )

    mounts = [torch, torch.parent / "nvidia", "/proc", "/dev", "/sys"]
    loopback = ["unshare", "--mount", "--net", "sh", "-c", "ip link set lo up" + MOUNT, "sh"]
    result = subprocess.run([*loopback, tree, *mounts], capture_output=True, text=True, timeout=500)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("| passed |") == 11
    assert result.stdout.count("| not run |") == 9
