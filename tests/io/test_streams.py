"""Iterables of every form give what an array or a folder of the same images gives, and are read once."""

import io
import weakref

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy.stats import kstest

import autoeval
from autoeval import InputError
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sampling import Reservoir
from autoeval.evaluator import streamed
from autoeval.evaluator.fit import open_arguments
from autoeval.io.layouts import column_of
from autoeval.io.readers import collected, open_images
from autoeval.io.sources import load_photographs
from tests.helpers import DIMMING


def picture(image):
    return Image.fromarray(image[..., 0])


def png(image):
    picture(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def parts(array, size=49):
    """The last of the held-out images' parts has three, like one colour image."""
    return [array[start : start + size] for start in range(0, len(array), size)]


def in_one_buffer(images, labels):
    buffer = np.empty_like(images[0])
    for image, label in zip(images, labels, strict=True):
        buffer[:] = image
        yield buffer, label


FORMS = {
    "pairs": zip,
    "pictures": lambda x, y: zip(map(picture, x), y.tolist(), strict=True),
    "channels first": lambda x, y: zip(x.transpose(0, 3, 1, 2) / 255, y, strict=True),
    "batches": lambda x, y: zip(parts(x.transpose(0, 3, 1, 2)), parts(y), strict=True),
    "grey batches": lambda x, y: map(list, zip(parts(x[..., 0]), parts(y), strict=True)),
    "lists of pairs": lambda x, y: iter(parts(list(zip(map(picture, x), y, strict=True)), 59)),
    "zipped lists": lambda x, y: zip(map(tuple, parts([*map(picture, x)], 59)), parts(y, 59), strict=True),
    "dicts": lambda x, y: ({"label": b, "photo": png(a)} for a, b in zip(x, y, strict=True)),
    "dict batches": lambda x, y: ({"img": a, "labels": b} for a, b in zip(parts(x), parts(y), strict=True)),
    "nested lists": lambda x, y: zip(x[..., 0].tolist(), y, strict=True),
    "one buffer": in_one_buffer,
}


def assert_same(result, expected):
    assert result.images == expected.images
    assert result.by_method == pytest.approx(expected.by_method, abs=1e-4)
    assert result.interval == pytest.approx(expected.interval, abs=1e-4)
    assert [notice.code for notice in result.warnings] == [notice.code for notice in expected.warnings]


@pytest.fixture(scope="module")
def expected(evaluator, held_out):
    return evaluator.estimate(held_out[0])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_array_s_results(form, evaluator, expected, held_out):
    result = evaluator.estimate(FORMS[form](held_out[0], held_out[1][::-1]))
    assert_same(result, expected)
    assert result.to_pandas().iloc[:, :2].equals(expected.to_pandas().iloc[:, :2])
    score = autoeval.score(FORMS[form](*held_out), model=evaluator)
    assert score.cross_entropy == pytest.approx(
        autoeval.score(*held_out, model=evaluator).cross_entropy, 1e-3
    )


def test_pictures_of_any_size_and_mode_are_read_as_their_files_are(evaluator, held_out, tmp_path):
    for number, image in enumerate(held_out[0][:60]):
        resized, exif = picture(image).resize((12 + number % 7, 20)), Image.Exif()
        exif[0x0112] = 6 if number % 2 else 1
        deep = Image.fromarray(np.asarray(resized, np.uint16) * 257)
        modes = [*map(resized.convert, ("L", "RGB", "RGBA", "P", "1")), deep]
        modes[number // 10].save(tmp_path / f"{number:02}.png", exif=exif)
    (tmp_path / "30.png").write_bytes((tmp_path / "30.png").read_bytes()[:-60])

    def opened():
        for path in sorted(tmp_path.iterdir()):
            with Image.open(path) as image:
                yield image

    from_files = evaluator.estimate(tmp_path)
    assert from_files.images == 59
    assert_same(evaluator.estimate(opened()), from_files)
    assert_same(evaluator.estimate(sorted(tmp_path.iterdir())), from_files)


class Once:
    """Counts its passes, and the most images that were alive at a time."""

    def __init__(self, images):
        self.images, self.passes, self.most_alive = images, 0, 0

    def __iter__(self):
        self.passes += 1
        alive = weakref.WeakValueDictionary()
        for number, batch in enumerate(parts(self.images, 100)):
            yield alive.setdefault(number, batch.copy())
            self.most_alive = max(self.most_alive, 100 * len(alive))


def test_a_long_sorted_stream_is_read_once_and_sampled_evenly(evaluator, held_out, tmp_path):
    """Its first half is clean and its second is turned, so its start or its end alone would mislead."""
    rng = np.random.default_rng(0)
    rows = rng.integers(len(held_out[0]), size=20_000)
    images = held_out[0][rows] | rng.integers(16, size=(len(rows), 12, 12, 1), dtype=np.uint8)
    images[10_000:] = images[10_000:, ::-1, ::-1].transpose(0, 2, 1, 3)
    result, expected = evaluator.estimate(stream := Once(images)), evaluator.estimate(images)
    assert abs(evaluator.estimate(images[:10_000]).value - expected.value) > 0.1
    assert result.images == 20_000 and result.value == pytest.approx(expected.value, abs=0.02)
    assert result.by_method["linear"] == pytest.approx(expected.by_method["linear"], abs=1e-4)
    assert result.to_pandas().iloc[:, :2].equals(expected.to_pandas().iloc[:, :2])
    autoeval.write_report(tmp_path / "report.html", evaluator, {"stream": result})
    assert stream.passes == 1 and stream.most_alive <= 300


def test_what_is_kept_of_a_stream_is_bounded(evaluator, held_out, monkeypatch, caplog):
    monkeypatch.setattr(streamed, "MOST_JUDGED", 100)
    monkeypatch.setattr(streamed, "MOST_OUTPUT_BYTES", 0)
    source = evaluator._open(iter(held_out[0]), None)
    indices, pixels = source.read(np.arange(len(source)), Preprocessing(12, 12, 1))
    assert len(indices) == 100 and not source._waiting
    np.testing.assert_allclose(pixels, held_out[0][indices] / 255, atol=1e-6)
    assert evaluator.estimate(iter(held_out[0])).images == 100
    assert "a random 100 of the stream's 297 images" in caplog.text


def test_a_reservoir_is_uniform_and_keeps_each_row_with_its_index():
    reservoir = Reservoir(2000)
    for indices in parts(np.arange(50_000), 777):
        reservoir.add(indices, np.stack([indices, -indices], axis=1))
    kept = reservoir.indices
    assert len(kept) == 2000 and kstest(kept / 50_000, "uniform").pvalue > 0.01
    np.testing.assert_array_equal(reservoir[kept], np.stack([kept, -kept], axis=1))


def test_labels_are_chosen_for_a_stream_and_given_back(evaluator, held_out, tmp_path):
    images, labels = held_out
    evaluator.choose(iter(images), 30, tmp_path / "stream.csv")
    evaluator.choose(images, 30, tmp_path / "array.csv")
    text = (tmp_path / "stream.csv").read_text()
    assert text == (tmp_path / "array.csv").read_text()
    header, *rows = (line.split(",") for line in text.splitlines())
    filled = [header, *([image, str(labels[int(image)]), size] for image, _, size in rows)]
    (table := tmp_path / "filled.csv").write_text("\n".join(map(",".join, filled)))
    assert_same(evaluator.estimate(iter(images), labels=table), evaluator.estimate(images, labels=table))


def test_the_other_functions_read_a_generator_once(evaluator, own_model, seed_set, held_out):
    mixed = np.concatenate([held_out[0][:20], seed_set[0][:20]])
    assert evaluator.duplicates(map(picture, mixed)).tolist() == [False] * 20 + [True] * 20
    found, expected = (
        autoeval.compare(evaluator, {"t": one}) for one in (zip(*held_out, strict=True), held_out)
    )
    assert found.truth == expected.truth
    assert_same(found.estimates["t"], expected.estimates["t"])
    np.testing.assert_array_equal(
        autoeval.split(zip(*held_out, strict=True)).test, autoeval.split(*held_out).test
    )
    drawn = autoeval.draw_set(zip(*seed_set, strict=True), None, 0, recipe=DIMMING, set_size=20)
    np.testing.assert_array_equal(
        drawn.images, autoeval.draw_set(*seed_set, 0, recipe=DIMMING, set_size=20).images
    )
    small = {"sets": 40, "set_size": 100, "recipe": DIMMING, "method": "linear", "intervals": False}
    models = {"one": own_model, "same": own_model}
    rows = autoeval.rank(
        models, zip(*seed_set, strict=True), None, iter(held_out[0]), **small, companion=False
    )
    alone = autoeval.fit(own_model, *seed_set, **small, only=["linear"], companion=False).estimate(
        held_out[0]
    )
    assert [row.value for row in rows] == pytest.approx([alone.value] * 2, abs=1e-4)


def test_fields_are_columns(evaluator, held_out, tmp_path):
    patients = np.arange(len(held_out[0])) // 30

    def records():
        return ({"image": a, "meta": {"case": b}} for a, b in zip(held_out[0], patients, strict=True))

    result = evaluator.estimate(records(), groups="case")
    assert result.subjects == 10
    assert_same(result, evaluator.estimate(held_out[0], groups=patients))
    assert column_of(open_images(records()), "Case") == patients.astype(str).tolist()
    for name in "ab":
        picture(held_out[0][0]).save(tmp_path / f"{name}.png")
    (tmp_path / "metadata.csv").write_text("file,camera,site\nb.png,2,x\na.png,1,y\n")
    for given in (tmp_path, tmp_path / "metadata.csv"):
        assert column_of(open_images(given), "camera") == ["1", "2"]
    with pytest.raises(InputError, match=r"no column lens\. It has: file, camera, site"):
        column_of(open_images(tmp_path), "lens")


COLOUR = np.random.default_rng(0).random((8, 3, 12, 12), np.float32)
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ((COLOUR - MEAN) / STD, "normalised already.*take `Normalize`"),
        (list((COLOUR - MEAN) / STD), "normalised already.*`mean` and `std`"),
        ([(2 * COLOUR - 1, np.zeros(8))], "normalised already"),
        ([255 * COLOUR], "Divide by 255"),
        (iter([]), "a generator, it is used up"),
        ([(COLOUR, [1, 2])], "batch of 8 images must have as many labels"),
        ([COLOUR[0], "cat"], "Item 1 of the images is no image, but a str"),
        ([{"left": COLOUR[0], "right": COLOUR[1]}], "several images each: left, right"),
        ([{"url": "https://example.invalid/a.png"}], "no image among their fields"),
        (iter([COLOUR[:4, 0]]), "one RGBA image or four grey"),
        ([{"image": COLOUR[0], "split": name} for name in ("train", "test")], "several splits"),
    ],
)
def test_what_cannot_be_used_is_refused_with_its_cause(images, cause, evaluator):
    with pytest.raises(InputError, match=cause):
        evaluator.estimate(images)


