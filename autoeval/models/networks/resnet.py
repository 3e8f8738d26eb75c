"""ResNet (He et al., 2016) with batch normalisation folded in, and the loading of published weights."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from autoeval.core.defaults import Aspect
from autoeval.core.errors import InputError, check_int, listed
from autoeval.core.storage import Arrays, PathLike
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.hubs import FILE, locate_weights, read_configuration, read_weights
from autoeval.models.networks.network import (
    MEAN,
    STD,
    Network,
    standardised_as_imagenet,
    weights_of,
    with_weights,
)

_BOTTLENECK_GROWTH = 4


class Layout(NamedTuple):
    """The number of blocks in each stage. ResNet-18 has plain blocks, and ResNet-50 bottlenecks."""

    blocks: tuple[int, ...]
    bottleneck: bool
    width: int = 64

    @property
    def features(self) -> int:
        return self.width * 2 ** (len(self.blocks) - 1) * (_BOTTLENECK_GROWTH if self.bottleneck else 1)


class ResNet(Network):
    """A ResNet. Its features are the global average of the last feature maps."""

    def __init__(
        self, preprocessing: Preprocessing, classes: tuple[str, ...], layout: Layout, rngs: nnx.Rngs
    ) -> None:
        self.preprocessing, self.classes, self.layout = preprocessing, classes, layout
        self.stem = _Convolution(3, layout.width, 7, 2, rngs)
        blocks, channels = {}, layout.width
        for stage, count in enumerate(layout.blocks):
            for index in range(count):
                stride = 2 if stage and not index else 1
                block = _Block(channels, layout.width << stage, stride, layout.bottleneck, rngs)
                blocks[f"layer{stage + 1}.{index}"], channels = block, block.channels
        self.order, self.blocks = tuple(blocks), nnx.Dict(blocks)
        self.head = nnx.Linear(channels, len(classes), rngs=rngs)

    def __call__(self, images: Float[Array, "n h w c"]) -> tuple[Float[Array, "n k"], Float[Array, "n d"]]:
        maps = nnx.relu(self.stem(standardised_as_imagenet(jnp.asarray(images))))
        maps = nnx.max_pool(maps, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for name in self.order:
            maps = self.blocks[name](maps)
        features = maps.mean(axis=(1, 2))
        return self.head(features), features


class _Block(nnx.Module):
    """A residual block. A bottleneck strides in its 3 x 3 convolution, as the published weights expect."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool, rngs: nnx.Rngs) -> None:
        self.channels = width * _BOTTLENECK_GROWTH if bottleneck else width
        self.conv1 = _Convolution(inputs, width, *((1, 1) if bottleneck else (3, stride)), rngs)
        self.conv2 = _Convolution(width, width, 3, stride if bottleneck else 1, rngs)
        self.conv3 = _Convolution(width, self.channels, 1, 1, rngs) if bottleneck else None
        changes = stride > 1 or inputs != self.channels
        self.shortcut = _Convolution(inputs, self.channels, 1, stride, rngs) if changes else None

    def __call__(self, maps: Float[Array, "n h w c"]) -> Float[Array, "n down across channels"]:
        change = self.conv2(nnx.relu(self.conv1(maps)))
        if self.conv3 is not None:
            change = self.conv3(nnx.relu(change))
        return nnx.relu(change + (maps if self.shortcut is None else self.shortcut(maps)))


