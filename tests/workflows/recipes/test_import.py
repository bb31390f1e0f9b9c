import json
import tomllib
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml
from torch.optim import lr_scheduler

from tests.support.families import write_funasr_layout
from tests.support.harness import refused, shardvox, train
from tests.support.recipes import (
    FUNASR,
    OSUM,
    STEPS,
    WENET,
    imported,
    imported_rates,
    their_rates,
    toy_in_place,
)

# The recipes warm up for longer than the toy's epochs last.
ONE_STEP = ["train.max_steps=100000", "train.max_steps=1"]


def settings_of(config: Path) -> dict:
    return tomllib.loads(config.read_text())


def lacking(config: Path) -> str:
    return config.read_text().split("The run will differ")[1].split("no effect")[0]


def dotted_keys(tree: dict, start: str = "") -> Iterator[str]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from dotted_keys(value, f"{start}{key}.")
        else:
            yield start + key


@pytest.mark.parametrize("recipe", [FUNASR, WENET, OSUM], ids=["FunASR", "WeNet", "OSUM"])
def test_every_key_is_accounted_for_and_an_unknown_one_is_flagged(
    tmp_path: Path, recipe: str
) -> None:
    config = imported(tmp_path, recipe + '"new\\nkey = 1": 2\n')
    comments = " ".join(line.partition("#")[2] for line in config.read_text().splitlines())
    words = {word.strip(",:") for word in comments.split()}
    assert set(dotted_keys(yaml.safe_load(recipe))) <= words
    assert lacking(config).count("does not know") == 1
    assert "key" not in settings_of(config)


def test_a_funasr_recipe_with_overrides_and_references(toy: Path, tmp_path: Path) -> None:
    words = ["++optim_conf.lr=2e-4", "+seed=${train_conf.max_epoch}", "--gpus", "8"]
    words += ["++output_dir=exp/${optim}: a", "++valid_data_set_list=dev.jsonl"]
    config = imported(tmp_path, FUNASR, *words)
    found = settings_of(config)
    assert found["model"] == {
        "encoder": "openai/whisper-large-v3",
        "decoder": "Qwen/Qwen2-7B",
        "encoder_window": "exact",
        "prompt": "chatml",
        "projector": {"kind": "transformer", "stack": 2, "layers": 1},
        "freeze": ["decoder", "encoder"],
    }
    assert found["data"]["batch_seconds"] == 9 * 2 * 8
    assert found["optim"] == {"kind": "adamw", "lr": 2e-4, "weight_decay": 0.01}
    assert (found["seed"], found["output_dir"]) == (15, str(tmp_path / "exp/adamw: a"))
    assert found["valid"]["every_steps"] == 1000
    assert "audio_adaptor_conf.dropout_rate = 0.1" in lacking(config)
    data = [f"data.valid={toy / 'few.jsonl'}", *ONE_STEP]
    assert train(config, tmp_path / "run", *toy_in_place(toy), *data).validations


def test_deepspeeds_file_decides_what_it_does_in_funasr(tmp_path: Path) -> None:
    unused = {"train_batch_size": 5, "scheduler": {"type": "WarmupLR"}}
    (tmp_path / "ds.json").write_text(json.dumps({"gradient_accumulation_steps": 3, **unused}))
    words = ["++train_conf.use_deepspeed=true", "++train_conf.deepspeed_config=ds.json"]
    found = settings_of(imported(tmp_path, FUNASR, *words, "schedule.warmup_steps=7"))
    assert found["data"] == {"batch_seconds": 9 * 3}
    assert "clip_norm" not in found["train"]
    assert found["schedule"] == {"kind": "warmuplr", "warmup_steps": 7}