def test_masks_stay_with_their_images_in_any_batch():
    images, masks = np.uint8(255 * COLOUR.transpose(0, 2, 3, 1)), np.uint8(COLOUR[:, 0] > 0.5)
    pairs = list(zip(map(Image.fromarray, images), map(Image.fromarray, masks), strict=True))
    for given in (
        pairs,
        parts(pairs, 3),
        [[COLOUR, masks[:, None]]],
        [{"image": images, "annotation": masks}],
    ):
        np.testing.assert_array_equal(collected(given).manifest.masks, masks)


def test_backgrounds_come_from_an_iterable_too():
    photographs = [np.uint8(255 * image.T[:, at:]) for at, image in enumerate(COLOUR)]
    loaded = load_photographs(collected(map(Image.fromarray, photographs)), 6, 6, 3)
    expected = [ImageOps.fit(Image.fromarray(one), (6, 6), Image.Resampling.BILINEAR) for one in photographs]
    np.testing.assert_array_equal(loaded, np.stack(expected))


def test_multi_hot_pairs_select_their_task(own_model):
    pairs = zip(np.zeros((8, 12, 12, 1), np.uint8), np.triu(np.ones((8, 10), int)), strict=True)
    assert open_arguments(own_model, pairs, None, {})[0].name == "multilabel"
