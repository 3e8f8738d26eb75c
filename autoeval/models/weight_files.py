"""Finds and reads published weights: a safetensors file, its folder, or a repository on Hugging Face."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from autoeval.core.errors import InputError, one_line, report_guess
from autoeval.core.storage import Arrays, PathLike
from autoeval.io.tables import read_json

FILE = "model.safetensors"
_CONFIGURATION = "config.json"


def locate_weights(weights: PathLike, examples: str) -> Path:
    """Returns the file's path, after downloading it if necessary. `examples` are names that would work."""
    path = Path(weights)
    if path.is_file() or (path / FILE).is_file():
        return path if path.is_file() else path / FILE
    named_as_file = path.suffix in (".safetensors", ".pt", ".pth", ".bin") or not isinstance(weights, str)
    if named_as_file or path.is_dir() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(weights)):
        raise InputError(
            f"There are no weights at {weights}. Give {examples}, a safetensors file, or its folder."
        )
    return _downloaded(str(weights))


def _downloaded(repository: str) -> Path:
    import huggingface_hub  # slow to import

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, FILE), str):
        return Path(cached)
    report_guess(f"Downloading {repository} from Hugging Face. This happens only once.")
    try:
        return Path(huggingface_hub.hf_hub_download(repository, FILE))
    except Exception as error:  # The client passes on its HTTP library's errors, which differ by version.
        raise InputError(
            f"{FILE} of {repository} cannot be fetched from Hugging Face. Check the name and the network, "
            f"or give the file itself. {one_line(error)}"
        ) from error


def read_configuration(weights: PathLike, path: Path) -> dict[str, Any]:
    """Returns the configuration that was published with the weights at `path`, or an empty dict."""
    beside = path.with_name(_CONFIGURATION)
    if not beside.is_file() and not Path(weights).exists():
        import huggingface_hub

        with suppress(Exception):  # A repository need not have one, and the network may be gone.
            beside = Path(huggingface_hub.hf_hub_download(str(weights), _CONFIGURATION))
    configuration = read_json(beside) if beside.is_file() else {}
    return configuration if isinstance(configuration, dict) else {}


def read_weights(path: Path) -> Arrays:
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
