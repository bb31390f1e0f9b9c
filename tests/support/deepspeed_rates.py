"""Under torchrun: FILE STEPS. Replaces a list of DeepSpeed configs by the rates of their steps."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist


def rates_of(config: dict, steps: int) -> list[float]:
    import deepspeed

    config["optimizer"]["params"]["torch_adam"] = True
    model = torch.nn.Linear(3, 1)
    engine = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config={"train_batch_size": 1, **config}
    )[0]
    rates = []
    for _ in range(steps):
        engine.backward(engine(torch.ones(3)).sum())
        rates += engine.get_lr()
        engine.step()
    return rates


if __name__ == "__main__":
    dist.init_process_group("gloo")
    file = Path(sys.argv[1])
    configs = json.loads(file.read_text())
    file.write_text(json.dumps([rates_of(config, int(sys.argv[2])) for config in configs]))
    os._exit(0)  # Gloo's destructor can deadlock on the GIL
