"""The models to rank: ImageNet backbones of several families from timm, each with a new linear head."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from autoeval.evaluator.opinions import RememberedRows
from autoeval.io.readers import ImageSet
from experiments.benchmark.photo_models import INPUT

Batch = Float[np.ndarray, "n h w c"]

# By name: timm's model, and the side that it gets its images at. None of them is the encoder's relative.
BACKBONES = {
    "ResNet-18": ("resnet18.a1_in1k", 96),
    "ResNet-18 at 64 px": ("resnet18.a1_in1k", 64),
    "ResNet-50 at 64 px": ("resnet50.a1_in1k", 64),
    "MobileNetV3": ("mobilenetv3_small_100.lamb_in1k", 96),
    "EfficientNet-B0": ("efficientnet_b0.ra_in1k", 96),
    "ConvNeXt-Atto": ("convnext_atto.d2_in1k", 96),
    "ConvNeXt-Atto at 64 px": ("convnext_atto.d2_in1k", 64),
    "DeiT-Tiny": ("deit_tiny_patch16_224.fb_in1k", 96),
}

_BATCH_SIZE = 32
_INVERSE_PENALTY = 0.01


def backbone(name: str) -> RememberedRows:
    """Returns a function from images to features. Each domain is run once, for all sources and targets."""
    import timm  # Only this experiment needs these two.
    import torch

    weights, side = BACKBONES[name]
    options: dict[str, Any] = {"img_size": side} if weights.startswith("deit") else {}
    network: Any = timm.create_model(weights, pretrained=True, num_classes=0, **options).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[each]) for each in ("mean", "std"))

    @torch.no_grad()
    def features(images: Batch) -> Float[np.ndarray, "n d"]:
        batch = ((torch.tensor(images) - mean) / std).permute(0, 3, 1, 2)
        if side != INPUT.height:
            batch = torch.nn.functional.interpolate(batch, side, mode="bilinear", antialias=True)
        return network(batch).numpy()

    return RememberedRows(features)


def in_batches(function: Callable[[Batch], Any], images: Batch) -> np.ndarray:
    return np.concatenate(
        [function(images[at : at + _BATCH_SIZE]) for at in range(0, len(images), _BATCH_SIZE)]
    )


def with_head(features: Callable[[Batch], Any], training: ImageSet) -> Callable[[Batch], tuple[Any, Any]]:
    """Trains a head. The model's logits are in the order of the sorted class names."""
    head = make_pipeline(StandardScaler(), LogisticRegression(C=_INVERSE_PENALTY, max_iter=300))
    head.fit(in_batches(features, training.images), training.labels)
    scaler, regression = head[0], head[1]
    kernel = (regression.coef_ / scaler.scale_).T.astype(np.float32)
    bias = (regression.intercept_ - scaler.mean_ @ kernel).astype(np.float32)

    def model(images: Batch) -> tuple[Any, Any]:
        rows = features(images)
        # This product is too small to be worth BLAS's threads, which would then spin beside PyTorch's.
        return np.einsum("nd,dk->nk", rows, kernel) + bias, rows

    return model
