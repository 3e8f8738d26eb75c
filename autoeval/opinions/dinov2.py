"""DINOv2 (Oquab and others, 2023): a vision transformer whose features serve many tasks as they are."""

import logging
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.models.networks.network import MEAN, STD

# The published sizes all have heads of 64 values.
_PUBLISHED_WIDTHS = (384, 768, 1024, 1536)


class Architecture(NamedTuple):
    """What the weights' shapes do not show. The defaults are those of every published size.

    With `bfloat16`, the dense layers multiply in that type on every device. That moves the features by a
    hundredth of their length, and saves a third of the time on a CPU that has it.
    """

    head_width: int = 64
    epsilon: float = 1e-6
    mean: tuple[float, ...] = tuple(MEAN.tolist())
    std: tuple[float, ...] = tuple(STD.tolist())
    bfloat16: bool = False


_PROJECTION = "embeddings.patch_embeddings.projection"

# Each block's dense layers, by the names that they have in the published files.
_DENSE = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "project": "attention.output.dense",
    "expand": "mlp.fc1",
    "shrink": "mlp.fc2",
}


def architecture_of(stored: Arrays, configuration: dict[str, Any], processor: dict[str, Any]) -> Architecture:
    """Reads Transformers' config.json and preprocessor_config.json, either of which may be empty."""
    width, usual = stored["embeddings.cls_token"].shape[-1], Architecture()
    if (activation := configuration.get("hidden_act", "gelu")) != "gelu":
        raise InputError(f"This DINOv2 has the activation {activation}, and not gelu. Pass it as a function.")
    if "num_attention_heads" not in configuration and width not in _PUBLISHED_WIDTHS:
        remedy = "This DINOv2 is of no published size, so put its config.json beside its weights."
        if width % usual.head_width:
            raise InputError(remedy)
        logging.getLogger("autoeval").warning(f"{remedy} Without it, its opinion may be weak.")
    plain = {} if processor.get("do_normalize", True) else {"image_mean": 0, "image_std": 1}
    mean, std = (
        tuple(np.ravel((processor | plain).get(f"image_{name}", getattr(usual, name))).tolist())
        for name in ("mean", "std")
    )
    heads = configuration.get("num_attention_heads", width // usual.head_width)
    return Architecture(width // heads, configuration.get("layer_norm_eps", usual.epsilon), mean, std)


def patch_size(stored: Arrays) -> int:
    return stored[f"{_PROJECTION}.weight"].shape[-1]


def dinov2_features(
    architecture: Architecture, weights: Any, images: Float[Array, "n side side 3"]
) -> Float[Array, "n d"]:
    """Returns the class token of images in [0, 1], which Transformers calls the pooled output."""
    count, grid = len(images), math.isqrt(len(weights["positions"]))
    patch, block = images.shape[1] // grid, partial(_block, architecture)
    inputs = (images - np.array(architecture.mean, np.float32)) / np.array(architecture.std, np.float32)
    patches = inputs.reshape(count, grid, patch, grid, patch * 3).swapaxes(2, 3)
    tokens = _dense(weights["patches"], patches.reshape(count, grid**2, -1))
    class_token = jnp.broadcast_to(weights["class_token"], (count, 1, tokens.shape[2]))
    tokens = jnp.concatenate([class_token, tokens], axis=1) + weights["positions"]
    tokens, _ = jax.lax.scan(lambda tokens, each: (block(each, tokens), None), tokens, weights["blocks"])
    return _normalised(
        weights["norm"], block(weights["last_block"], tokens, kept=1)[:, 0], architecture.epsilon
    )


def _block(
    architecture: Architecture, weights: Any, tokens: Float[Array, "n tokens d"], kept: int | None = None
) -> Float[Array, "n kept d"]:
    """Computes the first `kept` tokens of the next layer. They still attend to all tokens."""
    inputs, tokens = _normalised(weights["norm1"], tokens, architecture.epsilon), tokens[:, :kept]
    query, key, value = (
        _dense(weights[name], rows).reshape(*rows.shape[:2], -1, architecture.head_width)
        for name, rows in [("query", inputs[:, :kept]), ("key", inputs), ("value", inputs)]
    )
    attended = jax.nn.dot_product_attention(query, key, value).reshape(tokens.shape)
    tokens += weights["gain1"] * _dense(weights["project"], attended)
    hidden = jax.nn.gelu(
        _dense(weights["expand"], _normalised(weights["norm2"], tokens, architecture.epsilon)),
        approximate=False,
    )
    return tokens + weights["gain2"] * _dense(weights["shrink"], hidden)


def _dense(layer: Any, values: Float[Array, "*shape a"]) -> Float[Array, "*shape b"]:
    rows = values.reshape(-1, values.shape[-1]).astype(layer["weight"].dtype)
    return (jnp.matmul(rows, layer["weight"], preferred_element_type=jnp.float32) + layer["bias"]).reshape(
        *values.shape[:-1], -1
    )


def _normalised(layer: Any, values: Float[Array, "*shape d"], epsilon: float) -> Float[Array, "*shape d"]:
    centred = values - values.mean(axis=-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.mean(centred**2, axis=-1, keepdims=True) + epsilon)
    return centred * scale * layer["weight"] + layer["bias"]


def dinov2_weights(stored: Arrays, side: int, architecture: Architecture) -> dict[str, Any]:
    """Arranges a Transformers file's arrays for images of `side` pixels.

    Raises `KeyError` if the file lacks an array.
    """

    def layer(name: str) -> Arrays:
        return {"weight": stored[f"{name}.weight"].T, "bias": stored[f"{name}.bias"]}

    def dense(name: str) -> Arrays:
        dtype = jnp.bfloat16 if architecture.bfloat16 else np.float32
        return layer(name) | {"weight": stored[f"{name}.weight"].astype(dtype).T}

    def block(name: str) -> dict[str, Any]:
        return {
            **{ours: dense(f"{name}.{theirs}") for ours, theirs in _DENSE.items()},
            **{f"norm{n}": layer(f"{name}.norm{n}") for n in (1, 2)},
            **{f"gain{n}": stored[f"{name}.layer_scale{n}.lambda1"] for n in (1, 2)},
        }

    kernel, depth = stored[f"{_PROJECTION}.weight"], sum(name.endswith("mlp.fc1.bias") for name in stored)
    blocks = [block(f"encoder.layer.{index}") for index in range(max(depth, 1))]
    return {
        "patches": {
            "weight": kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)),
            "bias": stored[f"{_PROJECTION}.bias"],
        },
        "class_token": stored["embeddings.cls_token"],
        "positions": _positions_for(stored["embeddings.position_embeddings"][0], side // patch_size(stored)),
        "blocks": jax.tree.map(lambda *arrays: np.stack(arrays)[:-1], *blocks),
        "last_block": blocks[-1],
        "norm": layer("layernorm"),
    }


def _positions_for(positions: Float[np.ndarray, "stored d"], grid: int) -> Float[np.ndarray, "tokens d"]:
    """Resizes the patches' position embeddings to another grid. The first row is the class token's."""
    stored_grid = round((len(positions) - 1) ** 0.5)
    resize, square = _bicubic(stored_grid, grid), positions[1:].reshape(stored_grid, stored_grid, -1)
    resized = np.einsum("ai,bj,ijd->abd", resize, resize, square, optimize=True)
    return np.concatenate([positions[:1], resized.reshape(grid**2, -1)]).astype(np.float32)


def _bicubic(source: int, target: int) -> Float[np.ndarray, "target source"]:
    """PyTorch's bicubic resizing as a matrix. Its kernel has a = -0.75, where JAX and Pillow have -0.5."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    return np.einsum("at,ats->as", weights, np.eye(source)[taps.clip(0, source - 1)])
