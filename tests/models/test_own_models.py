"""Models of other kinds give what the same function gives in JAX."""

import flax.linen as linen
import jax
import numpy as np
import onnx
import pytest
from flax import nnx
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit, softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import autoeval
from autoeval import InputError
from autoeval.metaset.identity import check_fingerprint, take_fingerprint
from tests.helpers import BRIEF_TUNING, PAPERS_METHODS, checked_model, outputs_on

NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
IMAGES = np.random.default_rng(0).random((37, 5, 4, 3), np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal((60, 4), np.float32)
LOGITS = IMAGES.reshape(37, -1) @ WEIGHTS


def probabilities_of(model):
    classifier = checked_model(model, IMAGES)
    return softmax(outputs_on(classifier, IMAGES).logits, axis=1), classifier.on_host


class Nnx(nnx.Module):
    def __init__(self):
        self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(0))

    def __call__(self, images):
        return self.dropout(images.reshape(len(images), -1)) @ WEIGHTS


class Linen(linen.Module):
    @linen.compact
    def __call__(self, images):
        return linen.Dense(4, use_bias=False)(images.reshape(len(images), -1))


def in_place(images):
    images *= 2
    return np.asarray(images).reshape(len(images), -1).astype(float) @ WEIGHTS / 2


@pytest.mark.parametrize(
    ("model", "on_host"),
    [
        (Nnx(), False),
        ((Linen(), {"params": {"Dense_0": {"kernel": WEIGHTS}}}), False),
        (lambda images: jax.nn.softmax(images.reshape(len(images), -1) @ WEIGHTS), False),
        (in_place, True),
        (lambda images: softmax(in_place(images), axis=1).tolist(), True),
    ],
    ids=["NNX", "Linen", "JAX probabilities", "NumPy", "lists of probabilities"],
)
def test_every_form_gives_the_same_outputs(model, on_host):
    found = probabilities_of(model)
    assert found[1] == on_host
    np.testing.assert_allclose(found[0], softmax(LOGITS, axis=1), atol=1e-5)


@pytest.mark.parametrize(
    "form", [lambda z: z, lambda z: z[:, None], expit], ids=["flat", "column", "probability"]
)
def test_one_score_stands_for_two_classes(form):
    found, _ = probabilities_of(lambda images: form(in_place(images)[:, 0]))
    np.testing.assert_allclose(found[:, 1], expit(LOGITS[:, 0]), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Linen(), "needs its variables"),
        (RandomForestClassifier(), "predict_proba"),
        (lambda images: in_place(images).argmax(axis=1), "predicted classes"),
        (lambda images: in_place(images - images.mean(axis=0)), "batch statistics"),
        (lambda images: (images - images.mean(axis=0)).reshape(-1, 60) @ WEIGHTS, "batch statistics"),
        (lambda images: np.asarray(images).reshape(-1, 7), "fails on images of shape"),
    ],
)
def test_a_model_that_cannot_work_is_told_why(model, message):
    with pytest.raises(InputError, match=message):
        checked_model(model, IMAGES)


