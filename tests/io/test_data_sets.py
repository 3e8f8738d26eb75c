"""PyTorch's, Hugging Face's and WebDataset's data sets, and their files, give what arrays give."""

import gc
import gzip
import io
import json
import pickle
import tarfile

import fsspec
import numpy as np
import pytest

import autoeval
from autoeval import Files, InputError
from autoeval.data.labels import Classes
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.labelled import open_dataset
from autoeval.io.multilabel import open_multilabel
from autoeval.io.readers import collected
from tests.io.test_streams import assert_same, picture, png

torch, datasets, webdataset = map(pytest.importorskip, ("torch", "datasets", "webdataset"))
DataLoader = torch.utils.data.DataLoader

# These are not in sorted order.
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
COUNT = 120
CAMERAS, PATIENTS = np.arange(COUNT) % 2, np.arange(COUNT) // 10


@pytest.fixture(scope="module")
def data(held_out):
    return held_out[0][:COUNT], held_out[1][:COUNT]


@pytest.fixture(scope="module")
def expected(evaluator, data):
    return evaluator.estimate(data[0]), autoeval.score(*data, model=evaluator)


def assert_read(given, evaluator, expected, **options):
    assert_same(evaluator.estimate(given, **options), expected[0])
    assert autoeval.score(given, model=evaluator).cross_entropy == pytest.approx(
        expected[1].cross_entropy, 1e-3
    )


def hugging_face(images, labels, names=NAMES):
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=names)}
    columns = {"img": [*map(picture, images)], "label": labels, "camera": CAMERAS, "patient": PATIENTS}
    numbers = dict.fromkeys(("camera", "patient"), datasets.Value("int64"))
    return datasets.Dataset.from_dict(columns, datasets.Features(features | numbers))


def write_tar(address, files):
    with fsspec.open(address, "wb") as file, tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A file was unpickled.",)


def write_shards(folder, images, labels):
    for shard in range(4):
        files = {"README.md": b"digits"}
        for at in range(30 * shard, 30 * shard + 30):
            described = json.dumps({"camera": int(CAMERAS[at]), "patient": int(PATIENTS[at])}).encode()
            files |= {f"d{at:03}.png": png(images[at]), f"._d{at:03}.png": b"\0", f"d{at:03}.json": described}
            files |= {f"d{at:03}.cls": b"%d" % labels[at], f"d{at:03}.pkl": pickle.dumps(Trap())}
        write_tar(f"{folder}/shard-{shard:03}.tar", files)
    return f"{folder}/shard-{{000..003}}.tar"


def test_pytorch(evaluator, expected, data):
    images, labels = torch.tensor(data[0]).permute(0, 3, 1, 2) / 255, torch.tensor(data[1])
    pairs = torch.utils.data.TensorDataset(images, labels)
    for given in (
        pairs,
        DataLoader(pairs, 39),
        DataLoader(pairs, None),
        DataLoader(pairs, 59, collate_fn=list),
        DataLoader(torch.utils.data.TensorDataset(images[:, 0], labels), 3),
        DataLoader([{"pixel_values": a, "labels": b} for a, b in pairs], 7),
    ):
        assert_read(given, evaluator, expected)
    assert_same(evaluator.estimate(images.requires_grad_()), expected[0])


@pytest.mark.parametrize(
    "shuffling",
    [
        lambda of, images: {"batch_size": 16, "shuffle": True},
        lambda of, images: {"batch_size": 16, "sampler": of.DistributedSampler(images, 1, 0)},
        lambda of, images: {"batch_size": 16, "sampler": of.RandomSampler(images, replacement=True)},
        lambda of, images: {"batch_size": 16, "sampler": of.WeightedRandomSampler(1.0 + CAMERAS, COUNT)},
        lambda of, images: {"batch_sampler": of.BatchSampler(of.RandomSampler(images), 16, drop_last=True)},
    ],
)
def test_a_shuffled_loader_keeps_its_data_set_s_numbers(evaluator, expected, data, shuffling):
    loader = DataLoader(data[0], **shuffling(torch.utils.data, data[0]))
    assert autoeval.score(loader, data[1], model=evaluator).accuracy == expected[1].accuracy
    assert evaluator.estimate(loader).to_pandas().iloc[:, :2].equals(expected[0].to_pandas().iloc[:, :2])


