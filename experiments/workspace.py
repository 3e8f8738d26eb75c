"""Keeps an experiment's intermediate results under its `--out`, so that a stopped run can resume."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

import autoeval
from autoeval.cli.models import Parts, read_parts
from autoeval.core.cluster import from_first
from autoeval.core.storage import Arrays, Content, digest, read_container, write_container
from autoeval.evaluator.fit import Generated
from autoeval.io.readers import ImageSet
from autoeval.metaset.store import ScratchFolder
from autoeval.models.networks.files import pack_model, unpack_model
from autoeval.models.networks.network import Module, Network
from autoeval.tasks.classification import CLASSIFICATION
from autoeval.tasks.task import own_methods
from experiments.digit_data import INPUT
from experiments.request import Request

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Workspace:
    """A folder of cached work. `identity` is a hash of everything that its records depend on.

    `parts_file` is the user's --parts.
    """

    out: Path
    parts_file: Path | None = None
    identity: str = ""

    @cached_property
    def _parts(self) -> Parts:
        return read_parts(self.parts_file)

    @property
    def own_methods(self) -> list[str]:
        """The names of the estimators that the user's parts add."""
        own = own_methods(self._parts.representations, self._parts.estimators)
        with_own = CLASSIFICATION.defaults_joined_by(own.representations, (), {})
        return [each.name for each in (*own.estimators, *with_own.estimators)]

    def with_parts(self, request: Request) -> Request:
        return replace(
            request,
            representations=[*request.representations, *self._parts.representations],
            estimators=[*request.estimators, *self._parts.estimators],
        )

    def for_inputs(self, settings: object, *data: Path) -> "Workspace":
        """Ties the records to these settings, the files in the `data` folders and the current code."""
        code = (Path(autoeval.__file__).parent.rglob("*.py"), Path(__file__).parent.rglob("*.py"))
        checksum = hashlib.sha256(repr(settings).encode())
        own = [self.parts_file] if self.parts_file else []
        for path in sorted(filter(Path.is_file, chain(*code, own, *(folder.rglob("*") for folder in data)))):
            checksum.update(path.name.encode() + path.read_bytes())
        return replace(self, identity=checksum.hexdigest()[:16])

    def record(self, name: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Returns the result of `work`, or the stored result from before the run was stopped."""
        path = self._path(f"{name} {self.identity}.record")
        stored = from_first(
            lambda: read_container(path, "record", _FORMAT_VERSION) if path.exists() else None
        ).description
        if not stored:
            # Stored as text, since our file format refuses NaN.
            stored = {"text": json.dumps(work())}
            from_first(lambda: write_container(path, "record", _FORMAT_VERSION, stored, {}))
        return json.loads(stored["text"])

    def forget_records(self) -> None:
        """Deletes the records after a finished run, so that the next run measures again."""
        for path in (self.out / "work").glob("*.record"):
            path.unlink(missing_ok=True)

    def generate(self, name: str, request: Request) -> Generated:
        return request.generate(ScratchFolder(self._path(f"{name}.metaset")))

    def lenet(self, train: ImageSet, epochs: int, seed: int) -> Network:
        return self.model(
            f"LeNet-5 {epochs} {seed}",
            {"images": train.images, "labels": np.asarray(train.labels)},
            lambda: autoeval.train(
                train.images, train.labels, seed=seed, epochs=epochs, channels=INPUT.channels
            ),
        )

    def network(
        self,
        untrained: Callable[[], Module],
        trained: Callable[[ImageSet, int, int], Module],
        train: ImageSet,
        epochs: int,
        seed: int,
    ) -> Module:
        """Trains a network once for all processes and restarts, since GPU training is not repeatable."""
        blank = nnx.eval_shape(untrained)
        settings = f"{type(blank).__name__} {epochs} {seed}"
        data = digest("", {"images": train.images, "labels": np.asarray(train.labels)})
        path = self._path(f"{settings} {data[:16]}.safetensors")

        def stored() -> Content:
            if not path.exists():
                leaves = jax.tree.leaves(nnx.state(trained(train, epochs, seed)))
                write_container(
                    path, "weights", _FORMAT_VERSION, {}, {str(i): w for i, w in enumerate(leaves)}
                )
            return read_container(path, "weights", _FORMAT_VERSION)

        (structure, state), weights = nnx.split(blank), from_first(stored).arrays
        leaves = [jax.device_put(weights[str(index)]) for index in range(len(weights))]
        return nnx.merge(structure, jax.tree.unflatten(jax.tree.structure(state), leaves))

    def model(self, settings: str, data: Arrays, trained: Callable[[], Network]) -> Network:
        """Trains and caches a model from `autoeval.train`, as `network` does for other networks."""
        path = self._path(f"{digest(settings, data)[:16]}.model")

        def stored() -> Content:
            if not path.exists():
                autoeval.save_model(trained(), path)
            return Content(*pack_model(autoeval.load_model(path)))

        return unpack_model(*from_first(stored))

    def _path(self, name: str) -> Path:
        return self.out / "work" / re.sub(r"[^\w.]+", "_", name)
