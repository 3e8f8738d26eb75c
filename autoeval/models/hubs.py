"""Finds published weights and models: in a file, in a folder, or on Hugging Face as `hf:` or `timm:`."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from autoeval.core.devices import own_gpu
from autoeval.core.errors import InputError, listed, one_line, report_guess
from autoeval.core.paths import as_path, on_disk
from autoeval.core.storage import Arrays, DamagedError, PathLike
from autoeval.io.tables import read_json

FILE = "model.safetensors"
CONFIGURATION, PROCESSOR = "config.json", "preprocessor_config.json"


def locate_weights(weights: PathLike, examples: str) -> Path:
    """Returns the file's path, after downloading it if necessary. `examples` are names that would work.

    A repository may have a revision, as in NAME@COMMIT.
    """
    path = as_path(weights)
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
    return None if as_path(weights).exists() else path.parent.name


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
        with on_disk(path) as copy:
            stored = safetensors.numpy.load_file(copy)
    except (AttributeError, TypeError) as error:
        raise InputError(f"{path} has numbers of a type that NumPy lacks. Save them as float32.") from error
    except safetensors.SafetensorError as error:
        raise DamagedError(
            f"{path} is damaged, or is not a safetensors file. PyTorch's own files are pickles, which can "
            "run code: convert one with safetensors.torch.save_file(net.state_dict(), ...)."
        ) from error
    # PyTorch's `DataParallel` and `torch.compile` add these prefixes.
    return {
        re.sub(r"^(module\.|_orig_mod\.)+", "", name): weight.astype(np.float32)
        for name, weight in stored.items()
    }


# Opens a PyTorch classifier by its name: `hf:` or `timm:`, and a repository, a folder or a file.
# Weights come from safetensors files alone, and no code that comes with a model is run.

_LIBRARIES = {"hf": "transformers", "timm": "timm"}


def is_hub_name(model: Any) -> bool:
    return isinstance(model, str) and model.startswith(tuple(f"{prefix}:" for prefix in _LIBRARIES))


def open_module(name: str) -> tuple[Any, str, str | None]:
    """Returns the module, on a GPU if PyTorch has one, with its name and the revision of its repository.

    That name opens the same model from any working directory, and after the repository has changed.
    """
    prefix, _, source = name.partition(":")
    if source and (local := Path(source).expanduser()).exists():
        source = str(local.resolve() if local.is_dir() else local.parent.resolve() / local.name)
        if local.is_file() and local.suffix != ".safetensors":
            raise InputError(how_to_open(source))
    try:
        torch, library = import_module("torch"), import_module(_LIBRARIES[prefix])
    except ImportError as error:
        raise InputError(
            f"{name} needs PyTorch and {_LIBRARIES[prefix]}: pip install torch {_LIBRARIES[prefix]}."
        ) from error
    try:
        module, revision = (
            _from_transformers(library, source) if prefix == "hf" else _from_timm(library, source)
        )
    except InputError:
        raise
    except Exception as error:  # These libraries and their HTTP client have no common error.
        raise InputError(
            f"{name} cannot be opened. It must be an image classifier with safetensors weights, and need no "
            f"code of its own. {one_line(error)}"
        ) from error
    module = module.eval().to(f"cuda:{own_gpu()}" if torch.cuda.is_available() else "cpu")
    return module, f"{prefix}:{with_revision(source, revision)}", revision


def how_to_open(file: str) -> str:
    """Says what to do with another library's file, which may be a pickle."""
    steps = "is another library's model. Write a function that builds or calls it"
    if Path(file).suffix.lower() in (".pt", ".pth", ".ckpt", ".bin", ".safetensors"):
        steps = (
            "has PyTorch weights, which do not say how to build the model. Write a function that builds the "
            "module and calls its load_state_dict, with torch.load(path, weights_only=True) for a pickle"
        )
    return (
        f"{file} {steps}. Pass the model, or name it as in --model my_model.py:build. Or export it to ONNX."
    )


def _from_transformers(transformers: Any, source: str) -> tuple[Any, str | None]:
    path = Path(source)
    snapshot = None if path.exists() else fetch(source, CONFIGURATION).parent
    folder = snapshot or (path.parent if path.is_file() else path)
    chosen = read_configuration(folder, folder / FILE).get("transformers_weights") or FILE
    if not chosen.endswith((".safetensors", ".safetensors.index.json")):
        raise InputError(f"The config.json of {source} names {chosen}, which is no safetensors file.")
    if path.is_file() and path.name != chosen:
        raise InputError(
            f"Transformers reads this folder's {chosen}. Give {source} that name in a folder of its own."
        )
    revision = snapshot.name if snapshot else None
    location = source.partition("@")[0] if snapshot else str(folder)
    with _silenced(transformers.logging):
        module, loading = transformers.AutoModelForImageClassification.from_pretrained(
            location,
            revision=revision or "main",
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    for file in snapshot.glob("*.safetensors") if snapshot else ():
        require_intact(file)
    _require_trained(source, loading["missing_keys"])
    # Transformers 4 gives float32 whatever the file holds, and 5 the file's type.
    return module.float(), revision


def _require_trained(source: str, unloaded: Iterable[str]) -> None:
    if missing := sorted(name for name in unloaded if "num_batches_tracked" not in name):
        raise InputError(
            f"{source} is no trained classifier: it has no weights for {listed(missing, 3)}, which would be "
            "random."
        )


@contextmanager
def _silenced(logging: Any) -> Iterator[None]:
    """Transformers prints progress bars and tables even without a terminal, and cron would mail them."""
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def _from_timm(timm: Any, source: str) -> tuple[Any, str | None]:
    """Left to itself, timm picks a file, which may be a pickle. So it is given the one that is meant."""
    name, _, asked = source.partition("@")
    architecture = name.removeprefix("timm/")
    is_registered = not Path(source).exists() and "/" not in architecture and timm.is_model(architecture)
    if is_registered:  # It needs no config.json, which timm's own downloads lack.
        source = with_revision(
            timm.get_pretrained_cfg(architecture).hf_hub_id or f"timm/{architecture}", asked
        )
    weights = locate_weights(source, "a name such as timm:resnet18.a1_in1k")
    exact = {"source": "", "file": str(weights), "custom_load": False}
    if not is_registered:
        if "architecture" not in (settings := read_configuration(source, weights)):
            raise InputError(f"{source} has no config.json in timm's format.")
        architecture = f"local-dir:{weights.parent}"
        # timm discards the file's head if the two counts of classes differ.
        if (classes := (settings.get("model_args") or {}).get("num_classes")) is not None:
            exact["num_classes"] = classes
    module = timm.create_model(architecture, pretrained=True, pretrained_cfg_overlay=exact)
    # Some architectures allow missing weights. A file with other names is one that timm has converted.
    with safetensors.safe_open(weights, "pt") as file:
        if (stored := set(file.keys())) <= module.state_dict().keys():
            _require_trained(source, dict(module.named_parameters()).keys() - stored)
    return module, revision_of(source, weights)
