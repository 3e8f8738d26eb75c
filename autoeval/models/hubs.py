"""Opens a PyTorch classifier by its name: `hf:NAME`, `hf:FOLDER` or `timm:NAME`.

Weights come from safetensors files alone, and no code that comes with a model is run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from autoeval.core.errors import InputError, listed, one_line
from autoeval.models.weight_files import locate_weights, read_configuration

_LIBRARIES = {"hf": "transformers", "timm": "timm"}


def is_hub_name(model: Any) -> bool:
    return isinstance(model, str) and model.startswith(tuple(f"{prefix}:" for prefix in _LIBRARIES))


def absolute_name(name: str) -> str:
    """Returns the name in a form that opens the same model from any working directory."""
    prefix, _, source = name.partition(":")
    folder = Path(source).expanduser()
    return f"{prefix}:{folder.resolve()}" if source and folder.is_dir() else name


def open_module(name: str) -> Any:
    """Returns the module, on a GPU if PyTorch has one."""
    prefix, _, source = absolute_name(name).partition(":")
    try:
        torch, library = import_module("torch"), import_module(_LIBRARIES[prefix])
    except ImportError as error:
        raise InputError(
            f"{name} needs PyTorch and {_LIBRARIES[prefix]}: pip install torch {_LIBRARIES[prefix]}."
        ) from error
    try:
        module = _from_transformers(library, source) if prefix == "hf" else _from_timm(library, source)
    except InputError:
        raise
    except Exception as error:  # These libraries and their HTTP client have no common error.
        raise InputError(
            f"{name} cannot be opened. It must be an image classifier with safetensors weights, and need no "
            f"code of its own. {one_line(error)}"
        ) from error
    return module.eval().to("cuda" if torch.cuda.is_available() else "cpu")


def _from_transformers(transformers: Any, source: str) -> Any:
    with _silenced(transformers.logging):
        module, loading = transformers.AutoModelForImageClassification.from_pretrained(
            source, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    if missing := sorted(name for name in loading["missing_keys"] if "num_batches_tracked" not in name):
        raise InputError(
            f"{source} is no trained classifier: it has no weights for {listed(missing, 3)}, which would be "
            "random."
        )
    return module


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


def _from_timm(timm: Any, source: str) -> Any:
    """Given a name, timm falls back on pickled weights. So the files are fetched first."""
    if "/" not in source:
        if not timm.is_model(source):
            raise InputError(f"timm has no model {source}. Its names look like resnet18.a1_in1k.")
        source = timm.get_pretrained_cfg(source).hf_hub_id or f"timm/{source}"
    weights = locate_weights(source, "a name such as timm:resnet18.a1_in1k")
    if "architecture" not in read_configuration(source, weights):
        raise InputError(f"{source} has no config.json in timm's format.")
    return timm.create_model(f"local-dir:{weights.parent}", pretrained=True)
