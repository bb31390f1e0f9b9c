"""Small models of transformers' Voxtral and Qwen2-Audio, asked as their own processors ask."""

import json
from pathlib import Path
from typing import Any

import mistral_common
import soundfile
import torch
import transformers
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from safetensors.torch import load_file, save_file
from torch import Tensor

from tests.support.families import TEXT, save_with_clips
from tests.support.harness import edit_json
from tools.harness.qwen3_asr import make_tokenizer

AUDIO_LMS = {"voxtral": "Voxtral", "qwen2_audio": "Qwen2Audio"}
SPECIALS = 40
# The ids are those of the released Voxtral.
NAMED_SPECIALS = {
    **{token["rank"]: token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS},
    **{24: "[AUDIO]", 25: "[BEGIN_AUDIO]", 34: "[TRANSCRIBE]"},
}


def write_tekken(path: Path, size: int | None = None) -> None:
    """The first tokens of mistral_common's own vocabulary, with Voxtral's settings for audio."""
    own = Path(mistral_common.__file__).parent / "data/tekken_240718.json"
    tekken = json.loads(own.read_text())
    size = size or tekken["config"]["default_vocab_size"]
    tekken["vocab"] = tekken["vocab"][:size]
    tekken["config"].update(
        version="v7", default_vocab_size=size, default_num_special_tokens=SPECIALS
    )
    tekken["special_tokens"] = [
        {"rank": rank, "token_str": NAMED_SPECIALS.get(rank, f"<{rank}>"), "is_control": True}
        for rank in range(SPECIALS - 5)
    ]
    spectrogram = {"num_mel_bins": 128, "hop_length": 160, "window_size": 400}
    tekken["audio"] = {
        "sampling_rate": 16000,
        "frame_rate": 12.5,
        "chunk_length_s": 30.0,
        "audio_encoding_config": spectrogram,
    }
    path.write_text(json.dumps(tekken))


def move_added_tokens_to_the_config(folder: Path, count: int) -> None:
    """Older tokenizers have their last ones only there."""
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    edit_json(folder / "tokenizer.json", added_tokens=added[:-count])
    by_id = {token.pop("id"): token for token in added}
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=by_id)


def write_audio_lm(kind: str, folder: Path) -> Path:
    """With the files that write_family() writes."""
    torch.manual_seed(0)
    (own := folder / "model").mkdir()
    extractor = transformers.WhisperFeatureExtractor(feature_size=128)
    text = {**TEXT, "tie_word_embeddings": False}
    if kind == "voxtral":
        write_tekken(own / "tekken.json", TEXT["vocab_size"])
        extractor.save_pretrained(own)
        audio = {"hidden_size": 24, "intermediate_size": 96, "num_hidden_layers": 2}
        config = transformers.VoxtralConfig(
            audio_config={**audio, "num_attention_heads": 2},
            text_config={**text, "eos_token_id": 2},
            audio_token_id=24,
        )
    else:
        tokenizer = make_tokenizer()
        tokenizer.add_tokens(["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"], special_tokens=True)
        tokenizer.audio_token = "<|AUDIO|>"
        processor = transformers.Qwen2AudioProcessor(extractor, tokenizer)
        processor.save_pretrained(own)
        move_added_tokens_to_the_config(own, 2)
        audio = {"d_model": 24, "encoder_ffn_dim": 40, "encoder_layers": 2}
        config = transformers.Qwen2AudioConfig(
            audio_config={**audio, "encoder_attention_heads": 2},
            text_config=text,
            audio_token_index=processor.audio_token_id,
        )
    model = getattr(transformers, f"{AUDIO_LMS[kind]}ForConditionalGeneration")(config)
    save_with_clips(model, folder)
    if kind == "voxtral":  # as the released files have the names, and not as a new model is saved
        weights = load_file(file := own / "model.safetensors")
        weights = {k.replace(".model.model.", ".model."): v for k, v in weights.items()}
        save_file(weights, file, {"format": "pt"})
    return folder


class AudioLm:
    def __init__(self, kind: str, folder: Path) -> None:
        self.kind = kind
        model_class = getattr(transformers, f"{AUDIO_LMS[kind]}ForConditionalGeneration")
        self.model = model_class.from_pretrained(folder, dtype=torch.float32)
        self.model.model.audio_tower.embed_positions.requires_grad_(False)
        self.folder = folder
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        self.tokenizer = self.processor.tokenizer
        stop = "</s>" if kind == "voxtral" else "<|im_end|>"
        self.stop = self.tokenizer.convert_tokens_to_ids(stop)

    def inputs(self, row: dict[str, Any]) -> dict[str, Tensor]:
        audio, rate = soundfile.read(row["source"], dtype="float32")
        if self.kind == "voxtral":
            request = self.processor.apply_transcription_request(
                audio, str(self.folder), row.get("language"), sampling_rate=rate, format="wav"
            )
            return {name: request[name] for name in ("input_ids", "input_features")}
        content = [{"type": "audio"}, {"type": "text", "text": "Transcribe speech to text."}]
        text = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
        )
        inputs = self.processor(text=text, audio=audio, sampling_rate=rate, return_tensors="pt")
        return {name: value for name, value in inputs.items() if name != "attention_mask"}

    def forward(self, rows: list[dict[str, Any]]) -> dict[str, Tensor]:
        """What the probe gives, and the targets."""
        found: dict[str, list[Tensor]] = {"features": [], "ids": [], "logits": [], "targets": []}
        for row in rows:
            inputs = self.inputs(row)
            words = self.tokenizer.encode(row["target"], add_special_tokens=False)
            answer = torch.tensor([[*words, self.stop]])
            ids = torch.cat([inputs.pop("input_ids"), answer], 1)
            logits = self.model(input_ids=ids, **inputs).logits
            features = inputs["input_features"].mT.flatten(0, 1)
            if "feature_attention_mask" in inputs:  # Shardvox keeps only 4 frames of the padding
                states = (int(inputs["feature_attention_mask"].sum()) + 1) // 2
                features = features[: 2 * states + 4]
            found["features"].append(features)
            found["ids"].append(ids[0].where(ids[0] != self.model.config.audio_token_id, -1))
            found["logits"].append(logits[0, -answer.size(1) - 1 : -1])
            found["targets"].append(answer[0])
        return {name: torch.cat(parts) for name, parts in found.items()}

    @torch.no_grad()
    def transcribe(self, row: dict[str, Any], most: int) -> str:
        inputs = self.inputs(row)
        stops = [self.stop, self.tokenizer.eos_token_id]
        ids = self.model.generate(
            **inputs,
            attention_mask=torch.ones_like(inputs["input_ids"]),
            max_new_tokens=most,
            do_sample=False,
            eos_token_id=stops,
            pad_token_id=self.stop,
        )
        return self.tokenizer.decode(
            ids[0, inputs["input_ids"].size(1) :].tolist(), skip_special_tokens=True
        )
