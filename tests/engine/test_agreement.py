"""Training computes what transformers, PEFT and PyTorch compute, however it is laid out."""

import json
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from tests.conftest import made_once
from tests.support import pytorch
from tests.support.harness import edit_json, near, rows_of, train, write_manifest
from tools.harness import mixes
from tools.harness.runs import run_peer


@pytest.fixture
def peer(tmp_path_factory: pytest.TempPathFactory) -> Callable[[Path, int], dict]:
    """Its curve for a config and a batch size, which all workers share."""

    def curve(config: Path, batch: int) -> dict:
        def make(folder: Path) -> None:
            figures = run_peer(config, 1, f"--batch-size={batch}")
            (folder / "curve.json").write_text(json.dumps(figures))

        folder = made_once(tmp_path_factory, f"peer-{config.stem}-{batch}", make)
        return json.loads((folder / "curve.json").read_text())

    return curve


@pytest.mark.parametrize("ranks", [1, 2, 3, pytest.param(4, marks=pytest.mark.reference)])
@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize("recipe", ["lora", "full"])
def test_every_stage_and_rank_count_gives_the_peers_curve(
    toy: Path, tmp_path: Path, peer: Callable, recipe: str, stage: int, ranks: int
) -> None:
    config = toy / f"{recipe}.toml"
    layout = [f"zero.stage={stage}", "zero.bucket_elements=20000"]
    for name, batch, extra in (
        ("whole", 8, [f"zero.stage={stage}"]),
        ("micro", 8, [*layout, "data.micro_batch_seconds=14"]),
        ("sparse", 2, layout),  # more ranks than utterances
    ):
        if batch == 2 and ranks <= 2:
            continue
        run = train(config, tmp_path / name, f"data.batch_size={batch}", *extra, ranks=ranks)
        expected = peer(config, batch)
        assert run.losses == near(expected["loss"]), name
        assert run.column("grad_norm") == pytest.approx(expected["grad_norm"], rel=2e-3), name


@pytest.mark.reference
@pytest.mark.parametrize("seed", [1001, 1002, 1003])
def test_a_random_mix_of_features_gives_the_losses_of_one_plain_rank(
    toy: Path, tmp_path: Path, seed: int
) -> None:
    assert mixes.compare(toy, tmp_path, seed, layouts=2) <= 1e-4


def untie(toy: Path) -> None:
    weights = load_file(toy / "decoder/model.safetensors")
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].flip(0).contiguous()
    save_file(weights, toy / "decoder/model.safetensors", {"format": "pt"})
    edit_json(toy / "decoder/config.json", tie_word_embeddings=False)


@pytest.mark.parametrize(
    "case", ["encoder", "encoder_lora", "untied", "decay", "adam_groups", "projector", "adapters"]
)
def test_each_gradient_and_final_weight_is_pytorchs(
    own_toy: Path, tmp_path: Path, case: str
) -> None:
    torch.manual_seed(0)
    path = own_toy / ("lora.toml" if case == "adapters" else "full.toml")
    everything = ["encoder", "projector", "decoder"]
    freeze = {
        "encoder": [],
        "encoder_lora": everything,
        "adapters": everything,
        "projector": ["encoder", "decoder"],
    }.get(case, ["encoder"])
    # A larger eps keeps Adam from turning the rounding in a zero gradient into a full step.
    settings = [
        f"model.freeze={freeze}",
        "optim.eps=1e-5",
        "zero.stage=3",
        "zero.bucket_elements=20000",
    ]
    if case == "untied":
        untie(own_toy)
    model, config = pytorch.peer_model(path, freeze=freeze)
    if case == "encoder_lora":
        lora = LoraConfig(
            r=3, lora_alpha=5, target_modules=["q_proj", "v_proj", "fc1"], init_lora_weights=False
        )
        get_peft_model(model.encoder, lora).save_pretrained(own_toy / "encoder_lora")
        settings.append(f"lora.init_from={own_toy / 'encoder_lora'}")
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(
        trainable, lr=1e-2, eps=1e-5, weight_decay=0.3 * (case == "decay")
    )
    settings.append(f"optim.weight_decay={0.3 * (case == 'decay')}")
    if case == "adam_groups":
        groups = [
            {"params": model.projector.parameters(), "lr": 3e-3, "weight_decay": 0.1},
            {"params": model.decoder.parameters(), "lr": 0.25 * 1e-2},
        ]
        optimizer = torch.optim.Adam(groups, lr=1e-2, eps=1e-5, weight_decay=0.01)
        settings += [
            "optim.kind=adam",
            "optim.weight_decay=0.01",
            "optim.groups=[{match='*', lr_share=0.25}, "
            "{match='projector', lr=3e-3, weight_decay=0.1}]",
        ]
    losses, gradients, weights = pytorch.train_in_pytorch(model, own_toy, config, optimizer)

    run = train(path, tmp_path / "run", *settings, ranks=3)
    assert run.losses == near(losses)
    ours = pytorch.read_model(run.final)
    for name, weight in weights.items():
        assert pytorch.distance(ours[name], weight) < 1e-3, name

    ours = first_gradients(path, tmp_path / "first", *settings, "optim.kind=adamw")
    assert ours.keys() == gradients.keys()
    for name, gradient in gradients.items():
        assert pytorch.distance(ours[name], gradient) < 1e-3, name