def test_a_funasr_command_with_no_file_takes_the_models_own(
    speech_llms: dict, tmp_path: Path
) -> None:
    write_funasr_layout(speech_llms["fun_asr_nano"], model := tmp_path / "nano")
    words = [f"++model={model}", "++llm_conf.use_lora=true", "++lora_only=true"]
    words += [f"++train_data_set_list={speech_llms['fun_asr_nano'] / 'short.jsonl'}"]
    (config := tmp_path / "run.toml").write_text(shardvox("import", *words).stdout)
    found = settings_of(config)
    assert found["model"] == {"pretrained": str(model), "freeze": ["*"]}
    assert found["lora"]["targets"] == ["q_proj", "v_proj"]
    assert (train(config, tmp_path / "run", *ONE_STEP).final / "adapter").exists()


def test_a_wenet_recipe_with_its_flags(whispers: dict, tmp_path: Path) -> None:
    deepspeed = {
        "gradient_clipping": 3,
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": 1},
    }
    (tmp_path / "ds.json").write_text(json.dumps(deepspeed))
    folder = whispers["turbo"]
    words = ["--train_engine", "deepspeed", "--deepspeed_config", "ds.json", "--pin_memory"]
    words += ["--train_data", folder / "clips.jsonl", "--model_dir=2024", "--gpus=2"]
    words += ["--use_lora", "True", "--lora_modules", "encoder.encoders,decoder.decoders"]
    words += ["--lora_list", "linear_q", "--only_optimize_lora", "True", "data.language=en"]
    words += ["--override_config", "optim_conf.lr 0.001"]
    config = imported(tmp_path, WENET, *words)
    found = settings_of(config)
    assert found["model"] == {"pretrained": "openai/whisper-large-v3", "freeze": ["*"]}
    assert found["lora"]["targets"] == [
        "encoder.self_attn.q_proj",
        "decoder.self_attn.q_proj",
        "decoder.encoder_attn.q_proj",
    ]
    assert (found["data"]["batch_seconds"], found["data"]["max_seconds"]) == (120 * 4 * 2, 30)
    assert (found["train"]["clip_norm"], found["train"]["precision"]) == (3, "bf16")
    assert (found["optim"]["lr"], found["output_dir"]) == (1e-3, str(tmp_path / "2024"))
    assert found["augment"]["speeds"] == [0.9, 1, 1.1]
    assert found["augment"]["time_mask_frames"] == 40
    assert found["checkpoint"]["final"] == "last"
    for flagged in ("ctc_weight", "spec_sub"):
        assert flagged in lacking(config)
    assert "lsm_weight" not in lacking(config)
    stand_in = [f"model.pretrained={folder / 'model'}", *ONE_STEP]
    assert train(config, tmp_path / "run", *stand_in).steps


@pytest.mark.parametrize(
    ("words", "trained"),
    [
        ([], {"encoder", "projector"}),
        (["++fire_module=llm"], {"decoder"}),
        (["++fire_module=link_and_encoder_and_lora", "++use_lora=false"], None),
    ],
)
def test_an_osum_recipe_trains_what_it_names(
    toy: Path, tmp_path: Path, words: list[str], trained: set[str] | None
) -> None:
    config = imported(tmp_path, OSUM, *words)
    assert settings_of(config)["model"]["encoder"] == "openai/whisper-medium"
    if trained is None:
        assert settings_of(config)["model"]["freeze"] == []
        return
    stand_ins = [*toy_in_place(toy), "model.projector.hidden=9", "model.allow_missing=projector"]
    run = train(config, tmp_path / "run", *stand_ins, *ONE_STEP)
    header = (run.checkpoint(1) / "rank-00000.safetensors").read_bytes()
    scopes = ("encoder", "projector", "decoder")
    assert {scope for scope in scopes if f'"mean/{scope}.'.encode() in header} == trained


