"""The real program on the dry GPU."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.harness import TIMEOUT, Run, Word
from tools.harness import dry_gpu
from tools.harness.runs import Figures, mpirun

needs_dry_gpu = pytest.mark.skipif(not dry_gpu.LIBRARY.exists(), reason="built without CUDA")
ADAPTERS = ["lora.rank=4", "lora.dropout=0.1", "lora.targets=all-linear,encoder.all-linear"]


@dataclass
class DryGpu:
    folder: Path
    runs: int = 0

    def shardvox(
        self, *words: Word, launcher: list[str] | None = None, status: int = 0, **options: int
    ) -> subprocess.CompletedProcess[str]:
        self.runs += 1
        prefix = [*(launcher or []), *dry_gpu.environment(self.last, **options)]
        result = subprocess.run(
            [*prefix, "shardvox", *map(str, words)], capture_output=True, text=True, timeout=TIMEOUT
        )
        assert result.returncode == status, result.stderr
        return result

    def train(self, config: Path, *settings: str, ranks: int = 1, **options: int) -> Run:
        out = self.folder / f"run-{self.runs}"
        words = ["train", config, f"output_dir={out}", *settings]
        launcher = mpirun(ranks, TIMEOUT) if ranks > 1 else []
        return Run(out, self.shardvox(*words, launcher=launcher, **options).stderr)

    @property
    def last(self) -> Path:
        return self.folder / f"gpu-{self.runs}"

    @property
    def totals(self) -> Figures:
        """What rank 0 did in the last job."""
        return json.loads((self.last / "totals-0.jsonl").read_text())
