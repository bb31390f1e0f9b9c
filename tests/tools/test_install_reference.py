"""The installed program and package, away from the checkout."""

import hashlib
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.harness import Run, near, shardvox, train
from tools.harness.runs import ROOT, mpirun, run_quietly

pytestmark = pytest.mark.reference

# The SHA-256 of examples/regression/main.cpp at 394f51f. Users' programs began as copies of it, so
# keep that text building here if the example ever changes.
RELEASED_EXAMPLE = "6d38b977ddfce203ed3dc2ede4a95471722a55c7c8e7c3479f68e657002635bb"


def test_the_archive_trains_and_the_released_example_builds_against_it(
    toy: Path, tmp_path: Path
) -> None:
    build = Path(shutil.which("shardvox")).parents[1]
    run_quietly(["cpack", "--config", str(build / "CPackConfig.cmake"), "-B", str(tmp_path)])
    with tarfile.open(next(tmp_path.glob("shardvox-*.tar.gz"))) as tar:
        tar.extractall(tmp_path / "unpacked")
    (prefix,) = (tmp_path / "unpacked").iterdir()
    assert (prefix / "share/shardvox/LICENSE").exists()
    assert (prefix / "share/shardvox/configs/demo.toml").exists()
    assert not [file for file in prefix.rglob("*.cmake") if f"{ROOT}/" in file.read_text()]
    assert str(build) not in run_quietly(["readelf", "-d", str(prefix / "bin/shardvox")])

    env = {"PATH": f"{prefix / 'bin'}:/usr/bin:/bin"}
    run = train(toy / "lora.toml", tmp_path / "run", ranks=2, env=env)
    assert shardvox("transcribe", run.final, toy / "audio/00000.wav", env=env).stdout

    installed = prefix / "include/shardvox"
    listed = (ROOT / "cmake/installed_headers.txt").read_text()
    offered = set(re.findall(r"^[^#\s]+$", listed, re.M))
    headers = {str(file.relative_to(installed)): file for file in installed.rglob("*.h")}
    included = {
        name
        for file in headers.values()
        for name in re.findall(r'^#include "(.+)"', file.read_text(), re.M)
    }
    assert set(headers) == offered | included

    example, out = prefix / "share/shardvox/examples/regression", tmp_path / "example"
    assert hashlib.sha256((example / "main.cpp").read_bytes()).hexdigest() == RELEASED_EXAMPLE
    run_quietly(
        ["cmake", "-S", str(example), "-B", str(out), "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"]
    )
    assert str(ROOT / "engine") not in run_quietly(["cmake", "--build", str(out), "--verbose"])
    for name, ranks, steps in (("a", 3, 10), ("a", 2, 300), ("b", 1, 10)):
        words = [
            *mpirun(ranks, 120),
            out / "regression",
            f"output_dir={name}",
            f"train.max_steps={steps}",
        ]
        subprocess.run(words, cwd=tmp_path, env={**os.environ, **env}, check=True)
    losses = Run(tmp_path / "a").losses
    assert losses[:10] == near(Run(tmp_path / "b").losses)
    assert len(losses) == 300
    assert sum(losses[-10:]) < 0.1 * sum(losses[:10])
