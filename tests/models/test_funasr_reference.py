"""Against the FunASR package itself, on small models with random weights."""

import json
import shutil
from pathlib import Path
from typing import Any

import pytest
import torch
import yaml

from tests.support.composed import DECODER_WIDTH, HIDDEN, STACK, WIDTH, Composed
from tests.support.families import FUNASR_CONFIG, randomise
from tests.support.harness import near, rows_of, shardvox, train, write_manifest
from tests.support.parity import assert_same_outputs
from tests.support.recipes import imported_rates, their_rates

pytestmark = pytest.mark.reference


def open_in_funasr(folder: Path) -> Any:
    from funasr import AutoModel

    return AutoModel(model=str(folder), device="cpu", disable_update=True, check_latest=False)


def write_nano(stand_in: Path, folder: Path) -> Path:
    """In the released layout, with weights that FunASR's own class made."""
    (text := folder / "Qwen3-0.6B").mkdir(parents=True)
    whole = json.loads((stand_in / "config.json").read_text())
    (text / "config.json").write_text(json.dumps(whole["text_config"]))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(stand_in / name, text)
    config = yaml.safe_load(FUNASR_CONFIG)
    config["llm_conf"]["init_param_path"] = str(text)
    config["frontend_conf"]["dither"] = 0.0
    config |= {
        "model_conf": {},
        "audio_encoder": "SenseVoiceEncoderSmall",
        "frontend": "WavFrontend",
        "tokenizer": "HuggingfaceTokenizer",
        "tokenizer_conf": {"init_param_path": "${llm_conf.init_param_path}"},
        "optim": "adamw",
        "optim_conf": {"lr": 1e-4},
        "scheduler": "warmuplr",
        "scheduler_conf": {"warmup_steps": 2},
        "dataset": "FunASR",
        "dataset_conf": {"index_ds": "FunASR", "batch_type": "example", "batch_size": 1},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    torch.save({}, folder / "model.pt")  # FunASR opens no folder without one
    randomise(model := open_in_funasr(folder).model)
    torch.save({"state_dict": model.state_dict()}, folder / "model.pt")
    return folder


def funasr_loss(folder: Path, manifest: Path) -> float:
    """Of one batch of the whole manifest, through FunASR's own data set."""
    from funasr.register import tables

    opened = open_in_funasr(folder)
    options = opened.kwargs
    data = tables.dataset_classes[options["dataset"]](
        str(manifest),
        frontend=options["frontend"],
        tokenizer=options["tokenizer"],
        **options["dataset_conf"],
    )
    with torch.no_grad():
        batch = data.collator([data[index] for index in range(len(data))])
        return opened.model.eval()(**batch)[0].item()


def test_an_imported_recipe_gives_funasrs_first_loss_and_funasr_loads_the_result(
    speech_llms: dict, tmp_path: Path
) -> None:
    from funasr.schedulers import scheduler_classes

    stand_in = speech_llms["fun_asr_nano"]
    model = write_nano(stand_in / "model", tmp_path / "nano")
    chats = []
    for row in rows_of(stand_in / "short.jsonl"):
        turns = {
            "system": "You are a helpful assistant.",
            "user": f"语音转写：<|startofspeech|>!{row['source']}<|endofspeech|>",
            "assistant": row["target"],
        }
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        chats.append({"messages": messages, "speech_length": 100, "text_length": 5})
    manifest = write_manifest(tmp_path / "train.jsonl", chats)
    words = [f"++model={model}", f"++train_data_set_list={manifest}", "--gpus=3"]
    words += ["++llm_conf.freeze=false", "++optim_conf.lr=1e-2"]
    (config := tmp_path / "run.toml").write_text(shardvox("import", *words).stdout)

    run = train(config, tmp_path / "run", "train.max_steps=4", ranks=2)
    assert run.losses[:1] == near([funasr_loss(model, manifest)])
    rates = their_rates(scheduler_classes["warmuplr"], {"warmup_steps": 2})[:4]
    assert run.column("lr") == pytest.approx([100 * rate for rate in rates])

    shardvox("export", run.final, tmp_path / "tuned", "--merge")
    next_loss = train(config, run.folder, "train.max_steps=5").losses[-1]
    assert next_loss < run.losses[0] - 0.5
    assert [next_loss] == near([funasr_loss(tmp_path / "tuned", manifest)])


@pytest.mark.filterwarnings("ignore:NoamLR")
@pytest.mark.parametrize(
    ("name", "options"),
    [("warmuplr", {"warmup_steps": 5}), ("noamlr", {"warmup_steps": 5, "model_size": 7})],
)
def test_a_schedule_gives_funasrs_rates(
    toy: Path, tmp_path: Path, name: str, options: dict
) -> None:
    from funasr.schedulers import scheduler_classes

    expected = their_rates(scheduler_classes[name], options)
    assert imported_rates(toy, tmp_path, name, options) == pytest.approx(expected, rel=1e-6)


def test_the_linear_schedule_gives_funasrs_rates(toy: Path, tmp_path: Path) -> None:
    from funasr.schedulers import scheduler_classes

    class TakesVerbose(torch.optim.lr_scheduler._LRScheduler):
        """FunASR's class passes `verbose` to its base, which PyTorch no longer takes."""

        def __init__(self, optimizer: Any, last_epoch: int, verbose: bool) -> None:
            super().__init__(optimizer, last_epoch)

    class Linear(scheduler_classes["custom_lambdalr"], TakesVerbose):
        pass

    options = {"warmup_steps": 4, "total_steps": 11}
    rates = imported_rates(toy, tmp_path, "custom_lambdalr", options)
    assert rates == pytest.approx(their_rates(Linear, options), rel=1e-6)


def test_funasrs_own_transformer_adaptor_loads(
    encoders: dict, speech_llms: dict, toy: Path, tmp_path: Path
) -> None:
    from funasr.models.llm_asr.adaptor import Transformer

    class OneUtterance(Transformer):
        stored_as = "audio_adaptor."

        def forward(self, states: torch.Tensor) -> torch.Tensor:
            return super().forward(states[None], torch.tensor([len(states)]))[0][0]

    adaptor = OneUtterance(STACK, WIDTH, DECODER_WIDTH, HIDDEN)
    reference = Composed(encoders["hubert"], "transformer", toy, tmp_path, adaptor)
    clips = speech_llms["qwen3_asr"] / "short.jsonl"
    run = train(reference.config, tmp_path / "run", f"data.train={clips}", "train.max_steps=0")
    assert_same_outputs(run.final, reference, rows_of(clips), tmp_path)
