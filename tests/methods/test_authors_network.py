from dataclasses import replace

import jax
import numpy as np
import pytest

from autoeval.metaset.table import Table
from autoeval.methods.estimator import fit_state, predict
from autoeval.methods.paper import authors_network

NETWORK = authors_network("authors", "")


def table_with(distances):
    rng, count = np.random.default_rng(0), len(distances)
    columns = {
        "fd": distances[:, None],
        "mean": rng.random((count, 6)),
        "covariance": rng.random((count, 6, 6)),
    }
    return Table(
        np.arange(count), 0.9 - distances / 50, {name: np.float32(each) for name, each in columns.items()}
    )


@pytest.fixture(scope="module")
def state():
    training = table_with(np.linspace(0, 15, 200))
    return fit_state(NETWORK, training, training, jax.random.key(0))


def test_it_extrapolates_along_the_distance(state):
    beyond = table_with(np.linspace(20, 30, 20))
    assert np.abs(predict(NETWORK, beyond, state) - beyond.accuracy).mean() < 0.05

    def at(distance):
        return predict(
            NETWORK, replace(beyond, columns=beyond.columns | {"fd": np.full((20, 1), distance)}), state
        )

    np.testing.assert_allclose(at(35) - at(20), at(20) - at(5), atol=1e-5)


def test_it_equals_the_same_layers_in_pytorch(state):
    torch = pytest.importorskip("torch")
    functional, table = torch.nn.functional, table_with(np.linspace(5, 10, 4))
    fd, mean, covariance = map(torch.tensor, table.columns.values())

    def weights(name):
        return torch.tensor(state[f"{name} kernel"].T), torch.tensor(state[f"{name} bias"])

    (filters, bias), (merge, merge_bias) = weights("filters"), weights("merge")
    maps = functional.conv2d(covariance.mT[:, None], filters[:, None, :, None], bias).relu()
    rows = functional.conv2d(maps, merge[..., None, None], merge_bias).relu().flatten(1)
    branches = [
        functional.linear(rows, *weights("rows")).relu(),
        functional.linear(mean, *weights("mean")),
        fd,
    ]
    percent = functional.linear(
        functional.linear(torch.cat(branches, 1), *weights("hidden")), *weights("output")
    )
    np.testing.assert_allclose(predict(NETWORK, table, state), percent[:, 0] / 100, atol=1e-5)
