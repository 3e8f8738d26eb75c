"""Frozen networks' features of the collections, which are computed once, and heads on those features."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from sklearn.linear_model import LogisticRegression

import autoeval
from autoeval import Estimate
from experiments import datasets
from experiments.common import Workspace
from experiments.datasets import Collection, Images, Labelled, Rows

Features = Float[np.ndarray, "n d"]
Backbone = Callable[[Images], Features]
ENCODER, RESNET, SIGLIP = "DINOv2", "ResNet-18", "SigLIP"
# By name: timm's model, and the side that it gets its images at. None of them is the encoder's relative.
FROM_TIMM = {
    "ResNet-18 at 64 px": ("resnet18.a1_in1k", 64),
    "ResNet-50 at 64 px": ("resnet50.a1_in1k", 64),
    "MobileNetV3": ("mobilenetv3_small_100.lamb_in1k", 96),
    "EfficientNet-B0": ("efficientnet_b0.ra_in1k", 96),
    "ConvNeXt-Atto": ("convnext_atto.d2_in1k", 96),
    "ConvNeXt-Atto at 64 px": ("convnext_atto.d2_in1k", 64),
    "DeiT-Tiny": ("deit_tiny_patch16_224.fb_in1k", 96),
}
MOST_IMAGES = 1000
_BATCH_SIZE = 16


@cache
def backbone(name: str) -> Backbone:
    """Opens a network as a function from a batch of images to features."""
    if name == ENCODER:
        return _compiled(autoeval.load_encoder())
    if name == RESNET:
        resnet = autoeval.load_resnet("resnet18", size=datasets.PHOTOGRAPH_SIDE)
        return _compiled(lambda images: resnet(images)[1])
    return _siglip() if name == SIGLIP else _from_timm(*FROM_TIMM[name])


def _compiled(network: Callable[[Any], Any]) -> Backbone:
    compiled = jax.jit(network)
    return lambda images: np.asarray(compiled(images))


def _siglip() -> Backbone:
    import torch  # Only some studies need these two.
    from transformers import SiglipVisionModel

    network = SiglipVisionModel.from_pretrained("google/siglip-base-patch16-224", dtype=torch.bfloat16)

    @torch.inference_mode()
    def features(images: Images) -> Features:
        batch = torch.tensor(2 * images - 1).permute(0, 3, 1, 2).bfloat16()
        return network(batch, interpolate_pos_encoding=True).pooler_output.float().numpy()

    return features


def _from_timm(weights: str, side: int) -> Backbone:
    import timm  # Only some studies need these two.
    import torch

    options: dict[str, Any] = {"img_size": side} if weights.startswith("deit") else {}
    network: Any = timm.create_model(weights, pretrained=True, num_classes=0, **options).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))

    @torch.no_grad()
    def features(images: Images) -> Features:
        batch = ((torch.tensor(images) - mean) / std).permute(0, 3, 1, 2)
        if side != images.shape[1]:
            batch = torch.nn.functional.interpolate(batch, side, mode="bilinear", antialias=True)
        return network(batch).numpy()

    return features


def in_batches(network: Backbone, images: Images) -> Features:
    whole = np.resize(np.arange(len(images)), (-(-len(images) // _BATCH_SIZE), _BATCH_SIZE))
    return np.concatenate([network(images[batch]) for batch in whole])[: len(images)]


def features_of(workspace: Workspace, name: str, images: Images) -> Features:
    return workspace.stored(name, lambda: in_batches(backbone(name), images), images)


class Encoded(NamedTuple):
    """Some images' labels, as numbers, with a classifier's backbone's features and the encoder's."""

    labels: Int[np.ndarray, " n"]
    features: Features
    encoded: Features

    def take(self, rows: Rows) -> "Encoded":
        return Encoded(*(array[rows] for array in self))


@lru_cache(1)
def read_domains(folder: Path, side: int) -> dict[str, Labelled]:
    """Reads a collection, with numbers for classes. Of a larger domain, it takes `MOST_IMAGES` at random."""
    return {
        name: Labelled(images, np.unique(labels, return_inverse=True)[1]).take(chosen)
        for name, (images, labels, _) in Collection.read(folder, side).domains.items()
        for chosen in [np.sort(np.random.default_rng(0).permutation(len(labels))[:MOST_IMAGES])]
    }


def read_encoded(workspace: Workspace, folder: Path, name: str, side: int) -> dict[str, Encoded]:
    return {
        domain: Encoded(labels, *(features_of(workspace, network, images) for network in (name, ENCODER)))
        for domain, (images, labels, _) in read_domains(folder, side).items()
    }


def stock_outputs(workspace: Workspace, folder: Path, name: str) -> dict[str, tuple[np.ndarray, ...]]:
    """Returns each domain's labels, with a published ImageNet model's logits and features."""
    from timm.data import ImageNetInfo  # Only the order of the classes needs it.

    network, classes, outputs = autoeval.load_resnet(name), ImageNetInfo().label_names(), {}
    both = jax.jit(lambda images: jax.numpy.concatenate(network(images), axis=1))
    for domain, (images, labels, _) in Collection.read(folder, 224).domains.items():
        rows = workspace.stored(name, partial(in_batches, both, images), images)
        outputs[domain] = np.searchsorted(classes, labels), *np.split(rows, [len(classes)], axis=1)
    return outputs


class Classifier(NamedTuple):
    """A linear head on a backbone, with the seed set that its evaluator learns from."""

    head: Callable[[Features], Features]
    seed_set: Encoded

    def is_right(self, target: Encoded) -> Bool[np.ndarray, " n"]:
        return self.head(target.features).argmax(axis=1) == target.labels

    def estimate(self, target: Encoded, **options: Any) -> Estimate:
        """Gives the default estimate of `fit`, without running a network."""
        labels, *ours = self.seed_set
        features, encoded = zip(ours, target[1:], strict=True)
        return autoeval.estimate_from_outputs(
            *map(self.head, features), labels=labels, features=features, encoded=encoded, **options
        )


def roles(labels: Int[np.ndarray, " n"], seed: int) -> Int[np.ndarray, " n"]:
    """Splits each class into two fifths for training, two for the seed set and the rest, as 0, 1 and 2."""
    rng, role = np.random.default_rng(seed), np.zeros(len(labels), int)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        first = max(1, round(0.4 * len(members)))
        role[members[first:]] = 1
        role[members[max(first + 1, round(0.8 * len(members))) :]] = 2
    return role


def trained(source: Encoded, seed: int) -> tuple[Classifier, Encoded]:
    """Returns a classifier for a domain, and the images that it has no part in."""
    training, seed_set, rest = (source.take(roles(source.labels, seed) == role) for role in range(3))
    return Classifier(head_on(training.features, training.labels), seed_set), rest


def head_on(features: Features, labels: np.ndarray, **options: Any) -> Callable[[Any], Any]:
    """Fits a logistic regression, whose logits are in the order of the sorted labels."""
    centre, scale = features.mean(axis=0), np.sqrt(features.var(axis=0).sum())
    regression = LogisticRegression(C=15, max_iter=200, **options).fit((features - centre) / scale, labels)
    kernel = (regression.coef_ / scale).T
    layer = np.vstack([kernel, regression.intercept_ - centre @ kernel]).astype(np.float32)
    if layer.shape[1] == 1:  # With two classes, scikit-learn has only the second's logit.
        layer = np.pad(layer, ((0, 0), (1, 0)))
    return lambda rows: rows @ layer[:-1] + layer[-1]
