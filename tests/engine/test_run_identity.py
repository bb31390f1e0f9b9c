"""A job goes on with a run, or calls it finished, only if it is a job of that run."""

import json
import re
import shutil
from pathlib import Path

import pytest
import soundfile
from safetensors.torch import load_file, save_file

from tests.support.harness import (
    LAST_STEP,
    Run,
    near,
    refused,
    rows_of,
    shardvox,
    train,
    write_manifest,
)

GO_ON = "checkpoint.on_change=keep_position"
# Another value for each key whose default does not suggest one, with any keys that it needs.
OTHER = {
    "deepspeed_config": ["${own}/deepspeed.json"],
    "augment.speeds": ["[0.9]"],
    "augment.noise": ["${toy}/held.jsonl"],
    "augment.rooms": ["${toy}/held.jsonl"],
    "augment.snr_db": ["[1,2]"],
    "augment.gain_db": ["[1,2]"],
    "augment.hotword_share": ["0.5", "model.prompt={hotwords} {audio}"],
    "checkpoint.best_by": ["accuracy"],
    "checkpoint.blend": ["0.5"],
    "checkpoint.final": ["average"],
    "data.train": ["${toy}/few.jsonl"],
    "data.valid": ["${own}/other.jsonl"],
    "data.valid_by_speaker": ["true", "data.valid_fraction=0.5"],
    "data.audio_root": ["${own}/quieter"],
    "data.language": ["en"],
    "data.trust_durations": ["true"],
    "data.channel": ["0"],
    "data.text_suffix": [".nl"],
    "data.clean": ["lowercase"],
    "data.ignore_columns": ["language"],
    "data.min_seconds": ["4"],
    "data.max_seconds": ["8"],
    "data.batch_size": ["3"],
    "data.batch_seconds": ["30", "data.batch_size=0"],
    "data.shuffle": ["true"],
    "decode.padding_seconds": ["1"],
    "lora.rank": ["2"],
    "lora.alpha": ["3"],
    "lora.dropout": ["0.3"],
    "lora.targets": ["encoder.q_proj"],
    "lora.modules": ["[{match='q_proj',alpha=3}]"],
    "lora.rslora": ["true"],
    "lora.lr_ratio": ["2"],
    "lora.init_from": ["${own}/adapter"],
    "model.pretrained": ["${toy}/encoder"],
    "model.encoder": ["${own}/encoder"],
    "model.decoder": ["${own}/decoder"],
    "model.encoder_window": ["30s"],
    "model.prompt": ["Say {audio}"],
    "model.stop_token": ["a"],
    "model.no_speech": ["true"],
    "model.cut_hotwords": ["true"],
    "model.symbols": ["[':']"],
    "schedule.first_share": ["0.5"],
    "model.untie_head": ["true"],
    "model.projector.layers": ["1"],
    "model.projector.heads": ["2"],
    "model.from": ["${tuned}"],
    "model.init": ["${own}/projector.safetensors"],
    "model.freeze": ["encoder"],
    "optim.betas": ["[0.8,0.9]"],
    "optim.groups": ["[{match='projector',lr=1e-3}]"],
    "schedule.kind": ["linear"],
    "schedule.milestones": ["[1]", "schedule.kind=step"],
    "score.normalize": ["lowercase"],
    "score.spellings": ["${toy}/encoder"],
    "train.max_steps": ["2"],
    "train.epochs": ["1"],
    "valid.patience": ["1"],
}
# These read the manifest as before, so the run is rightly found finished.
SAME_DATA = {
    *("data.time_unit", "data.allow_commands", "data.trust_durations"),
    *("data.allow_overlap", "data.text_suffix"),
}
# The job goes back to that checkpoint, which test_resume.py covers.
GOES_BACK = "checkpoint.resume_from"
NO_EFFECT = [
    *("device=cpu", "threads=1", "checkpoint.every_steps=1", "checkpoint.every_epochs=1"),
    *("checkpoint.every_minutes=1", "checkpoint.time_share=0.5", "checkpoint.keep_last=1"),
    *("checkpoint.snapshot=true", "checkpoint.on_change=restart_data", "checkpoint.mirror="),
    *("checkpoint.mirror_wait_seconds=1", "cuda.communicator=mpi", "cuda.deterministic=true"),
    *("data.index_dir=index", "data.max_bad_share=0.5", "data.micro_batch_seconds=9"),
    *("data.workers=1", "decode.batch_size=2", "model.allow_missing=projector"),
    *("model.allow_other_base=true", "rates.flops=1e9", "rates.memory=1e9", "rates.disk=1e9"),
    *("rates.within_host=1e9", "rates.between_hosts=1e9", "rates.host_memory=1e9"),
    *("rates.latency=1", "train.max_skipped_steps=1", "train.max_hours=1", "train.log_every=1"),
    *("train.timeout_seconds=200", "train.read_loss_late=true", "train.tensorboard=false"),
    *("train.trace=trace.json", "train.trace_steps=1", "train.recompute=true", "train.memory=auto"),
    *("train.recompute_units=decoder", "valid.at_start=false", "valid.gather=true", "zero.stage=3"),
    *("zero.shard_ranks=1", "zero.by_host=true", "zero.frozen_within_host=true", "zero.prefetch=0"),
    *("zero.resident_parameters=1MiB", "zero.bucket_elements=4096", "zero.reduce=library"),
    *("zero.reduce_in_fp32=true", "zero.unit_major=true", "zero.offload_optimizer=cpu"),
    *("zero.offload_parameters=cpu", "zero.offload_dir=.", "model.new_languages=Mboshi"),
]


