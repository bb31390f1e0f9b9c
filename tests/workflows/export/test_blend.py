"""`--blend`, against the same arithmetic on transformers' weights."""

import json
from pathlib import Path

import pytest
import torch
from peft import PeftModel

from tests.support.harness import Run, first_is_quick, refused, shardvox, train
from tests.support.whisper import Reference

SHARE = 0.3
TRAINED = {
    "whole weights": ["model.freeze=[]"],
    "adapters and biases": ["lora.rank=3", "lora.bias=lora_only"],
    "pissa": ["lora.rank=3", "lora.init=pissa"],
}


@pytest.mark.parametrize("trained", first_is_quick(TRAINED))
def test_a_blend_lies_between_the_result_and_its_base(
    whispers: dict, tmp_path: Path, trained: str
) -> None:
    folder = whispers["turbo"]
    run = train(folder / "run.toml", tmp_path / "run", *TRAINED[trained])
    shardvox("export", run.final, tmp_path / "whole", "--merge")
    shardvox("export", run.final, tmp_path / "blend", "--merge", f"--blend={SHARE}")
    base, whole = (
        Reference(path).model.state_dict() for path in (folder / "model", tmp_path / "whole")
    )
    expected = {name: whole[name].lerp(base[name], SHARE) for name in base}
    assert max((expected[name] - whole[name]).abs().max() for name in base) > 1e-3
    torch.testing.assert_close(Reference(tmp_path / "blend").model.state_dict(), expected)
    if trained != "whole weights":
        shardvox("export", run.final, tmp_path / "adapter", f"--blend={SHARE}")
        adapted = PeftModel.from_pretrained(Reference(folder / "model").model, tmp_path / "adapter")
        torch.testing.assert_close(adapted.merge_and_unload().state_dict(), expected)
    refused("export", tmp_path / "whole", tmp_path / "again", "--blend=0.5", saying="no changes")


def test_eval_tries_the_blend_that_export_writes(tuned: Run, toy: Path, tmp_path: Path) -> None:
    def heard(model: Path, *options: str) -> list[str]:
        shardvox("eval", model, toy / "held.jsonl", "--hypotheses", tmp_path / "out", *options)
        return [json.loads(line)["hypothesis"] for line in (tmp_path / "out").open()]

    log = shardvox("export", tuned.final, tmp_path / "blend", "--blend=0.5").stderr
    assert "leaves what has no base as it was trained: projector" in log
    assert heard(tmp_path / "blend") == heard(tuned.final, "--blend=0.5") != heard(tuned.final)
    for share in ("1.5", "nan", "half"):
        refused("eval", tuned.final, toy / "held.jsonl", "--blend", share, saying="from 0 to 1")
