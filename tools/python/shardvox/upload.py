"""Pushing an export to Hugging Face."""

import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from shardvox.arguments import Location
from shardvox.extras import import_extra
from shardvox.job import InputError

OUR_CARD = re.compile(rb"---\s.*?\bshardvox\b.*?\n---", re.DOTALL)  # its tag, in the front matter
OUR_TAG = "shardvox"
# A loader might prefer an earlier export's adapter or shards to the new weights.
EARLIER_WEIGHTS = ["*.safetensors", "*.safetensors.index.json", "*adapter_config.json"]


def require_nothing_lost(info: Any, export: Path) -> None:
    """Refuses to replace or to delete a file in a repository that has no card of ours."""
    if OUR_TAG in (info.tags or []):
        return
    at_risk = [
        name
        for name in (file.rfilename for file in info.siblings or [])
        if (export / name).exists() or any(fnmatch(name, each) for each in EARLIER_WEIGHTS)
    ]
    if at_risk:
        raise InputError(
            f"{info.id} holds {at_risk[0]}, which Shardvox did not put there and would replace or "
            "delete. Name a new repository, or give --overwrite (in Python, overwrite=True)"
        )


def push(
    export: Location, repository: str, *, private: bool = True, overwrite: bool = False
) -> str:
    """Uploads a folder that `export` wrote, and returns the URL of the commit.

    With `private`, a new repository is private and a public one is refused. `overwrite` allows
    replacing files in a repository that holds no export yet.
    """
    card = Path(export) / "README.md"
    # A run's folder, or the one that it lies in, would publish transcripts and checkpoints.
    if not card.is_file() or not OUR_CARD.match(card.read_bytes()):
        raise InputError(f"{export} has no model card of Shardvox's; push what `export` wrote")
    api = import_extra("huggingface_hub", "hub").HfApi()
    created = api.create_repo(repository, private=private, exist_ok=True)
    info = api.model_info(created.repo_id)
    if private and not info.private:
        raise InputError(
            f"{info.id} is public. To publish the model, give --public (in Python, private=False)"
        )
    if not overwrite:
        require_nothing_lost(info, Path(export))
    replaces_weights = any(Path(export).rglob("*.safetensors"))
    commit = api.upload_folder(
        repo_id=created.repo_id,
        folder_path=export,
        commit_message="Upload a Shardvox export",
        delete_patterns=EARLIER_WEIGHTS if replaces_weights else None,
    )
    return str(commit.commit_url)
