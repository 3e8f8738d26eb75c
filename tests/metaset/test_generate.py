import jax
import numpy as np
import pytest

import autoeval
from autoeval.metaset.generate import generate_table
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean
from autoeval.metaset.summarise import QueuedRowMaker
from autoeval.methods.paper import PAPER_REPRESENTATIONS
from autoeval.models.model import MAIN
from autoeval.shifts.sampler import SeedImages, make_sampler
from autoeval.tasks.classification import CLASSIFICATION
from tests.helpers import PAPERS_METHODS, checked_model, outputs_on


def row_maker(model, seed_set, batch_size):
    classifier = checked_model(model, seed_set[0])
    classifier.batching.asked = batch_size
    outputs = outputs_on(classifier, seed_set[0])
    reducer = fit_reducer(PAPER_REPRESENTATIONS, Clean.of_classes(outputs, seed_set[1], outputs))
    sampler = make_sampler(autoeval.Recipe.named("paper"), SeedImages(*seed_set), None, 0)
    return QueuedRowMaker(sampler, {MAIN: classifier}, CLASSIFICATION.scorer(classifier), reducer, 101)


@pytest.mark.parametrize("number", [0, 7, 199])
def test_a_set_drawn_again_gives_its_row_through_the_real_path(evaluator, seed_set, number):
    drawn = autoeval.draw_set(*seed_set, number, **evaluator.settings)
    comparison = autoeval.compare(evaluator, {"set": (drawn.images, drawn.labels)})
    assert comparison.truth["set"] == pytest.approx(evaluator.metaset.accuracy[number])
    for name, column in evaluator.metaset.columns.items():
        row = comparison.estimates["set"].representations
        np.testing.assert_allclose(row[name], column[number], atol=1e-4, rtol=1e-3, err_msg=name)


def test_a_wide_set_drawn_again_has_its_accuracy(default_evaluator, seed_set):
    drawn = {str(n): autoeval.draw_set(*seed_set, n, **default_evaluator.settings) for n in range(12)}
    comparison = autoeval.compare(default_evaluator, {n: (s.images, s.labels) for n, s in drawn.items()})
    np.testing.assert_allclose(
        list(comparison.truth.values()), default_evaluator.metaset.accuracy[:12], atol=0.011
    )


def test_the_batch_size_does_not_change_the_table(own_model, seed_set):
    settings = {"recipe": "paper", "sets": 6, "set_size": 101, **PAPERS_METHODS}
    tables = [
        autoeval.make_metaset(own_model, *seed_set, batch_size=size, **settings).table for size in (1, 7, 128)
    ]
    for table in tables[1:]:
        np.testing.assert_array_equal(table.accuracy, tables[0].accuracy)
        for name, column in table.columns.items():
            np.testing.assert_allclose(column, tables[0].columns[name], atol=1e-4, rtol=1e-3, err_msg=name)


def test_more_sets_compile_nothing_and_leave_nothing_on_the_device(own_model, seed_set, caplog):
    make_row = row_maker(own_model, seed_set, 32)
    first = generate_table(make_row, range(4))
    arrays = len(jax.live_arrays())
    jax.config.update("jax_log_compiles", True)  # The context manager would not reach the worker threads.
    try:
        more = generate_table(make_row, range(100))
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text
    finally:
        jax.config.update("jax_log_compiles", False)
    assert len(jax.live_arrays()) <= arrays
    np.testing.assert_array_equal(more.accuracy[:4], first.accuracy)