@pytest.mark.parametrize(
    ("name", "theirs", "options"),
    [
        ("steplr", "StepLR", {"step_size": 3, "gamma": 0.5}),
        ("multisteplr", "MultiStepLR", {"milestones": [2, 7]}),
        ("exponentiallr", "ExponentialLR", {"gamma": 0.9}),
        ("CosineAnnealingLR", None, {"T_max": STEPS, "eta_min": 1e-5}),
        ("CosineAnnealingWarmRestarts", None, {"T_0": 3, "T_mult": 2, "eta_min": 1e-5}),
        ("cycliclr", "CyclicLR", {"base_lr": 1e-5, "max_lr": 3e-4, "step_size_up": 3}),
        ("onecyclelr", "OneCycleLR", {"max_lr": 3e-4, "total_steps": 20}),
    ],
)
def test_a_schedule_gives_pytorchs_rates(
    toy: Path, tmp_path: Path, name: str, theirs: str | None, options: dict
) -> None:
    expected = their_rates(getattr(lr_scheduler, theirs or name), options)
    assert imported_rates(toy, tmp_path, name, options) == pytest.approx(expected, rel=1e-6)


def test_a_hold_and_a_power_follow_their_formula(toy: Path, tmp_path: Path) -> None:
    options = {"max_steps": 11, "warmup_steps": 3, "hold_steps": 2, "decay_rate": 1, "min_lr": 2e-5}
    shares = [1 / 4, 2 / 4, 3 / 4, 1, 1, 1, *(3 / step for step in range(4, 10)), 0.2, 0.2]
    rates = imported_rates(toy, tmp_path, "NoamHoldAnnealing", options)
    assert rates == pytest.approx([1e-4 * share for share in shares], rel=1e-6)


@pytest.mark.parametrize(
    ("recipe", "word", "saying"),
    [
        (FUNASR, "++model=Paraformer", "Shardvox builds FunASRNano"),
        (FUNASR, "++audio_adaptor=QFormer", "no Q-Former"),
        (FUNASR, "++audio_encoder=iic/SenseVoiceSmall", "give model.encoder"),
        (FUNASR, "++seed=${nothing.here}", "refers to nothing"),
        (FUNASR, "++seed=${seed}", "circle"),
        (FUNASR, "++dataset_conf.batch_size=many", "dataset_conf.batch_size"),
        (FUNASR, "model.encodr=x", "has no key model.encodr"),
        (FUNASR + "optim: adam\n", "--gpus=1", "optim is given twice"),
        (WENET, "++encoder_conf.input_layer=conv2d", "own convolutions"),
        (WENET, "++model=asr_model", "no CTC or transducer"),
        (OSUM, "++adapter_type=lyz", "gxl"),
        ("a: &a [*a]\n", "--gpus=1", "too deeply nested"),
        ("", "--gpus=1", "holds no YAML keys"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_cannot_be_built_or_read_is_refused_with_its_cause(
    tmp_path: Path, recipe: str, word: str, saying: str
) -> None:
    (tmp_path / "recipe.yaml").write_text(recipe)
    refused("import", tmp_path / "recipe.yaml", word, saying=saying)


def test_training_on_a_recipe_points_to_import(tmp_path: Path) -> None:
    (tmp_path / "recipe.yaml").write_text(FUNASR)
    refused("train", tmp_path / "recipe.yaml", saying="shardvox import")


def test_no_secret_is_printed(tmp_path: Path) -> None:
    recipe, secret = tmp_path / "recipe.yaml", "0123456789abcdef"
    recipe.write_text(FUNASR)
    words = ["import", recipe, "++train_conf.use_wandb=true"]
    for key in ("train_conf.wandb_token", "train_conf.wandb_api_key", "hub_password"):
        result = shardvox(*words, f"++{key}=${{oc.env:KEY}}", env={"KEY": secret})
        assert key in result.stdout
        assert secret not in result.stdout + result.stderr
    for command in (["import", recipe], ["init", tmp_path, tmp_path / "train.csv"]):
        for key in ("checkpoint.mirror", "model.from"):
            remote = f"{key}=:s3,secret_access_key={secret}:bucket/run"
            assert secret not in refused(*command, remote, saying="with no parameters")
