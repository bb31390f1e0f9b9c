"""The engine with a task that is not speech."""

import re
import subprocess
from pathlib import Path

from tests.support.harness import TIMEOUT, Run


def example(out: Path, *settings: str) -> subprocess.CompletedProcess[str]:
    words = ["shardvox-example", f"output_dir={out}", "train.max_steps=3", *settings]
    return subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT)


def test_its_records_and_messages_are_in_its_own_terms(tmp_path: Path) -> None:
    run = Run(tmp_path / "run", example(tmp_path / "run").stderr)
    assert run.column("points") == [64] * 3
    assert run.summary["points_per_second"] > 0
    assert "points/s" in run.log

    refusal = example(tmp_path / "other", "valid.patience=2").stderr
    assert "give the task a validation set" in refusal
    records = [(run.folder / name).read_text() for name in ("metrics.jsonl", "summary.json")]
    for text in (run.log, refusal, *records):
        assert not re.search(r"audio|utterance|data\.valid", text)
