"""A file tree with a shell, Python and the C and C++ runtimes, and no other package."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

TORCH = Path(find_spec("torch").origin).parent
NOBODY = 65534


class BareTree:
    """Commands run in its /tmp, with no root and no network. Making one needs root."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.mounts = {folder: Path(folder) for folder in ("/proc", "/dev", "/sys")}
        (root / "tmp").mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        (root / "etc").mkdir()
        (root / "etc/passwd").write_text(f"nobody:x:{NOBODY}:{NOBODY}::/tmp:/bin/sh\n")

        python = Path(sys.executable).resolve()
        tools = [shutil.which(name) for name in ("sh", "dirname", "readlink")]
        for tool in tools:
            self.copy(tool, f"bin/{Path(tool).name}")
        self.copy(python, python)
        (root / "bin/python3").symlink_to(python)
        stdlib = Path(sysconfig.get_path("stdlib"))
        shutil.copytree(
            stdlib, self.path(stdlib), ignore=shutil.ignore_patterns("site-packages", "test")
        )

        programs = [python, find_spec("_ctypes").origin, *tools, TORCH / "lib/libtorch_cpu.so"]
        listed = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))
        libraries = {Path(path) for path in listed if "site-packages" not in path}
        libc = next(path for path in libraries if path.name == "libc.so.6")
        # Every manylinux system has these too.
        libraries |= {
            libc.with_name(name) for name in ("libresolv.so.2", "libutil.so.1", "libz.so.1")
        }
        for library in libraries:
            self.copy(library, library)

    def path(self, inside: Path | str) -> Path:
        return self.root / str(inside).lstrip("/")

    def copy(self, file: Path | str, inside: Path | str) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, self.path(inside))

    def mount(self, folder: Path, inside: str) -> None:
        self.mounts[inside] = folder

    def run(self, script: str) -> subprocess.CompletedProcess[str]:
        lines = ["ip link set lo up"]
        for inside, folder in self.mounts.items():
            self.path(inside).mkdir(parents=True, exist_ok=True)
            lines.append(shlex.join(["mount", "--rbind", str(folder), str(self.path(inside))]))
        enter = ["env", "-i", "PATH=/bin", "HOME=/tmp", shutil.which("chroot")]
        enter += [f"--userspec={NOBODY}:{NOBODY}", str(self.root)]
        lines.append(shlex.join(["exec", *enter, "/bin/sh", "-ec", f"cd /tmp\n{script}"]))
        words = ["unshare", "--mount", "--net", "sh", "-ec", "\n".join(lines)]
        result = subprocess.run(words, capture_output=True, text=True, timeout=900)
        assert result.returncode == 0, result.stdout + result.stderr
        return result