def first_gradients(config: Path, out: Path, *settings: str) -> pytorch.Tensors:
    """With beta1 at 0 and no clipping, Adam's first moment is the gradient."""
    one_step = ["train.max_steps=1", "train.clip_norm=0", "optim.betas=[0, 0.9]"]
    return pytorch.read_checkpoint(
        train(config, out, *settings, *one_step, ranks=2).checkpoint(1), "mean"
    )


@pytest.mark.parametrize("recipe", ["lora", "full"])
def test_16_bit_gradients_point_the_way_of_fp32s(toy: Path, tmp_path: Path, recipe: str) -> None:
    settings = ["zero.stage=3", "data.micro_batch_seconds=20", "fp16.initial_scale_power=10"]
    settings += ["model.freeze=[]"] if recipe == "full" else []
    found = {
        kind: first_gradients(
            toy / f"{recipe}.toml", tmp_path / kind, f"train.precision={kind}", *settings
        )
        for kind in ("fp32", "bf16", "fp16")
    }
    for kind in ("bf16", "fp16"):
        cosines = {
            name: torch.cosine_similarity(
                found[kind][name].flatten(), exact.flatten(), 0, 1e-20
            ).item()
            for name, exact in found["fp32"].items()
        }
        print(kind, min(cosines.values()))
        assert all(cosine >= 0.99 for cosine in cosines.values()), cosines


def test_only_fp16_scales_the_loss_and_it_unscales_before_clipping(
    toy: Path, tmp_path: Path
) -> None:
    runs = {
        kind: train(
            toy / "full.toml",
            tmp_path / kind,
            f"train.precision={kind}",
            "fp16.loss_scale=1024",
            "optim.lr=1e-3",
            ranks=2,
        )
        for kind in ("fp32", "bf16", "fp16")
    }
    for kind in ("bf16", "fp16"):
        assert runs[kind].column("grad_norm") == pytest.approx(
            runs["fp32"].column("grad_norm"), rel=0.05
        )
    assert runs["fp16"].column("loss_scale") == [1024] * 6
    assert "loss_scale" not in runs["bf16"].steps[0]


def test_dropout_and_new_weights_do_not_depend_on_the_layout(toy: Path, tmp_path: Path) -> None:
    config = toy / "full.toml"
    settings = [
        "model.init=[]",
        "model.freeze=encoder,decoder",
        "data.shuffle=true",
        "lora.targets=all-linear,encoder.v_proj",
    ]
    alone = train(config, tmp_path / "alone", *settings, "lora.dropout=0.3", "zero.stage=0")
    split = train(
        config,
        tmp_path / "split",
        *settings,
        "lora.dropout=0.3",
        "zero.stage=3",
        "data.micro_batch_seconds=9",
        ranks=3,
    )
    assert split.losses == near(alone.losses)
    assert train(config, tmp_path / "without", *settings).losses != near(alone.losses, 1e-3)


@pytest.mark.parametrize("batching", ["data.batch_size=4", "data.batch_seconds=25"])
def test_each_epoch_scores_every_transcript_and_stop_token_once(
    own_toy: Path, tmp_path: Path, batching: str
) -> None:
    edit_json(own_toy / "decoder/config.json", pad_token_id=0)  # the stop token too
    config = own_toy / "lora.toml"
    config.write_text(
        config.read_text().replace("max_steps = 6", "epochs = 2").replace("batch_size = 8", "")
    )
    rows = rows_of(own_toy / "few.jsonl")
    rows[0]["target"] += "<|endoftext|>"
    manifest = write_manifest(tmp_path / "train.jsonl", rows)
    run = train(
        config, tmp_path / "run", f"data.train={manifest}", "data.shuffle=true", batching, ranks=4
    )

    tokenizer = pytorch.Tokenizer.from_file(str(own_toy / "decoder/tokenizer.json"))
    tokenizer.encode_special_tokens = True
    labels = sum(len(tokenizer.encode(row["target"]).ids) + 1 for row in rows)
    assert set(run.column("epoch")) == {1, 2}
    for epoch in (1, 2):
        assert sum(line["labels"] for line in run.steps if line["epoch"] == epoch) == labels