class _Convolution(nnx.Module):
    def __init__(self, inputs: int, outputs: int, side: int, stride: int, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(nnx.initializers.he_normal()(rngs.params(), (side, side, inputs, outputs)))
        self.bias, self.stride = nnx.Param(jnp.zeros(outputs)), stride

    def __call__(self, maps: Float[Array, "n h w c"]) -> Float[Array, "n down across outputs"]:
        kernel, (_, height, width, _), step = self.kernel[...], maps.shape, self.stride
        padding = [(len(kernel) // 2,) * 2] * 2
        if min(height, width) >= len(kernel):
            layouts = ("NHWC", "HWIO", "NHWC")
            return (
                jax.lax.conv_general_dilated(maps, kernel, (step, step), padding, None, None, layouts)
                + self.bias[...]
            )
        # If the maps are smaller than the kernel, XLA swaps the two, which is thirty times slower on a CPU.
        padded = jnp.pad(maps, [(0, 0), *padding, (0, 0)])
        windows = [
            padded[:, y : y + height : step, x : x + width : step] for y, x in np.ndindex(kernel.shape[:2])
        ]
        return jnp.concatenate(windows, axis=3) @ kernel.reshape(-1, kernel.shape[3]) + self.bias[...]


SIDE = 224

_REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
_PLAIN = re.compile(r"(\w+_)?resnet[-_]?\d+(_v1b)?(\..*)?")
_VARIANT = re.compile(r"resnet(blur|aa)")
_HARMLESS_ARGUMENT = re.compile(r"num_classes|in_chans|layers|block$|drop|zero_init")

_SIDES = (32, 1024)
_EPSILON = 1e-5


def load_resnet(weights: PathLike, *, size: int = SIDE, aspect: Aspect = "stretch") -> ResNet:
    """Loads a pretrained ResNet with its published head, which is usually ImageNet's.

    The weights must be those of a plain ResNet of any depth, with timm's or torchvision's layer names,
    trained with ImageNet's mean and standard deviation. A config.json beside them is checked for that.
    Batch normalisation is folded into the convolutions
    on loading, and the logits stay within 0.001 of PyTorch's.

    Args:
        weights: "resnet18", "resnet50", a Hugging Face repository, or a safetensors file or its folder. The
            two short names stand for "timm/resnet18.a1_in1k" and "timm/resnet50.a1_in1k".
            PyTorch's .pth files are pickles, and are refused.
        size: The side that images are converted to, from 32 to 1,024. By default 224.
        aspect: How images that are not square are converted: "stretch", "crop" or "pad".

    Returns:
        A model that takes RGB images in [0, 1]. Its class names are the numbers of its outputs.
    """
    return read_resnet(weights, size, aspect, None, with_head=True)


def read_resnet(
    weights: PathLike, size: int, aspect: Aspect, bit_depth: int | None, with_head: bool
) -> ResNet:
    """Loads a ResNet. If `with_head` is False, the file needs no head, and a blank two-class one is used."""
    side = check_int("A ResNet's size", size, *_SIDES)
    preprocessing, path = Preprocessing(side, side, 3, aspect, bit_depth), _locate(weights)
    stored = read_weights(path)
    try:
        layout = _layout(stored)
        if not with_head:
            stored |= {
                "fc.weight": np.zeros((2, layout.features), np.float32),
                "fc.bias": np.zeros(2, np.float32),
            }
        classes = tuple(map(str, range(len(stored["fc.bias"]))))
        blank = nnx.eval_shape(lambda: ResNet(preprocessing, classes, layout, nnx.Rngs(0)))
        shapes = {name: weight.shape for name, weight in weights_of(blank).items()}
        folded = _folded(stored, [name.removesuffix("/kernel") for name in shapes if "kernel" in name])
    except KeyError as error:
        raise _not_a_resnet(weights, f"it lacks {error.args[0]}") from error
    except ValueError as error:
        raise _not_a_resnet(weights, "its layers have other shapes") from error
    if unused := [name for name in stored if not name.endswith("num_batches_tracked")]:
        raise _not_a_resnet(weights, f"it also has {listed(sorted(unused), 3)}")
    if shapes != {name: weight.shape for name, weight in folded.items()}:
        raise _not_a_resnet(weights, "its layers have other shapes")
    if not _repository_for(weights):
        _require_plain(weights, read_configuration(weights, path), with_head)
    if not all(np.isfinite(weight).all() for weight in folded.values()):
        raise InputError(f"The weights in {weights} have NaN or infinite values, or a negative variance.")
    return with_weights(blank, folded)


def _repository_for(weights: PathLike) -> str | None:
    is_local = Path(weights).is_file() or Path(weights, FILE).is_file()
    return None if is_local else _REPOSITORIES.get(str(weights).lower().replace("-", ""))


def _require_plain(weights: PathLike, configuration: dict[str, Any], with_head: bool) -> None:
    """Refuses variants that have a plain ResNet's weights, but compute something else with them."""
    name = configuration.get("architecture")
    if name is not None and not _PLAIN.fullmatch(str(name).lower()):
        raise _not_a_resnet(weights, f"its configuration names the architecture {name}")
    if name is None and (variant := _VARIANT.search("/".join(Path(weights).parts[-2:]).lower())):
        raise _not_a_resnet(weights, f"it is named as a {variant[0]}")
    arguments = [*(configuration.get("model_args") or ())]
    arguments += ["global_pool"] if configuration.get("global_pool", "avg") != "avg" and with_head else []
    if changed := [argument for argument in arguments if not _HARMLESS_ARGUMENT.match(argument)]:
        raise _not_a_resnet(weights, f"its configuration sets {listed(changed)}")
    inputs = configuration.get("pretrained_cfg") or {}
    # A new head learns to do with the features that it gets.
    for key, usual in {"mean": MEAN, "std": STD}.items() if with_head else ():
        if not np.allclose(np.resize(stated := inputs.get(key) or usual, 3), usual, 0, 1e-3):
            raise _not_a_resnet(weights, f"its inputs have the {key} {stated}, and not ImageNet's")


def _locate(weights: PathLike) -> Path:
    return locate_weights(
        _repository_for(weights) or weights,
        f"resnet18, resnet50, a repository on Hugging Face such as {_REPOSITORIES['resnet50']}",
    )


def _layout(stored: Arrays) -> Layout:
    stages = Counter(
        match[1] for name in stored if (match := re.fullmatch(r"layer(\d)\.\d+\.conv1\.weight", name))
    )
    blocks = tuple(count for _, count in sorted(stages.items()))
    return Layout(blocks, "layer1.0.conv3.weight" in stored, len(stored["conv1.weight"]))


def _folded(stored: Arrays, layers: list[str]) -> Arrays:
    """Folds each batch normalisation into its convolution. The arrays used are removed from `stored`."""
    folded = {"head/kernel": stored.pop("fc.weight").T, "head/bias": stored.pop("fc.bias")}
    for layer in set(layers) - {"head"}:
        convolution, norm = _published_names(layer)
        scale, shift, mean, variance = (
            stored.pop(f"{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain = scale / np.sqrt(np.where(variance >= 0, variance + _EPSILON, np.nan))
        folded[f"{layer}/kernel"] = stored.pop(f"{convolution}.weight").transpose(2, 3, 1, 0) * gain
        folded[f"{layer}/bias"] = shift - mean * gain
    return folded


def _published_names(layer: str) -> tuple[str, str]:
    """Returns the names that a layer's convolution and batch normalisation have in the file."""
    if layer == "stem":
        return "conv1", "bn1"
    _, block, name = layer.split("/")
    if name == "shortcut":
        return f"{block}.downsample.0", f"{block}.downsample.1"
    return f"{block}.{name}", f"{block}.{name.replace('conv', 'bn')}"


def _not_a_resnet(weights: PathLike, cause: str) -> InputError:
    return InputError(f"{weights} is not a plain ResNet as timm and torchvision store one: {cause}.")
