"""Under torchrun: TOY OUT. Trains with DeepSpeed in several ways, and saves halfway."""

import json
import os
import sys
import tomllib
from pathlib import Path

import torch
import torch.distributed as dist

from tools.peers import peer_train

SAVED, STEPS = 3, 6
# The recipe, the stage, and whether it computes in bf16.
RUNS = [
    ("full", 0, False),
    ("lora", 1, False),
    ("full", 2, False),
    ("lora", 3, False),
    ("full", 3, False),
    ("full", 2, True),
]


def folder_of(recipe: str, stage: int, bf16: bool) -> str:
    return f"{recipe}-{stage}{'-bf16' * bf16}"


def run(toy: Path, out: Path, recipe: str, stage: int, bf16: bool) -> None:
    import deepspeed

    config = tomllib.loads((toy / f"{recipe}.toml").read_text())
    config["train"]["max_steps"] = STEPS
    model = peer_train.SpeechLlm(toy, config, "packed", "zero3")
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    # Stage 0 is given them all, as the trainers do. The others have groups of odd sizes.
    groups = [trainable[:3], trainable[3:]] if stage else [list(model.parameters())]
    adam = {key: config["optim"][key] for key in ("lr", "betas", "eps", "weight_decay")}
    optimizer = torch.optim.AdamW([{"params": group} for group in groups], **adam)
    options = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": config["train"]["clip_norm"],
        "bf16": {"enabled": bf16},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1e6, "sub_group_size": 5e4},
    }
    if stage == 1:
        options["zero_optimization"]["parameter_alignment"] = True
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=options)[0]
    rank, ranks, losses = dist.get_rank(), dist.get_world_size(), []
    for batch in peer_train.read_steps(toy, config, 0, torch.device("cpu")):
        loss = engine(batch[rank::ranks]) * ranks / sum(len(each.answer) for each in batch)
        engine.backward(loss)
        engine.step()
        dist.all_reduce(total := loss.detach().clone())
        losses.append(total.item() / ranks)
        if len(losses) == SAVED:
            engine.save_checkpoint(out)
    if rank == 0:
        (out / "losses.json").write_text(json.dumps(losses))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for case in RUNS:
        run(Path(sys.argv[1]), Path(sys.argv[2]) / folder_of(*case), *case)
    dist.barrier()
    os._exit(0)  # Gloo's destructor can deadlock on the GIL
