"""The software and the hardware that a result comes from."""

import os
import platform
from importlib.metadata import version
from typing import Any

import jax

from autoeval.core.version import __version__


def environment() -> dict[str, Any]:
    libraries = {name: version(name) for name in ("jax", "numpy", "scikit-learn")}
    versions = {"autoeval": __version__, **libraries, "python": platform.python_version()}
    return {"versions": versions, "hardware": hardware()}


def hardware() -> str:
    devices = jax.local_devices()
    accelerators = "" if devices[0].platform == "cpu" else f" and {len(devices)} x {devices[0].device_kind}"
    return f"{os.cpu_count()} {platform.machine()} cores{accelerators}"
