import gc
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest
from filelock import FileLock
from jax.experimental.compilation_cache import compilation_cache
from sklearn.datasets import load_digits

import autoeval
from autoeval.core.devices import use_cache
from autoeval.models.hubs import locate_weights
from autoeval.opinions.encoder import DEFAULT_ENCODER
from autoeval.shifts import recipe as built_in
from tests.helpers import BRIEF_TUNING, DIMMING, FEW_OPS, LIGHT_WIDE

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")

# Tracing makes millions of small objects, and Python would search them for cycles again and again.
gc.set_threshold(100_000, 20, 50)

# The tests spend most of their time compiling, which these halve.
QUICK_COMPILATION = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
)
BEFORE_JAX_0_11 = "--xla_cpu_use_fusion_emitters=false"
UNOPTIMISED = "jax_disable_most_optimizations"

FIRST_FILES = ("test_defaults.py", "test_fitting.py")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Run the slow tests too.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow; add --slow to run it"))
    # Two files start the shared fits side by side. Other files that need those come last, and never wait.
    waiting = {item.path for item in items if {"evaluator", "default_evaluator"} & set(item.fixturenames)}
    items.sort(key=lambda item: (item.path.name not in FIRST_FILES, item.path in waiting))


def optimise(wanted):
    """Returns the former setting. Unoptimised, programs compile three times as fast, and most run briefly."""
    if (is_off := jax.config.values.get(UNOPTIMISED)) is not None:
        jax.config.update(UNOPTIMISED, not wanted)
    return not is_off


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    optimise(any(map(item.get_closest_marker, ["slow", "optimised"])))


def pytest_configure():
    """XLA aborts on a flag that it lacks, so another process tries them first."""
    if "XLA_FLAGS" not in os.environ:
        trial = [sys.executable, "-c", "import jax; assert jax.default_backend() == 'cpu'"]
        works = (
            flags
            for flags in (f"{QUICK_COMPILATION} {BEFORE_JAX_0_11}", QUICK_COMPILATION)
            if not subprocess.run(
                trial, env=os.environ | {"XLA_FLAGS": flags}, capture_output=True
            ).returncode
        )
        os.environ["XLA_FLAGS"] = next(works, "")


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    """A folder for all of the tests' processes."""
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


def made_once(path, make, save, load):
    with FileLock(f"{path}.lock"):
        if path.exists():
            return load(path)
        was_optimised = optimise(True)
        save(made := make(), path)
        optimise(was_optimised)
    return made


@pytest.fixture(scope="session", autouse=True)
def shared_compilation(shared):
    """Tests and their processes share compiled programs, and leave the user's cache alone."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(shared / "compiled")
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    compilation_cache.reset_cache()
    use_cache()


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("AUTOEVAL_DATA")
    if not folder or not Path(folder, "digits", "mnist").is_dir():
        pytest.skip("AUTOEVAL_DATA does not name a data folder with MNIST")
    return Path(folder)


@pytest.fixture(scope="session")
def published_encoder():
    try:
        locate_weights(DEFAULT_ENCODER, "")
    except autoeval.InputError as error:
        pytest.skip(str(error))
    return DEFAULT_ENCODER


@pytest.fixture(scope="session")
def digits():
    """scikit-learn's handwriting as 12 x 12 uint8 images, in a fixed random order."""
    data = load_digits()
    order = np.random.RandomState(0).permutation(len(data.images))
    images = np.pad((data.images[order] * 255 / 16).astype(np.uint8), ((0, 0), (2, 2), (2, 2)))
    return images[..., None], data.target[order]


@pytest.fixture(scope="session")
def seed_set(digits):
    return digits[0][1000:1500], digits[1][1000:1500]


@pytest.fixture(scope="session")
def held_out(digits):
    return digits[0][1500:], digits[1][1500:]


@pytest.fixture(scope="session")
def lenet(digits, shared):
    make = partial(autoeval.train, digits[0][:1000], digits[1][:1000], size=12)
    return made_once(shared / "lenet", make, autoeval.save_model, autoeval.load_model)


@pytest.fixture(scope="session")
def evaluator(lenet, seed_set, shared):
    make = partial(autoeval.fit, lenet, *seed_set, recipe="paper", sets=200, set_size=200)
    return made_once(shared / "evaluator", make, autoeval.Evaluator.save, autoeval.load)


@pytest.fixture(scope="session")
def default_metaset(shared):
    """The folder of `default_evaluator`'s sets."""
    return shared / "metaset"


@pytest.fixture(scope="session")
def default_evaluator(lenet, seed_set, default_metaset, shared):
    make = partial(
        autoeval.fit, lenet, *seed_set, sets=240, set_size=200, metaset=default_metaset, pictures=True
    )
    return made_once(shared / "default evaluator", make, autoeval.Evaluator.save, autoeval.load)


@pytest.fixture
def few_ops(monkeypatch):
    """Gives the default recipes few ops, for the manual's pages and other code that cannot name a recipe."""
    monkeypatch.setitem(built_in.BUILT_IN, "wide", LIGHT_WIDE)
    monkeypatch.setitem(
        built_in.BUILT_IN, "photo", replace(built_in.PHOTO, steps=FEW_OPS, companion_images=0)
    )
    monkeypatch.setitem(built_in.BUILT_IN, "imaging", replace(built_in.IMAGING, steps=FEW_OPS))


@pytest.fixture(scope="session")
def quick_fit():
    """`fit` with one op, a linear regression and no interval, for tests about something else."""
    small = {"sets": 40, "set_size": 100, "recipe": DIMMING, "only": ["linear"], "intervals": False}
    return partial(autoeval.fit, **small, tuning=BRIEF_TUNING)


@pytest.fixture(scope="session")
def own_model(digits):
    """A user's plain function: the nearest class average."""
    rows, labels = digits[0][:1000].reshape(1000, -1) / 255, digits[1][:1000]
    centres = np.stack([rows[labels == label].mean(axis=0) for label in range(10)]).astype(np.float32)
    return lambda images: 4 * images.reshape(len(images), -1) @ centres.T - 2 * (centres**2).sum(axis=1)
