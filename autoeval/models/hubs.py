"""Opens a PyTorch classifier by its name: `hf:` or `timm:`, and a repository, a folder or a file.

Weights come from safetensors files alone, and no code that comes with a model is run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from autoeval.core.errors import InputError, listed, one_line
from autoeval.models.weight_files import (
    CONFIGURATION,
    FILE,
    fetch,
    locate_weights,
    read_configuration,
    require_intact,
    revision_of,
    with_revision,
)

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
    module = module.eval().to("cuda" if torch.cuda.is_available() else "cpu")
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
    if path.is_file() and path.name != FILE:
        raise InputError(
            f"Transformers reads a folder's {FILE}. Give {source} that name in a folder of its own."
        )
    snapshot = None if path.exists() else fetch(source, CONFIGURATION).parent
    revision = snapshot.name if snapshot else None
    location = source.partition("@")[0] if snapshot else str(path.parent if path.is_file() else path)
    with _silenced(transformers.logging):
        module, loading = transformers.AutoModelForImageClassification.from_pretrained(
            location,
            revision=revision or "main",
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    for each in snapshot.glob("*.safetensors") if snapshot else ():
        require_intact(each)
    if missing := sorted(name for name in loading["missing_keys"] if "num_batches_tracked" not in name):
        raise InputError(
            f"{source} is no trained classifier: it has no weights for {listed(missing, 3)}, which would be "
            "random."
        )
    return module, revision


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
    if not is_registered:
        if "architecture" not in read_configuration(source, weights):
            raise InputError(f"{source} has no config.json in timm's format.")
        architecture = f"local-dir:{weights.parent}"
    exact = {"source": "", "file": str(weights), "custom_load": False}
    module = timm.create_model(architecture, pretrained=True, pretrained_cfg_overlay=exact)
    return module, revision_of(source, weights)
