"""The installed program and package, away from the checkout."""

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


def test_the_archive_trains_and_the_example_builds_against_it(toy: Path, tmp_path: Path) -> None:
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
    released = (ROOT / "tests/release/version_1/headers.txt").read_text().split()
    assert [name for name in released if not (installed / name).exists()] == []
    for header in installed.rglob("*.h"):
        for name in re.findall(r'^#include "(.+)"', header.read_text(), re.M):
            assert (installed / name).exists(), f"{header.name} needs {name}"

    example, out = prefix / "share/shardvox/examples/regression", tmp_path / "example"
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
