import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Files of odd shapes, and one that has the models' size already, in three of the five classes."""
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for index in range(24):
        width, height = (32, 32) if index == 0 else rng.integers(21, 200, 2)
        left, top = rng.integers(0, 200, 2)
        path = folder / ["tench", "golden_retriever", "Airliner"][index % 3] / f"{index}.jpg"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(load_sample_images().images[index % 2][top : top + height, left : left + width]).save(
            path
        )
    return folder