def test_hugging_face(evaluator, expected, data):
    data_set = hugging_face(*data)

    def as_tensors(batch):
        return {
            "pixel_values": [np.asarray(one)[None] / 255 for one in batch["img"]],
            "label": batch["label"],
        }

    for given in (data_set, data_set.with_format("torch"), data_set.to_iterable_dataset()):
        assert_read(given, evaluator, expected, groups="none")
    assert_read(data_set.with_transform(as_tensors), evaluator, expected)
    assert_same(evaluator.estimate(data_set), evaluator.estimate(data[0], groups=PATIENTS))
    order = np.random.default_rng(0).permutation(COUNT)
    assert open_dataset(data_set.select(order), None, None, None).labels.tolist() == data[1][order].tolist()
    with pytest.raises(InputError, match="several splits: train, test"):
        evaluator.estimate(datasets.DatasetDict(train=data_set, test=data_set))


def test_class_numbers_follow_their_names(data, own_model, tmp_path):
    images, labels = data
    accuracy = autoeval.score(images[20:], labels[20:], model=own_model).accuracy
    backwards = hugging_face(images, np.where(np.arange(COUNT) < 20, -1, 9 - labels), NAMES[::-1])
    backwards.to_parquet(tmp_path / "a.parquet")
    for given in (backwards, tmp_path / "a.parquet"):
        score = autoeval.score(given, model=own_model, classes=NAMES, channels=1)
        assert (score.images, score.accuracy) == (100, accuracy)
    # A model without names has the data set's order, and not the sorted one.
    in_order = hugging_face(images, labels).select(range(20, COUNT))
    assert autoeval.score(in_order, model=own_model, channels=1).accuracy == accuracy
    assert autoeval.train(in_order, size=12, epochs=1).classes == tuple(NAMES)
    with pytest.raises(InputError, match="which the model was not trained on"):
        autoeval.score(
            hugging_face(images, labels % 2, ["cat", "dog"]), model=own_model, classes=NAMES, channels=1
        )


@pytest.mark.parametrize("storage", ["local", "memory"])
@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_files_open_by_path_with_their_columns(kind, storage, evaluator, expected, data, tmp_path):
    folder = str(tmp_path) if storage == "local" else f"memory://{tmp_path.name}"
    if kind == "tar":
        path = write_shards(folder, *data)
    else:
        with fsspec.open(path := f"{folder}/digits.parquet", "wb") as file:
            hugging_face(*data).to_parquet(file)
    for given in (path, folder, f"{folder}/*.{kind}"):
        assert_read(given, evaluator, expected, groups="none")
    chosen, second = Files(path, where={"camera": 1}), CAMERAS == 1
    assert_same(evaluator.estimate(chosen), evaluator.estimate(data[0][second], groups=PATIENTS[second]))
    assert open_dataset(chosen, None, None, None).labels.tolist() == data[1][second].tolist()
    assert open_dataset(path, "camera", None, None).labels.tolist() == CAMERAS.tolist()
    for where, cause in [
        ({"lens": 1}, "no column lens. It has: .*camera"),
        ({"camera": 5}, "camera has 0, 1"),
    ]:
        with pytest.raises(InputError, match=cause):
            evaluator.estimate(Files(path, where=where))

    parts = autoeval.split(path)
    assert not set(PATIENTS[parts.training]) & set(PATIENTS[parts.test])
    saved = open_dataset(parts.save(f"{folder}/again")[2], None, None, NAMES if kind == "parquet" else None)
    assert len(np.unique(saved.subject_ids)) == len(set(PATIENTS[parts.test]))
    pixels = saved.source.read(saved.indices, Preprocessing(12, 12, 1)).images
    np.testing.assert_allclose(pixels, data[0][parts.test] / 255, atol=1e-6)
    assert saved.labels.tolist() == [NAMES[at] if kind == "parquet" else at for at in data[1][parts.test]]


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_webdataset(evaluator, expected, data, tmp_path):
    """The library leaves its files open."""
    pattern = write_shards(tmp_path, *data)

    def shards():
        return webdataset.WebDataset(
            pattern, shardshuffle=False, select_files=lambda name: name[0] == "d" and name[-3:] != "pkl"
        )

    assert_read(shards(), evaluator, expected, groups="none")
    assert_read(shards().to_tuple("png", "cls"), evaluator, expected)
    assert_read(shards().decode("pil"), evaluator, expected, groups="none")
    assert_read(shards().decode("torchl").to_tuple("png", "cls").batched(50), evaluator, expected)
    assert evaluator.estimate(pattern).to_pandas().iloc[7, 0] == "d007.png"
    gc.collect()


