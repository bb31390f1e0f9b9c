"""Many manifests in one start of the program, since a start takes longer than reading them."""

import json
from pathlib import Path
from typing import Any

from tests.support.harness import Word, shardvox, train

ONE_EPOCH = ["train.epochs=1", "train.max_steps=1000000"]


def check(*words: Word, **options: Any) -> dict[str, Any]:
    """The report of `check-data`."""
    return json.loads(shardvox("check-data", *words, "--json", **options).stdout)


def losses_of_each(config: Path, out: Path, *manifests: Path) -> list[float]:
    """The untrained model's loss on each utterance, in order."""
    data = f"data.train={json.dumps([str(path) for path in manifests], ensure_ascii=False)}"
    one_at_a_time = ["data.batch_size=1", "data.shuffle=false"]
    return train(config, out, data, *one_at_a_time, *ONE_EPOCH, "optim.lr=0").losses
