"""Loads published ResNet weights, from safetensors files with timm's or torchvision's layer names."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from flax import nnx

from autoeval.core.defaults import Aspect
from autoeval.core.errors import InputError, listed, one_line, whole_number
from autoeval.core.storage import Arrays, PathLike
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.network import weights_of, with_weights
from autoeval.models.resnet import Layout, ResNet

SIDE = 224

_REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
_FILE = "model.safetensors"
_SIDES = (32, 1024)
_EPSILON = 1e-5


def load_resnet(weights: PathLike, *, size: int = SIDE, aspect: Aspect = "stretch") -> ResNet:
    """Loads a pretrained ResNet with its published head, which is usually ImageNet's.

    The weights must be those of a plain ResNet of any depth, with timm's or torchvision's layer names,
    trained with ImageNet's mean and standard deviation. Batch normalisation is folded into the convolutions
    on loading, and the logits stay within 0.001 of PyTorch's.

    Args:
        weights: "resnet18", "resnet50", a Hugging Face repository, or a safetensors file or its folder. The
            two short names stand for "timm/resnet18.a1_in1k" and "timm/resnet50.a1_in1k". Loading by name
            needs the `hub` extra. PyTorch's .pth files are pickles, and are refused.
        size: The side that images are converted to, from 32 to 1,024. By default 224.
        aspect: How images that are not square are converted: "stretch", "crop" or "pad".

    Returns:
        A model that takes RGB images in [0, 1]. Its class names are the numbers of its outputs.
    """
    return read_resnet(weights, size, aspect, with_head=True)


def read_resnet(weights: PathLike, size: int, aspect: Aspect, with_head: bool) -> ResNet:
    """Loads a ResNet. If `with_head` is False, the file needs no head, and a blank two-class one is used."""
    side = whole_number("A ResNet's size", size, *_SIDES)
    preprocessing, stored = Preprocessing(side, side, 3, aspect), _read(_locate(weights))
    try:
        layout = _layout(stored)
        if not with_head:
            stored |= {
                "fc.weight": np.zeros((2, layout.features), np.float32),
                "fc.bias": np.zeros(2, np.float32),
            }
        classes = tuple(map(str, range(len(stored["fc.bias"]))))
        blank = nnx.eval_shape(lambda: ResNet(preprocessing, classes, layout, nnx.Rngs(0)))
        shapes = {name: each.shape for name, each in weights_of(blank).items()}
        folded = _folded(stored, [name.removesuffix("/kernel") for name in shapes if "kernel" in name])
    except KeyError as error:
        raise _not_a_resnet(weights, f"it lacks {error.args[0]}") from error
    except ValueError as error:
        raise _not_a_resnet(weights, "its layers have other shapes") from error
    if unused := [name for name in stored if not name.endswith("num_batches_tracked")]:
        raise _not_a_resnet(weights, f"it also has {listed(sorted(unused), 3)}")
    if shapes != {name: each.shape for name, each in folded.items()}:
        raise _not_a_resnet(weights, "its layers have other shapes")
    if not all(np.isfinite(each).all() for each in folded.values()):
        raise InputError(f"The weights in {weights} have NaN or infinite values, or a negative variance.")
    return with_weights(blank, folded)


def _locate(weights: PathLike) -> Path:
    path = Path(weights)
    if path.is_file() or (path / _FILE).is_file():
        return path if path.is_file() else path / _FILE
    repository = _REPOSITORIES.get(str(weights).lower().replace("-", ""), str(weights))
    named_as_file = path.suffix in (".safetensors", ".pt", ".pth", ".bin") or not isinstance(weights, str)
    if named_as_file or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise InputError(
            f"There are no weights at {weights}. Give resnet18, resnet50, a repository on Hugging Face such "
            f"as {_REPOSITORIES['resnet50']}, or a safetensors file."
        )
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise InputError('Loading weights by name needs an extra: pip install "autoeval[hub]".') from error
    try:
        return Path(hf_hub_download(repository, _FILE))
    except Exception as error:  # The client passes on its HTTP library's errors, which differ by version.
        raise InputError(
            f"{_FILE} of {repository} cannot be fetched from Hugging Face. Check the name and the network, "
            f"or give the file itself. {one_line(error)}"
        ) from error


def _read(path: Path) -> Arrays:
    try:
        stored = safetensors.numpy.load_file(path)
    except (AttributeError, TypeError) as error:
        raise InputError(f"{path} has numbers of a type that NumPy lacks. Save them as float32.") from error
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is damaged, or is not a safetensors file. PyTorch's own files are pickles, which can "
            "run code: convert one with safetensors.torch.save_file(net.state_dict(), ...)."
        ) from error
    # PyTorch's `DataParallel` and `torch.compile` add these prefixes.
    return {
        re.sub(r"^(module\.|_orig_mod\.)+", "", name): each.astype(np.float32)
        for name, each in stored.items()
    }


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