def save_onnx(path, shape, weights, kind=TensorProto.FLOAT):
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["floats"], ["rows"]),
        helper.make_node("MatMul", ["rows", "weights"], ["logits"]),
    ]
    ends = (
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_tensor_value_info("logits", 1, None)],
    )
    graph = helper.make_graph(nodes, "linear", *ends, [numpy_helper.from_array(weights, "weights")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return path


@pytest.mark.parametrize(
    ("shape", "options", "prepared"),
    [
        (["n", 5, 4, 3], {}, IMAGES),
        ([1, 3, 5, 4], {}, IMAGES.transpose(0, 3, 1, 2)),
        (
            [7, 3, "h", "w"],
            {"mean": 0.5, "std": [1, 2, 4]},
            ((IMAGES - 0.5) / [1, 2, 4]).transpose(0, 3, 1, 2),
        ),
        ([500, 5, 4, 3], {"bgr": True, "scale": 255, "mean": [1, 2, 3]}, 255 * IMAGES[..., ::-1] - [1, 2, 3]),
        (["n", 60], {}, IMAGES),
    ],
)
def test_an_onnx_file_gets_the_input_that_its_options_describe(tmp_path, shape, options, prepared):
    model = autoeval.load_onnx(save_onnx(tmp_path / "m.onnx", shape, WEIGHTS), **options)
    found = outputs_on(checked_model(model, IMAGES), IMAGES).logits
    np.testing.assert_allclose(found, prepared.reshape(37, -1) @ WEIGHTS, 1e-4, 1e-3)


def test_bad_onnx_files_name_the_cause(tmp_path):
    with pytest.raises(InputError, match="give its layout"):
        autoeval.load_onnx(save_onnx(tmp_path / "m.onnx", ["n", "a", "b", "c"], WEIGHTS))
    (tmp_path / "m.onnx").write_bytes((tmp_path / "m.onnx").read_bytes()[:50])
    with pytest.raises(InputError, match="is damaged"):
        autoeval.load_onnx(tmp_path / "m.onnx")


@pytest.mark.slow
def test_a_numpy_function_gives_the_table_of_its_jax_twin(quick_fit, own_model, seed_set):
    settings = {"recipe": autoeval.Recipe.named("paper", version=1), **PAPERS_METHODS}
    fused = quick_fit(own_model, *seed_set, **settings).metaset
    fed = quick_fit(lambda images: own_model(np.asarray(images)), *seed_set, **settings).metaset
    np.testing.assert_allclose(fed.accuracy, fused.accuracy, atol=0.011)
    for name in ("fd", "mean"):
        np.testing.assert_allclose(fed.columns[name], fused.columns[name], atol=1e-4)


@pytest.mark.slow
def test_a_forest_with_named_classes(digits, seed_set, held_out, tmp_path):
    forest = RandomForestClassifier(20, random_state=0).fit(
        digits[0][:1000].reshape(1000, -1) / 255, NAMES[digits[1][:1000]]
    )

    def model(images):
        return forest.predict_proba(images.reshape(len(images), -1))

    evaluator = autoeval.fit(
        model, seed_set[0], NAMES[seed_set[1]], sets=160, set_size=200, companion=False, tuning=BRIEF_TUNING
    )
    noise = np.random.default_rng(0).normal(0, 0.3, held_out[0].shape)
    targets = {"clean": held_out[0], "noisy": np.clip(held_out[0] / 255 + noise, 0, 1)}
    comparison = autoeval.compare(
        evaluator, {name: (each, NAMES[held_out[1]]) for name, each in targets.items()}
    )
    pixels = np.float32(held_out[0]).reshape(297, -1) / 255
    # Votes can tie, and rounding then decides.
    assert comparison.truth["clean"] == pytest.approx(forest.score(pixels, NAMES[held_out[1]]), abs=0.01)
    assert comparison.rmse["ensemble"] < 0.1
    evaluator.save(tmp_path / "e")
    prior = dict.fromkeys(NAMES[:5], 1)
    again = autoeval.load(tmp_path / "e", model=model).estimate(held_out[0], class_prior=prior)
    assert again == evaluator.estimate(held_out[0], class_prior=prior)
    with pytest.raises(InputError, match="another model"):
        autoeval.load(tmp_path / "e", model=lambda images: model(images)[:, ::-1])


def test_a_wrong_class_order_is_named(quick_fit, own_model, seed_set):
    images, labels = seed_set
    with pytest.raises(InputError, match="stand for: zero, one, two, three"):
        quick_fit(own_model, images, NAMES[labels])
    assert quick_fit(own_model, images, NAMES[labels], classes=NAMES).seed_accuracy > 0.85
    swapped = quick_fit(own_model, images, np.array([1, 0, *range(2, 10)])[labels])
    assert "stand for: 1, 0, 2, 3" in swapped.warnings[0].message


def test_a_retrained_model_with_hard_outputs_is_refused(digits, seed_set):
    def trained_on(count):
        nearest = KNeighborsClassifier(1).fit(digits[0][:count].reshape(count, -1) / 255, digits[1][:count])
        return checked_model(
            lambda images: nearest.predict_proba(images.reshape(len(images), -1)), seed_set[0]
        )

    fingerprint = take_fingerprint(trained_on(1000), {}, 32)
    check_fingerprint(trained_on(1000), {}, fingerprint)
    for count in (300, 500, 900):
        with pytest.raises(InputError, match="another model"):
            check_fingerprint(trained_on(count), {}, fingerprint)


def test_an_onnx_files_logits_are_found_by_name(tmp_path):
    network = onnx.load(save_onnx(tmp_path / "net.onnx", ["n", 5, 4, 3], WEIGHTS))
    network.graph.output.insert(0, helper.make_tensor_value_info("rows", 1, None))
    onnx.save(network, tmp_path / "net.onnx")
    found, _ = probabilities_of(autoeval.load_onnx(tmp_path / "net.onnx"))
    np.testing.assert_allclose(found, softmax(LOGITS, axis=1), atol=1e-5)


@pytest.mark.parametrize("classes", [np.array([2, 7, 10, 30]), NAMES[:4]], ids=["numbers", "names"])
def test_probabilities_through_a_zip_map(tmp_path, classes):
    """The graph is the one that skl2onnx makes of a logistic regression."""
    rows = IMAGES.reshape(37, -1)
    fitted = LogisticRegression().fit(rows, classes[LOGITS.argsort(axis=0)[:, 0] % 4])
    named = classes.dtype.kind == "U"
    kind, labels = TensorProto.STRING if named else TensorProto.INT64, fitted.classes_.tolist()
    linear = {"coefficients": fitted.coef_.ravel().tolist(), "intercepts": fitted.intercept_.tolist()}
    linear |= {"post_transform": "SOFTMAX", f"classlabels_{'strings' if named else 'ints'}": labels}
    zipped = {f"classlabels_{'strings' if named else 'int64s'}": labels}
    nodes = [
        helper.make_node("LinearClassifier", ["x"], ["output_label", "p"], domain="ai.onnx.ml", **linear),
        helper.make_node("ZipMap", ["p"], ["output_probability"], domain="ai.onnx.ml", **zipped),
    ]
    by_class = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    outputs = [
        helper.make_tensor_value_info("output_label", kind, [None]),
        helper.make_value_info("output_probability", helper.make_sequence_type_proto(by_class)),
    ]
    graph = helper.make_graph(nodes, "g", [helper.make_tensor_value_info("x", 1, [None, 60])], outputs)
    versions = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, opset_imports=versions, ir_version=9), tmp_path / "a.onnx")
    found, _ = probabilities_of(autoeval.load_onnx(tmp_path / "a.onnx"))
    np.testing.assert_allclose(found, fitted.predict_proba(rows), atol=1e-5)


def test_a_dynamically_quantised_file_is_accepted(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(save_onnx(tmp_path / "a.onnx", ["n", 5, 4, 3], WEIGHTS), tmp_path / "small.onnx")
    model, dark = autoeval.load_onnx(tmp_path / "small.onnx"), IMAGES / 16
    alone, beside_bright = model(dark), model(np.concatenate([dark, 1 - dark]))[:37]
    assert np.abs(alone - beside_bright).max() > 0.01 * np.abs(alone).max(), "the batch must matter here"
    np.testing.assert_allclose(outputs_on(checked_model(model, dark), dark).logits, alone, atol=1e-6)
