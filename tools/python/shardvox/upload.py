"""Pushing an export to Hugging Face."""

import json
import re
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from shardvox.arguments import Location
from shardvox.extras import import_extra
from shardvox.job import InputError

OUR_CARD = re.compile(rb"---\s.*?\bshardvox\b.*?\n---", re.DOTALL)  # its tag, in the front matter
OUR_TAG = "shardvox"
RECEIPT = ".shardvox-files.json"
"""Lists what `export` wrote into a folder."""
SPEECH_RECORD = "shardvox/speech.bin"
"""With it, whoever has a recording could tell whether the model was trained on that."""
PUSHED = ".shardvox-pushed.json"
"""Lists what pushes have put into a repository."""
# A loader might prefer these, beside the new weights, to those.
WEIGHTS = [
    "model*.safetensors",
    "*.safetensors.index.json",
    "adapter_config.json",
    "adapter_model.*",
]
# What a release that kept no receipts may have exported.
EARLIER_EXPORTS = [
    *WEIGHTS,
    *("README.md", "LICENSE", "load.py", "speech_llm.json", "projector.safetensors", "model.json"),
    *("model.pt", "ggml-model.bin", "model.gguf", "mmproj.gguf", "config.yaml", "*config.json"),
    *("tokenizer.*", "tekken.json", "vocab.json", "merges.txt", "*tokens*.json", "*.tiktoken"),
    *("normalizer.json", "chat_template.*", "configuration.json"),
]
EARLIER_FOLDERS = {"shardvox", "encoder", "decoder", "Qwen3-0.6B"}
NAMES_OF_BASES = {"model.json", "adapter_config.json", "speech_llm.json", "config.json"}
KEYS_OF_BASES = {
    *("model.pretrained", "model.encoder", "model.decoder", "location", "model"),
    *("base_model_name_or_path", "_name_or_path", "score.spellings"),
}
FOLDER_OR_REMOTE = re.compile(r"/|[^/]*:(?!//)")


def is_among(name: str, patterns: list[str]) -> bool:
    return any(fnmatch(PurePosixPath(name).name, pattern) for pattern in patterns)


def may_be_an_earlier_export(name: str) -> bool:
    top_folder = PurePosixPath(name).parts[:-1][:1]
    return is_among(name, EARLIER_EXPORTS) and set(top_folder) <= EARLIER_FOLDERS


def exported_files(export: Path) -> list[str]:
    present = sorted(str(path.relative_to(export)) for path in export.rglob("*") if path.is_file())
    if RECEIPT not in present:
        return list(filter(may_be_an_earlier_export, present))
    listed = json.loads((export / RECEIPT).read_bytes())["files"]
    if missing := sorted(set(listed) - set(present)):
        raise InputError(f"{export} has lost {missing[0]}; export the model again")
    return [name for name in present if name in listed and name != SPEECH_RECORD]


def without_places(value: Any, key: str = "") -> Any:
    """With only the last name of each base that is a folder or a remote."""
    if isinstance(value, dict):
        return {name: without_places(item, name) for name, item in value.items()}
    if isinstance(value, str) and key in KEYS_OF_BASES and FOLDER_OR_REMOTE.match(value):
        return re.split("[/:]", value.rstrip("/"))[-1]
    return value


def content_to_publish(file: Path) -> Path | bytes:
    if file.name not in NAMES_OF_BASES:
        return file
    content = json.loads(file.read_bytes())
    scrubbed = without_places(content)
    return file if scrubbed == content else json.dumps(scrubbed, indent=2).encode()


def pushed_earlier(api: Any, info: Any, there: set[str]) -> set[str]:
    if PUSHED in there:
        receipt = Path(api.hf_hub_download(info.id, PUSHED, revision=info.sha))
        return there & set(json.loads(receipt.read_bytes())["files"])
    has_our_card = OUR_TAG in (info.tags or [])
    return {name for name in there if has_our_card and may_be_an_earlier_export(name)}


def files_to_delete(
    repository: str, there: set[str], ours: set[str], names: set[str], overwrite: bool
) -> set[str]:
    """Refuses to replace or to delete a file that no push of ours put there."""
    # A folder of another model or format, such as onnx/, is no rival.
    folders = {PurePosixPath(name).parent for name in names if is_among(name, WEIGHTS)}
    rivals = {
        name for name in there if is_among(name, WEIGHTS) and PurePosixPath(name).parent in folders
    }
    at_risk = sorted((rivals | (there & names)) - ours)
    if at_risk and not overwrite:
        raise InputError(
            f"{repository} holds {at_risk[0]}, which Shardvox did not put there and would replace "
            "or delete. Name a new repository, or give --overwrite (in Python, overwrite=True)"
        )
    # An export for another runtime, such as a GGUF file, goes beside the earlier weights.
    stale = {name for name in ours if folders and is_among(name, WEIGHTS)}
    return (rivals | stale) - names


def push(
    export: Location, repository: str, *, private: bool = True, overwrite: bool = False
) -> str:
    """Uploads what `export` wrote into a folder, and returns the URL of the commit.

    With `private`, a new repository is private and a public one is refused. `overwrite` allows
    replacing files that no push of Shardvox's put there.
    """
    folder = Path(export)
    card = folder / "README.md"
    # A run's folder, or the one that it lies in, would publish transcripts and checkpoints.
    if not card.is_file() or not OUR_CARD.match(card.read_bytes()):
        raise InputError(f"{export} has no model card of Shardvox's; push what `export` wrote")
    names = exported_files(folder)
    hub = import_extra("huggingface_hub", "hub")
    api = hub.HfApi()
    created = api.create_repo(repository, private=private, exist_ok=True)
    info = api.model_info(created.repo_id)
    if private and not info.private:
        raise InputError(
            f"{info.id} is public. To publish the model, give --public (in Python, private=False)"
        )
    there = {file.rfilename for file in info.siblings or []}
    ours = pushed_earlier(api, info, there)
    deleted = files_to_delete(info.id, there, ours, set(names), overwrite)
    receipt = {"files": sorted((ours - deleted) | set(names))}
    operations = [
        *(hub.CommitOperationDelete(name) for name in sorted(deleted)),
        *(hub.CommitOperationAdd(name, content_to_publish(folder / name)) for name in names),
        hub.CommitOperationAdd(PUSHED, json.dumps(receipt, indent=2).encode()),
    ]
    commit = api.create_commit(info.id, operations, commit_message="Upload a Shardvox export")
    return str(commit.commit_url)
