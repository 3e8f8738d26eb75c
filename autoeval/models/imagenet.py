"""The scaling of inputs that most pretrained networks expect."""

import numpy as np
from jaxtyping import Array, Float

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


def standardised_as_imagenet(images: Float[Array, "n h w 3"]) -> Float[Array, "n h w 3"]:
    return (images - MEAN) / STD
