"""Weights & Biases and MLflow, each through its own library and its own environment variables."""

import json
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

Service = Literal["wandb", "mlflow"]
DEFAULT_PROJECT = "shardvox"


@dataclass(frozen=True)
class Row:
    step: int
    values: dict[str, float]


@dataclass(frozen=True)
class Subject:
    """The run that is tracked."""

    id: str
    name: str
    folder: Path
    """For the tracker's own files."""


class Tracker(Protocol):
    def last_step(self, metric: str) -> int:
        """The newest step at which it has this metric, from any earlier call too; or -1."""

    def set_settings(self, settings: dict[str, Any]) -> None: ...

    def send(self, rows: list[Row]) -> None: ...

    def close(self, finished: bool) -> None: ...


class Wandb:
    def __init__(self, wandb: Any, subject: Subject) -> None:
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
            id=subject.id,
            name=os.environ.get("WANDB_NAME", subject.name),
            dir=subject.folder,
            resume="allow",
            reinit="create_new",
            # This process is not the trainer, so its output and its machine say nothing. Its
            # command line, its folder and its git remote are nobody else's business.
            settings=wandb.Settings(
                console="off",
                disable_git=True,
                save_code=False,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            ),
        )
        # W&B's own step may never go back, and a validation can arrive after later steps.
        self._run.define_metric("*", step_metric="step")
        # An offline run cannot be asked what it holds.
        self._record = subject.folder / "wandb.json"
        self._destinations = json.loads(self._record.read_bytes()) if self._record.exists() else {}
        used = self._run.settings
        destination = f"{used.mode} {used.base_url}/{used.entity}/{used.project}"
        self._last_steps: dict[str, int] = self._destinations.setdefault(destination, {})

    def set_settings(self, settings: dict[str, Any]) -> None:
        self._run.config.update(settings, allow_val_change=True)

    def last_step(self, metric: str) -> int:
        return self._last_steps.get(metric, -1)

    def send(self, rows: list[Row]) -> None:
        try:
            for row in rows:
                self._run.log({"step": row.step, **row.values})
                self._last_steps.update(dict.fromkeys(row.values, row.step))
        finally:
            partial = self._record.with_suffix(".partial")
            partial.write_text(json.dumps(self._destinations))
            partial.replace(self._record)

    def close(self, finished: bool) -> None:
        self._run.summary["finished"] = finished
        self._run.finish()


class Mlflow:
    ID_TAG = "shardvox.run"

    def __init__(self, mlflow: Any, subject: Subject) -> None:
        self._entities = mlflow.entities
        self._client = mlflow.MlflowClient()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_PROJECT)
        known = self._client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else self._client.create_experiment(name)
        tags = {self.ID_TAG: subject.id}
        earlier = self._client.search_runs([experiment], f"tags.`{self.ID_TAG}` = '{subject.id}'")
        if earlier:
            run = earlier[0]
        else:
            run = self._client.create_run(experiment, tags=tags, run_name=subject.name)
        self._id = run.info.run_id
        self._client.update_run(self._id, status="RUNNING")
        self._last_steps: dict[str, int] = {}

    def set_settings(self, settings: dict[str, Any]) -> None:
        known = self._client.get_run(self._id).data.params  # MLflow refuses to change these
        texts = {self._legal(key): str(value) for key, value in settings.items()}
        new = [self._entities.Param(key, text) for key, text in texts.items() if key not in known]
        self._client.log_batch(self._id, params=new)

    @staticmethod
    def _legal(name: str) -> str:
        return re.sub(r"[^\w.\- /]", "_", name)

    def last_step(self, metric: str) -> int:
        if metric not in self._last_steps:
            history = self._client.get_metric_history(self._id, self._legal(metric))
            self._last_steps[metric] = max((point.step for point in history), default=-1)
        return self._last_steps[metric]

    def send(self, rows: list[Row]) -> None:
        milliseconds = int(1000 * time.time())
        points = [
            self._entities.Metric(self._legal(metric), value, milliseconds, row.step)
            for row in rows
            for metric, value in row.values.items()
        ]
        # If only some arrive, the server is asked again which.
        last_steps, self._last_steps = self._last_steps, {}
        self._client.log_batch(self._id, metrics=points, synchronous=True)
        for row in rows:
            last_steps.update(dict.fromkeys(row.values, row.step))
        self._last_steps = last_steps

    def close(self, finished: bool) -> None:
        if finished:
            self._client.set_terminated(self._id)


TRACKERS: dict[Service, Callable[[Any, Subject], Tracker]] = {"wandb": Wandb, "mlflow": Mlflow}
