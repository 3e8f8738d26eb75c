"""Small ResNets with random weights, stored as timm and torchvision store theirs."""

import numpy as np
import safetensors.numpy


def published_weights(blocks=(1, 1), bottleneck=False, width=4, classes=5):
    rng, weights = np.random.default_rng(0), {}

    def layer(convolution, norm, given, made, side):
        weights[f"{convolution}.weight"] = rng.normal(0, (2 / given) ** 0.5 / side, (made, given, side, side))
        weights[f"{norm}.weight"], weights[f"{norm}.running_var"] = rng.uniform(0.5, 1.5, (2, made))
        weights[f"{norm}.bias"], weights[f"{norm}.running_mean"] = rng.normal(0, 0.2, (2, made))
        weights[f"{norm}.num_batches_tracked"] = np.zeros(())

    layer("conv1", "bn1", 3, width, 7)
    channels = width
    for stage, count in enumerate(blocks):
        for index in range(count):
            name, inner = f"layer{stage + 1}.{index}", width << stage
            shapes = [(channels, inner, 3), (inner, inner, 3)]
            if bottleneck:
                shapes = [(channels, inner, 1), (inner, inner, 3), (inner, 4 * inner, 1)]
            for number, shape in enumerate(shapes, 1):
                layer(f"{name}.conv{number}", f"{name}.bn{number}", *shape)
            if shapes[-1][1] != channels:
                layer(f"{name}.downsample.0", f"{name}.downsample.1", channels, shapes[-1][1], 1)
            channels = shapes[-1][1]
    weights["fc.weight"], weights["fc.bias"] = rng.normal(size=(classes, channels)), rng.normal(size=classes)
    return {name: each.astype(np.float32) for name, each in weights.items()}


def saved(path, weights=None):
    safetensors.numpy.save_file(published_weights() if weights is None else weights, path)
    return path
