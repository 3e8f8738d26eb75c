"""Finds and reads published weights: a safetensors file, its folder, or a repository on Hugging Face."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from autoeval.core.errors import InputError, one_line, report_guess
from autoeval.core.storage import Arrays, DamagedError, PathLike
from autoeval.io.tables import read_json

FILE = "model.safetensors"
CONFIGURATION, PROCESSOR = "config.json", "preprocessor_config.json"


def locate_weights(weights: PathLike, examples: str) -> Path:
    """Returns the file's path, after downloading it if necessary. `examples` are names that would work.

    A repository may have a revision, as in NAME@COMMIT.
    """
    path = Path(weights)
    if path.is_file() or (path / FILE).is_file():
        return path if path.is_file() else path / FILE
    named_as_file = path.suffix in (".safetensors", ".pt", ".pth", ".bin") or not isinstance(weights, str)
    if named_as_file or path.is_dir() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@.+)?", str(weights)):
        raise InputError(
            f"There are no weights at {weights}. Give {examples}, a safetensors file, or its folder."
        )
    require_intact(path := _downloaded(str(weights)))
    return path


def revision_of(weights: PathLike, path: Path) -> str | None:
    """Returns the commit that a repository's file came from. The cache names its folder so."""
    return None if Path(weights).exists() else path.parent.name


def with_revision(name: str, revision: str | None) -> str:
    return f"{name.partition('@')[0]}@{revision}" if revision else name


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_intact(path: Path) -> None:
    """Checks a file in Hugging Face's cache, which is a link to one that is named by its SHA-256."""
    stated = path.readlink().name if path.is_symlink() else ""
    if re.fullmatch("[0-9a-f]{64}", stated) and sha256_of(path) != stated:
        raise DamagedError(
            f"The download {path} is damaged: it does not match its checksum. Delete {path.resolve()}, and "
            "it is fetched again."
        )


def fetch(name: str, file: str) -> Path:
    """Returns a file of the repository NAME or NAME@REVISION."""
    import huggingface_hub  # slow to import

    repository, _, revision = name.partition("@")
    return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision or None))


def _downloaded(repository: str) -> Path:
    import huggingface_hub  # slow to import

    name, _, revision = repository.partition("@")
    if isinstance(
        cached := huggingface_hub.try_to_load_from_cache(name, FILE, revision=revision or None), str
    ):
        return Path(cached)
    report_guess(f"Downloading {repository} from Hugging Face. This happens only once.")
    try:
        return fetch(repository, FILE)
    except Exception as error:  # The client passes on its HTTP library's errors, which differ by version.
        raise InputError(
            f"{FILE} of {repository} cannot be fetched from Hugging Face. Check the name and the network, "
            f"or give the file itself. {one_line(error)}"
        ) from error


def read_configuration(weights: PathLike, path: Path, file: str = CONFIGURATION) -> dict[str, Any]:
    """Returns a configuration that was published with the weights at `path`, or an empty dict."""
    beside = path.with_name(file)
    if not beside.is_file() and (revision := revision_of(weights, path)):
        with suppress(Exception):  # A repository need not have one, and the network may be gone.
            beside = fetch(with_revision(str(weights), revision), file)
    configuration = read_json(beside) if beside.is_file() else {}
    return configuration if isinstance(configuration, dict) else {}


def read_weights(path: Path) -> Arrays:
    try:
        stored = safetensors.numpy.load_file(path)
    except (AttributeError, TypeError) as error:
        raise InputError(f"{path} has numbers of a type that NumPy lacks. Save them as float32.") from error
    except safetensors.SafetensorError as error:
        raise DamagedError(
            f"{path} is damaged, or is not a safetensors file. PyTorch's own files are pickles, which can "
            "run code: convert one with safetensors.torch.save_file(net.state_dict(), ...)."
        ) from error
    # PyTorch's `DataParallel` and `torch.compile` add these prefixes.
    return {
        re.sub(r"^(module\.|_orig_mod\.)+", "", name): each.astype(np.float32)
        for name, each in stored.items()
    }