def keys() -> list[tuple[str, str, str, str]]:
    """The name, default, meaning and effect of each."""
    row = r"^\| `(\S+)` \| `?(.*?)`? \| (.*) \| ([a-z ]+) \|$"
    return re.findall(row, shardvox("config").stdout, re.M)


def other_value(name: str, default: str, meaning: str) -> list[str]:
    if name in OTHER:
        return OTHER[name]
    if name.endswith("_column"):
        return ["other"]
    if "One of" in meaning:
        return [re.findall(r"`(\w+)`", meaning)[-1]]
    assert default, f"OTHER needs a value for {name}"
    value = json.loads(default)
    if isinstance(value, bool):
        return [json.dumps(not value)]
    if isinstance(value, int):
        return [str(value + 1)]
    return [str(value * 0.9 if value else 0.25)]


def copy_scaled(source: Path, target: Path) -> None:
    """A model's folder or a file of weights, with other values."""
    (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
    for file in target.glob("*.safetensors") if target.is_dir() else [target]:
        save_file(
            {name: value * 1.5 for name, value in load_file(file).items()}, file, {"format": "pt"}
        )


@pytest.fixture
def small_run(toy: Path, tmp_path: Path) -> list[str]:
    """The settings of a run of two epochs, with validation."""
    rows = [json.loads(line) for line in (toy / "train.jsonl").read_text().splitlines()[:9]]
    rows = [{**row, "target": row["target"].upper(), "language": "nl"} for row in rows]
    (tmp_path / "audio").symlink_to(toy / "audio")
    write_manifest(tmp_path / "train.jsonl", rows)
    return [
        f"data.train={tmp_path}/train.jsonl",
        f"data.valid={toy}/held.jsonl",
        "train.max_steps=3",
    ]


def test_on_a_finished_run_every_setting_is_refused_or_allowed_or_has_no_effect(
    toy: Path, tuned: Run, tmp_path: Path, small_run: list[str]
) -> None:
    for name in ("encoder", "decoder", "adapter", "projector.safetensors"):
        copy_scaled(toy / name, tmp_path / name)
    scheduler = {"type": "WarmupLR", "params": {"warmup_num_steps": 2}}
    (tmp_path / "deepspeed.json").write_text(json.dumps({"scheduler": scheduler}))
    write_manifest(tmp_path / "other.jsonl", rows_of(toy / "train.jsonl")[20:23])
    (tmp_path / "quieter/audio").mkdir(parents=True)
    for row in rows_of(tmp_path / "train.jsonl"):
        samples, rate = soundfile.read(row["source"])
        soundfile.write(tmp_path / "quieter/audio" / Path(row["source"]).name, samples / 2, rate)
    config = toy / "lora.toml"
    run = train(config, tmp_path / "run", *small_run, LAST_STEP)
    words = ["train", config, f"output_dir={run.folder}", *small_run, LAST_STEP]
    model = (run.final / "model.safetensors").read_bytes()

    by_effect: dict[str, set[str]] = {}
    for name, default, meaning, effect in keys():
        by_effect.setdefault(effect, set()).add(name)
        if effect in ("nothing", "precision") or name == GOES_BACK:
            continue
        value, *others = other_value(name, default, meaning)
        for mark, place in (("${toy}", toy), ("${own}", tmp_path), ("${tuned}", tuned.final)):
            value = value.replace(mark, str(place))
        is_idle = name in SAME_DATA or name.startswith("fp16.")
        shardvox(*words, f"{name}={value}", *others, status=0 if is_idle else 2)
    assert (run.final / "model.safetensors").read_bytes() == model

    assert by_effect["precision"] == {
        *("train.precision", "optim.moments", "cuda.tf32", "decode.merge_adapters")
    }
    assert by_effect["nothing"] == {"output_dir"} | {word.split("=")[0] for word in NO_EFFECT}
    assert "already finished" in shardvox(*words, *NO_EFFECT, cwd=tmp_path).stderr
    again = train(config, tmp_path / "again", *small_run, *NO_EFFECT, cwd=tmp_path)
    assert again.losses == near(run.losses)


def test_a_refusal_names_the_difference_and_on_change_records_it(
    toy: Path, tmp_path: Path, small_run: list[str]
) -> None:
    config = toy / "lora.toml"
    run = train(config, tmp_path / "run", *small_run)
    words = ["train", config, f"output_dir={run.folder}", *small_run, "optim.lr=0.001"]
    change = "optim.lr (from 0.01 to 0.001)"
    refused(*words, saying=change, ranks=2)
    refused(*words, "train.max_steps=5", saying=change)
    refused(*words, GO_ON, saying="no step left")
    refused(*words, GO_ON, "train.max_steps=4", "lora.alpha=1", saying="model.from")
    shardvox(*words, GO_ON, "train.max_steps=4")
    shardvox(*words, "train.max_steps=5")  # it is the run's own rate by now
    assert run.column("lr") == [0.01] * 3 + [0.001] * 2
    assert run.summary["changes"] == [{"step": 3, "what": change}]
    shardvox("export", run.final, tmp_path / "export")
    assert f"Changed after step 3: {change}" in (tmp_path / "export/README.md").read_text()


def test_a_finished_run_without_checkpoints_still_knows_its_settings(
    toy: Path, tmp_path: Path, small_run: list[str]
) -> None:
    run = train(toy / "lora.toml", tmp_path / "run", *small_run)
    shutil.rmtree(run.folder / "checkpoints")
    words = ["train", toy / "lora.toml", f"output_dir={run.folder}", *small_run]
    assert "already finished" in shardvox(*words).stderr
    refused(*words, "optim.lr=0.1", saying="optim.lr (from")
    refused(*words, "train.max_steps=2", saying="its length changed")


def test_another_base_or_start_is_refused_even_if_all_of_it_trains_and_a_move_is_not(
    toy: Path, own_toy: Path, tmp_path: Path
) -> None:
    run = train(toy / "full.toml", tmp_path / "run", "train.max_steps=1")
    words = ["train", own_toy / "full.toml", f"output_dir={run.folder}", "train.max_steps=2"]
    copy_scaled(toy / "decoder", tmp_path / "other")
    refused(*words, f"model.decoder={tmp_path / 'other'}", saying="the base model (model.decoder)")
    shardvox(*words)
    projector = own_toy / "projector.safetensors"
    save_file({name: -value for name, value in load_file(projector).items()}, projector)
    refused(*words, saying="the starting weights")


def test_scores_of_another_normaliser_are_not_ranked_with_the_earlier_ones(
    toy: Path, tmp_path: Path, small_run: list[str]
) -> None:
    rows = [{**row, "target": "!!! " * 40 + row["target"]} for row in rows_of(toy / "held.jsonl")]
    settings = [*small_run, f"data.valid={write_manifest(tmp_path / 'valid.jsonl', rows)}"]
    settings += ["valid.decode=true", "checkpoint.best_by=cer", "checkpoint.final=best"]
    settings += ["valid.every_steps=1", "decode.max_tokens_per_second=30", "optim.lr=1e-4"]
    run = train(toy / "lora.toml", tmp_path / "run", *settings, "train.max_steps=1")
    later = [*settings, "score.normalize=punctuation", "train.max_steps=2"]
    refused("train", toy / "lora.toml", f"output_dir={run.folder}", *later, saying="score.norm")
    train(toy / "lora.toml", run.folder, *later, GO_ON)
    earlier_rate, later_rate = (line["valid_cer"] for line in run.validations)
    assert earlier_rate < later_rate
    assert run.summary["final_steps"] == [2]