def test_faulty_files_are_named(evaluator, data, tmp_path):
    write_shards(tmp_path, *data)
    (tmp_path / "cut.tar").write_bytes((tmp_path / "shard-000.tar").read_bytes()[:1600])
    (tmp_path / "text.parquet").write_text("file,label\n")
    write_tar(tmp_path / "pickles.tar", {"a.pth": pickle.dumps(Trap())})
    for name, cause in [
        ("shard-{000..004}.tar", r"no file at .*shard-004"),
        ("cut.tar", r"cut\.tar is damaged"),
        ("text.parquet", "is not a Parquet file"),
        ("pickles.tar", "Pickles .* never opened"),
    ]:
        with pytest.raises(InputError, match=cause):
            evaluator.estimate(tmp_path / name)
    write_tar(tmp_path / "bad.tar", {"x.png": b"no image", "x.cls": b"1"})
    result = evaluator.estimate([tmp_path / "bad.tar", tmp_path / "shard-000.tar"])
    assert result.images == 30 and "x.png" in result.warnings[0].message


def test_the_files_of_several_splits_are_not_pooled_unasked(evaluator, data, tmp_path):
    for name, rows in {"train": range(70), "test": range(70, COUNT)}.items():
        hugging_face(*data).select(rows).to_parquet(tmp_path / "data" / f"{name}-00000-of-00001.parquet")
    with pytest.raises(InputError, match=r"several splits.*--where split=test"):
        evaluator.estimate(tmp_path)
    for wanted, count in {"test": 50, "*": COUNT}.items():
        assert evaluator.estimate(Files(tmp_path, where={"split": wanted})).images == count


def test_an_image_folder_s_numbers_follow_its_names(data, own_model, tmp_path):
    vision = pytest.importorskip("torchvision")
    for number, (image, label) in enumerate(zip(*data, strict=True)):
        (tmp_path / NAMES[label]).mkdir(exist_ok=True)
        picture(image).save(tmp_path / NAMES[label] / f"{number}.png")
    loader = DataLoader(vision.datasets.ImageFolder(tmp_path, vision.transforms.ToTensor()), 32, shuffle=True)
    score = autoeval.score(loader, model=own_model, classes=NAMES, channels=1)
    assert score.accuracy == autoeval.score(*data, model=own_model).accuracy


def test_a_loader_s_lists_of_labels_stay_with_their_images():
    """There are as many labels as images in a batch, so their transpose would fit too."""
    marks = np.triu(np.ones((6, 6), int)).tolist()
    loader = DataLoader([{"image": torch.zeros(3, 8, 8), "labels": row} for row in marks], 6)
    manifest = collected(loader).manifest
    assert np.array(manifest.labels(None, None)[1]).tolist() == marks and manifest.masks is None


def test_a_model_without_names_takes_the_data_set_s(data, own_model, quick_fit):
    fitted = quick_fit(own_model, hugging_face(*data), channels=1, companion=False, groups="none")
    assert fitted.seed_accuracy == pytest.approx(autoeval.score(*data, model=own_model).accuracy)
    assert fitted.estimate(data[0]).classes == NAMES


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_a_shard_that_is_cut_off_anywhere_is_refused(suffix, data, tmp_path):
    write_tar(tmp_path / "a.tar", {f"{at}.png": png(data[0][at]) for at in range(20)})
    whole = (tmp_path / "a.tar").read_bytes()
    whole = gzip.compress(whole) if suffix == ".tar.gz" else whole
    (path := tmp_path / f"cut{suffix}").write_bytes(whole)
    assert len(collected(path)) == 20
    for length in range(128, len(whole) // 2, 128):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="is damaged"):
            collected(path)


def test_lists_of_class_numbers_follow_their_names(data, tmp_path):
    tags, rows = ["cat", "dog", "sofa"], [[2, 0], [], [1], [0]]
    kinds = {"img": datasets.Image(), "labels": datasets.Sequence(datasets.ClassLabel(names=tags))}
    given = datasets.Dataset.from_dict(
        {"img": [*map(picture, data[0][:4])], "labels": rows}, datasets.Features(kinds)
    )
    given.to_parquet(tmp_path / "a.parquet")
    marks = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 0, 0]])
    for source in (given, tmp_path / "a.parquet"):
        for names, columns in {("sofa", "cat"): [2, 0], None: [0, 1, 2], ("a", "b", "c"): [0, 1, 2]}.items():
            found, named = open_multilabel(source, None, None, names)
            aligned = named.aligned(found.labels, Classes(len(columns), names, independent=True))
            assert aligned.tolist() == marks[:, columns].tolist()
