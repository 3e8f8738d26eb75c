"""What differs on a GPU or a TPU, with the device imitated."""

import os
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoeval
from autoeval import InputError
from autoeval.core import devices
from autoeval.metaset.identity import check_fingerprint, take_fingerprint
from autoeval.models.host import as_tensor
from autoeval.models.weights import weights_hash
from autoeval.shifts.plan import placed
from tests.helpers import checked_model, outputs_on

IMAGES = np.random.default_rng(0).random((8, 6, 6, 3), np.float32)


def linear_module(error=0.0, seed=0):
    """`error` imitates the rounding of another device."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(seed)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(108, 4))
    module.register_forward_hook(
        lambda module, inputs, logits: logits * (1 + error * torch.sin(1e4 * logits.float())).to(logits.dtype)
    )
    return module


@pytest.mark.parametrize("wrapped", [False, True], ids=["module", "function"])
def test_the_same_weights_are_recognised_despite_another_devices_rounding(wrapped):
    def model(module):
        if wrapped:
            return checked_model(lambda images: module(images.permute(0, 3, 1, 2)), IMAGES)
        return checked_model(module, IMAGES, mean=0, std=1)

    fingerprint = take_fingerprint(model(linear_module()), {}, 8)
    check_fingerprint(model(linear_module(0.02)), {}, fingerprint)
    retrained = linear_module()
    retrained[1].weight.data *= 1.02
    warmer = linear_module()
    warmer.register_forward_hook(lambda module, inputs, logits: logits / 1.02)
    for other in (retrained, warmer, linear_module(0.3), linear_module(seed=1)):
        with pytest.raises(InputError, match="another model"):
            check_fingerprint(model(other), {}, fingerprint)


def test_the_same_weights_are_recognised_in_another_type():
    torch = pytest.importorskip("torch")
    stored = checked_model(linear_module().to(torch.bfloat16).float(), IMAGES, mean=0, std=1)
    fingerprint = take_fingerprint(stored, {}, 8)
    check_fingerprint(
        checked_model(linear_module(0.01).to(torch.bfloat16), IMAGES, mean=0, std=1), {}, fingerprint
    )


def test_a_function_gets_no_hash_if_it_reaches_more_than_one_network():
    torch, nets, head = pytest.importorskip("torch"), [linear_module(), linear_module(seed=1)], np.eye(4)
    net, mean = nets[0], torch.zeros(3)

    def hashed(function):
        return weights_hash(checked_model(lambda x: function(x.permute(0, 3, 1, 2)), IMAGES))

    whole = weights_hash(checked_model(net, IMAGES, mean=0, std=1))
    assert whole and hashed(lambda x: net(x - mean[:, None, None])) == whole
    assert hashed(lambda x: nets[0](x)) is None
    assert hashed(lambda x: net(x).detach().numpy() @ head) is None


def test_stored_sets_go_by_the_weights(tmp_path, quick_fit):
    def fit(module):
        return quick_fit(
            module, IMAGES, np.arange(8) % 4, mean=0, std=1, metaset=tmp_path, sets=4, set_size=8
        )

    np.testing.assert_array_equal(
        fit(linear_module()).metaset.columns["fd"], fit(linear_module(0.02)).metaset.columns["fd"]
    )
    nudged = linear_module()
    nudged[1].bias.data += 1e-5
    with pytest.raises(InputError, match="differs from this run in: weights"):
        fit(nudged)


@pytest.mark.parametrize("backend", ["tpu", "gpu"])
def test_dlpack_is_not_tried_where_pytorch_lacks_the_device(monkeypatch, backend):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delattr(torch, "from_dlpack")
    np.testing.assert_array_equal(as_tensor(jnp.asarray(IMAGES)), IMAGES)


def test_pytorchs_stream_is_waited_for_before_jax_gets_its_memory_back(monkeypatch):
    torch, waits, images = pytest.importorskip("torch"), [], jnp.asarray(IMAGES)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda device: SimpleNamespace(synchronize=lambda: waits.append(device))
    )
    assert as_tensor(images).data_ptr() != images.unsafe_buffer_pointer() and len(waits) == 1


@pytest.mark.parametrize(
    ("asked", "bfloat16", "expected"),
    [(None, False, "HIGHEST"), ("tensorfloat32", False, "HIGH,"), (None, True, "bf16")],
)
def test_a_jax_model_multiplies_at_the_precision_that_was_asked_for(asked, bfloat16, expected):
    weights = jnp.ones((108, 4))
    model = checked_model(lambda images: images.reshape(len(images), -1) @ weights, IMAGES, bfloat16=bfloat16)
    with jax.default_matmul_precision(asked) if asked else nullcontext():
        assert expected in str(jax.make_jaxpr(model.forward)(model.params, IMAGES))


def test_a_model_on_the_host_may_answer_in_bfloat16():
    model = checked_model(
        lambda images: (images[:, 0, :, 0] - 0.5).astype(jnp.bfloat16), IMAGES, on_host=True
    )
    np.testing.assert_allclose(outputs_on(model, IMAGES).logits, IMAGES[:, 0, :, 0] - 0.5, atol=0.004)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA_ERROR_OUT_OF_MEMORY", True),
        ("hipErrorOutOfMemory", True),
        ("CUBLAS_STATUS_NOT_SUPPORTED", False),
    ],
)
def test_each_librarys_words_for_a_lack_of_memory_are_known(message, expected):
    assert devices.is_out_of_memory(RuntimeError(message)) == expected


def test_a_fit_states_its_devices_and_an_idle_gpu(monkeypatch, caplog, quick_fit, own_model, seed_set):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    with caplog.at_level("INFO", "autoeval"):
        quick_fit(own_model, *seed_set)
    assert "JAX runs on" in caplog.text and "install the extra `cuda`" in caplog.text


def test_xla_keeps_no_cache_of_its_own():
    assert jax.config.jax_persistent_cache_enable_xla_caches == "none"


def test_the_host_stays_among_the_platforms():
    script = "import jax, autoeval; print(jax.config.jax_platforms)"
    ran = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"JAX_PLATFORMS": "cuda"},
        capture_output=True,
        text=True,
    )
    assert ran.stdout == "cuda,cpu\n"


def test_a_seed_set_on_the_host_says_so_if_jax_lacks_the_host(monkeypatch):
    def lacking(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(devices, "pretended_memory", 100)
    monkeypatch.setattr(jax, "local_devices", lacking)
    with pytest.raises(autoeval.InputError, match="JAX_PLATFORMS=cuda,cpu"):
        placed(IMAGES, None)
