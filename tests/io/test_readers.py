import gzip
import struct

import numpy as np
import pytest
from PIL import Image

from autoeval import InputError
from autoeval.data.preprocessing import Preprocessing
from tests.helpers import open_labelled, read_images

GREY = Preprocessing(6, 4, 1)
IMAGES = np.random.default_rng(0).integers(0, 256, (5, 6, 4), np.uint8)
LABELS = np.uint8([3, 1, 4, 1, 5])


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize("name", ["t10k-{}-idx{}-ubyte", "t10k-{}-idx{}-ubyte.gz", "t10k-{}.idx{}-ubyte"])
def test_an_idx_file_finds_its_labels(tmp_path, name):
    pack = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name.format("images", 3)).write_bytes(pack(idx(IMAGES)))
    (tmp_path / name.format("labels", 1)).write_bytes(pack(idx(LABELS)))
    read = read_images(tmp_path / name.format("images", 3), GREY, labelled=True)
    np.testing.assert_array_equal(read.images[..., 0], IMAGES)
    np.testing.assert_array_equal(read.labels, LABELS)


def test_a_targets_labels_are_never_opened(tmp_path):
    np.savez(tmp_path / "target.npz", images=IMAGES, labels=np.array([object()]))
    assert read_images(tmp_path / "target.npz", GREY).labels is None


def test_a_folder_is_labelled_by_its_subfolders_and_ignores_clutter(tmp_path):
    for index, name in enumerate(["b/1.PNG", "a/deep/2.bmp"]):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(IMAGES[index]).save(tmp_path / name)
    for clutter in ("a/._2.png", "b/Thumbs.db", "notes.txt"):
        (tmp_path / clutter).write_text("not an image")
    read = read_images(tmp_path, GREY, labelled=True)
    assert read.labels.tolist() == ["a", "b"]
    np.testing.assert_allclose(read.images[..., 0] * 255, IMAGES[[1, 0]], atol=1e-3)


def _turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(IMAGES[0])).save(path, exif=exif)


@pytest.mark.parametrize(
    "save",
    [
        _turned,
        lambda path: Image.fromarray(IMAGES[0]).convert("RGBA").save(path),
        lambda path: Image.fromarray(IMAGES[0]).convert("P").save(path),
        lambda path: Image.fromarray(IMAGES[0].astype(np.uint16) * 257).save(path),
    ],
    ids=["exif rotation", "alpha", "palette", "16 bits"],
)
def test_an_image_reads_as_a_viewer_shows_it(tmp_path, save):
    save(tmp_path / "image.png")
    np.testing.assert_allclose(read_images(tmp_path, GREY).images[0, ..., 0] * 255, IMAGES[0], atol=1e-3)


def _cut_idx(path):
    path.write_bytes(gzip.compress(idx(IMAGES))[:50])
    path.with_name("a-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))


def _cut_npz(path):
    np.savez_compressed(path, images=IMAGES)
    path.write_bytes(path.read_bytes()[:-40])


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("absent.npz", lambda path: None, "no file or folder"),
        ("cut.npz", _cut_npz, "damaged"),
        ("empty.npz", lambda path: path.touch(), "damaged"),
        ("pickled.npz", lambda path: np.savez(path, images=np.array([{}])), "other than plain NumPy"),
        ("keys.npz", lambda path: np.savez(path, x=IMAGES), "no array named 'images'; it has: x"),
        ("none.npz", lambda path: np.savez(path, images=IMAGES[:0]), "no images"),
        ("unlabelled.npz", lambda path: np.savez(path, images=IMAGES), "no labels"),
        ("short.npz", lambda path: np.savez(path, images=IMAGES, labels=LABELS[:4]), "5 images but 4 labels"),
        ("a-images-idx3-ubyte", lambda path: path.write_bytes(idx(IMAGES)[:-1]), "length does not fit"),
        ("a-images-idx3-ubyte", lambda path: path.write_bytes(idx(IMAGES)), "a-labels-idx1-ubyte beside it"),
        ("a-images-idx3-ubyte.gz", _cut_idx, "damaged"),
        ("table.csv", lambda path: path.touch(), "is empty"),
        ("folder", lambda path: path.mkdir(), "no images in the folder"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(InputError, match=message) as raised:
        read_images(tmp_path / name, GREY, labelled=True)
    assert name in str(raised.value)


def test_a_cut_off_image_is_named(tmp_path):
    Image.fromarray(IMAGES[0]).resize((64, 64)).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:200])
    with pytest.raises(InputError, match=r"cut\.png is damaged"):
        read_images(tmp_path, GREY)


@pytest.fixture
def three_files(tmp_path):
    for index in range(3):
        Image.fromarray(IMAGES[index]).save(tmp_path / f"{index}.png")
    return tmp_path


@pytest.mark.parametrize("sign", [",", " "])
def test_known_classes_stand_as_written(three_files, sign):
    (table := three_files / "labels.txt").write_text(f"0.png{sign}A\n1.png{sign}a\n2.png{sign}-\n")
    assert open_labelled(three_files, table, ["-", "a", "A"])[2].tolist() == ["A", "a", "-"]


@pytest.mark.parametrize(
    ("labels", "message"), [({"1.png": "a", "1": "b"}, "two labels"), ({"1.png": None}, r"'1\.png' has None")]
)
def test_a_faulty_dict_of_labels_names_the_image(three_files, labels, message):
    with pytest.raises(InputError, match=message):
        open_labelled(three_files, labels)


def test_a_32_bit_image_is_reported_and_not_read_as_black(three_files):
    Image.fromarray(np.int32(IMAGES[0])).save(three_files / "deep.tif")
    read = read_images(three_files, GREY)
    assert len(read.images) == 3 and "deep.tif" in read.source.notices[0].message
