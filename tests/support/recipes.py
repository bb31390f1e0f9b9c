"""Recipes in the forms that FunASR, WeNet and OSUM have them."""

from pathlib import Path

from tests.support.harness import Word, shardvox, train

FUNASR = """\
model: LLMASR2
model_conf: {lsm_weight: 0.1}
audio_encoder: iic/Whisper-large-v3
audio_encoder_conf: {hub: ms, freeze: true}
llm_conf:
  init_param_path: Qwen/Qwen2-7B
audio_adaptor: Transformer
audio_adaptor_conf: {downsample_rate: 2, n_layer: 1, dropout_rate: 0.1}
frontend_conf: {do_pad_trim: false}
train_conf: {accum_grad: 2, max_epoch: 15, validate_interval: 2000}
optim: adamw
optim_conf: {lr: 1e-4}
dataset: OpenAIDataset
dataset_conf:
  batch_type: token
  batch_size: 900
  audio_adaptor_downsample_rate: ${audio_adaptor_conf.downsample_rate}
"""
WENET = """\
model: whisper
encoder_conf: {input_layer: conv1d2, output_size: 1280, dropout_rate: 0.0}
decoder_conf: {num_blocks: 32}
model_conf: {ctc_weight: 0.3, lsm_weight: 0}
dataset_conf:
  batch_conf: {batch_size: 26, batch_type: dynamic, max_frames_in_batch: 12000}
  filter_conf: {max_length: 3000}
  log_mel_spectrogram_conf: {num_mel_bins: 128}
  spec_aug_conf: {max_t: 40}
  spec_sub: true
  speed_perturb: true
grad_clip: 5
accum_grad: 4
max_epoch: 80
optim: adam
optim_conf: {lr: 0.00001}
scheduler: warmuplr
scheduler_conf: {warmup_steps: 12000}
"""
OSUM = """\
model: llmasr
llm_path: &llm Qwen/Qwen2-7B
tokenizer_conf: {llm_path: *llm}
use_lora: true
lora_rank: 8
fire_module: link_and_encoder
downsample_rate: 4
adapter_type: gxl
encoder_conf: {input_layer: conv1d2, output_size: 1024}
optim_conf:
  betas: [0.9, 0.99]
max_epoch: 100
"""
STEPS = 14


def imported(folder: Path, recipe: str, *words: Word) -> Path:
    (folder / "recipe.yaml").write_text(recipe)
    config = folder / "imported.toml"
    config.write_text(shardvox("import", folder / "recipe.yaml", *words, cwd=folder).stdout)
    return config


def toy_in_place(toy: Path) -> list[str]:
    """Settings that put `toy`'s models and data into a composed recipe."""
    models = [f"model.{part}={toy / part}" for part in ("encoder", "decoder")]
    return [*models, "model.prompt=slam", f"data.train={toy / 'held.jsonl'}"]


def imported_rates(toy: Path, folder: Path, scheduler: str, options: dict) -> list[float]:
    """The first learning rates of a recipe with that scheduler, and a rate of 1e-4."""
    words = [f"++scheduler={scheduler}", *(f"++scheduler_conf.{k}={v}" for k, v in options.items())]
    config = imported(folder, FUNASR, *words, *toy_in_place(toy), "data.batch_size=1")
    return train(config, folder / f"run-{scheduler}", f"train.max_steps={STEPS}").column("lr")


def their_rates(scheduler: type, options: dict) -> list[float]:
    import torch

    optimizer = torch.optim.AdamW([torch.zeros(1)], 1e-4)
    schedule, rates = scheduler(optimizer, **options), []
    for _ in range(STEPS):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return rates
