"""Work that the fits of several models share: the encoder's features, and the companion's training."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from autoeval.core.storage import Arrays
from autoeval.data.preprocessing import Preprocessing
from autoeval.metaset.companion_choice import CompanionTraining
from autoeval.models.companion_training import train_companion
from autoeval.models.model import Model
from autoeval.shifts.sampler import Sampler
from autoeval.tasks.inputs import SeedSet


@dataclass(eq=False)
class SharedWork:
    """For fits that differ only in their model. Models that take images in the same format share."""

    _encoders: dict[Preprocessing, Model] = field(default_factory=dict)
    _companions: dict[Any, Arrays] = field(default_factory=dict)

    def encoder(self, encoder: Model) -> Model:
        """Returns a model with the same outputs, which encodes an image only once for all fits."""
        if encoder.preprocessing not in self._encoders:
            features = RememberedRows(lambda images: encoder.run(images).logits)
            self._encoders[encoder.preprocessing] = Model(
                lambda _, images: features(images),
                None,
                encoder.preprocessing,
                host_reason="its features are shared",
                original=encoder.original,
            )
        return self._encoders[encoder.preprocessing]

    def companion_training(self, seed_set: SeedSet) -> CompanionTraining:
        def train(sampler: Sampler, classes: int, images: int) -> Arrays:
            # Models may number their classes differently.
            key = seed_set.model.preprocessing, seed_set.images.labels.tobytes(), classes
            if key not in self._companions:
                self._companions[key] = train_companion(sampler, classes, images)
            return self._companions[key]

        return train


class RememberedRows:
    """Wraps a function from images to a row for each. A batch of known images costs nothing."""

    def __init__(self, function: Callable[[Float[np.ndarray, "n h w c"]], Any]) -> None:
        self._function, self.rows = function, dict[bytes, np.ndarray]()

    def __call__(self, images: Any) -> Float[np.ndarray, "n d"]:
        batch = np.ascontiguousarray(images, np.float32)
        keys = [hashlib.sha256(image).digest() for image in batch]
        if not all(key in self.rows for key in keys):
            self.rows.update(zip(keys, np.array(self._function(batch)), strict=True))
        return np.stack([self.rows[key] for key in keys])
