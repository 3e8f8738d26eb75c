import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

import autoeval
from autoeval.data.preprocessing import Preprocessing
from autoeval.opinions.encoder import _dinov2_model
from tests.helpers import outputs_on

SIDE = 140


def assert_equal_to_transformers(folder, tolerance, side=SIDE, mean=(0.485, 0.456, 0.406)):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    photographs = [Image.fromarray(each).resize((side, side)) for each in load_sample_images().images]
    images = np.stack(photographs) / np.float32(255)
    normalised = (images - np.float32(mean)) / np.float32([0.229, 0.224, 0.225])
    with torch.no_grad():
        published = transformers.Dinov2Model.from_pretrained(folder).eval()
        expected = published(torch.from_numpy(normalised).permute(0, 3, 1, 2)).pooler_output.numpy()
    found = outputs_on(_dinov2_model(folder, Preprocessing(side, side, 3), bfloat16=False), images).logits
    assert np.abs(expected[0] - expected[1]).max() > 100 * tolerance
    np.testing.assert_allclose(found, expected, atol=tolerance)
    np.testing.assert_allclose(
        autoeval.load_encoder(folder, bfloat16=False)(images), expected, atol=tolerance
    )
    rounding = np.linalg.norm(autoeval.load_encoder(folder)(images) - expected) / np.linalg.norm(expected)
    assert 1e-5 < rounding < 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stored_side", "changes"),
    [(56, {}), (518, {}), (64, {"patch_size": 16, "num_attention_heads": 4, "layer_norm_eps": 0.1})],
)
def test_random_weights_give_the_features_of_transformers(stored_side, changes, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    layout = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2} | changes
    network = transformers.Dinov2Model(transformers.Dinov2Config(image_size=stored_side, **layout))
    torch.manual_seed(0)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.1 if weight.ndim in (2, 4) else 0.7)
    network.save_pretrained(tmp_path)
    if changes:
        (tmp_path / "preprocessor_config.json").write_text('{"image_mean": [0.1, 0.2, 0.3]}')
    assert_equal_to_transformers(tmp_path, 1e-4, *([144, (0.1, 0.2, 0.3)] if changes else []))


@pytest.mark.slow
def test_the_published_weights_give_the_publishers_features(published_encoder):
    assert_equal_to_transformers(published_encoder, 1e-3)
