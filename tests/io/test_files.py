"""Folders and label tables as people have them give what their clean twins give."""

import subprocess
import sys
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

from autoeval import InputError
from autoeval.data.preprocessing import Preprocessing
from autoeval.io import decoding as stored_image
from autoeval.io.readers import open_images
from tests.helpers import open_labelled, read_images

COLOUR = Preprocessing(8, 6, 3)
PICTURE = Image.fromarray(np.uint8(np.mgrid[:16, :12, :3].transpose(1, 2, 3, 0) @ [6, 8, 20]))
GREY = PICTURE.convert("L")


@pytest.mark.parametrize(
    ("name", "picture", "twin", "levels"),
    [
        ("a.BMP", PICTURE, PICTURE, 0),
        ("é à.tiff", PICTURE, PICTURE, 0),
        ("a.webp", PICTURE, PICTURE, 0),
        ("a.JPEG", PICTURE, PICTURE, 3),
        ("cmyk.jpg", PICTURE.convert("CMYK"), PICTURE, 3),
        ("cmyk.tif", PICTURE.convert("CMYK"), PICTURE, 0),
        ("palette.png", PICTURE.quantize(256), PICTURE, 1),
        ("grey and alpha.png", GREY.convert("LA"), GREY, 0),
        ("deep.tif", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), GREY, 0),
        ("floats.tif", Image.fromarray(np.asarray(GREY) / np.float32(255)), GREY, 0),
        ("larger.png", PICTURE.resize((48, 64), Image.Resampling.NEAREST), PICTURE, 2),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_equals_its_clean_twin(tmp_path, name, picture, twin, levels):
    picture.save(tmp_path / name, **({} if "tif" in name else {"lossless": True, "quality": 100}))
    expected = COLOUR(np.asarray(twin.convert("RGB"))[None])
    np.testing.assert_allclose(read_images(tmp_path, COLOUR).images, expected, atol=(levels + 0.01) / 255)


@pytest.fixture
def folder(tmp_path):
    for name in ("Café/a 1.png", "Café/b.PNG", "dog/c.png", "__MACOSX/dog/._c.png"):
        path = tmp_path / "images" / unicodedata.normalize("NFD", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        PICTURE.save(path)
    (tmp_path / "images" / ".DS_Store").touch()
    return tmp_path / "images"


CLEAN = "file,label\nCafé/a 1.png,Café\nCafé/b.PNG,Café\ndog/c.png,dog\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        f"Labels of March,\n\n{CLEAN.replace('file,label', 'File Name, Label ')},\n,\n".encode("utf-8-sig"),
        CLEAN.partition("\n")[2].replace("/", "\\").encode(),
        'class,note,image\ndog,"a, b",c\nCafé,,A 1\ncafé ,,b\n'.encode(),
    ],
    ids=["clean", "Windows", "UTF-16", "title and empty rows", "no header", "bare names"],
)
@pytest.mark.parametrize("apart", [False, True])
def test_a_table_equals_the_class_folders(folder, content, apart):
    table = folder.parent / "labels.csv"
    table.write_bytes(content)
    source, indices, labels = open_labelled(folder, table) if apart else open_labelled(table)
    assert [source.name(index)[-5:] for index in indices] == ["1.png", "b.PNG", "c.png"]
    assert labels.tolist() == open_labelled(folder)[2].tolist() == ["Café", "Café", "dog"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "dog/d.png,dog", "line 5: there is no image named 'dog/d.png'"),
        (CLEAN + "dog/c.png,cat", "line 5: this image has two labels"),
        (CLEAN.replace(",dog", ","), "line 4: the label is missing"),
        (CLEAN.replace(",dog", ",dog,big"), "line 4: there are more than the 2 cells"),
        ("file,label\n", "no rows"),
        ("file,a,b\ndog/c.png,1,2", "no column named label"),
    ],
)
def test_a_faulty_table_names_its_line(folder, content, message):
    (folder / "labels.csv").write_text(content, "utf-8")
    with pytest.raises(InputError, match=message):
        open_labelled(folder / "labels.csv")


def test_unreadable_images_are_named_and_counted(folder, monkeypatch):
    monkeypatch.setattr(stored_image, "MOST_PIXELS", 1000)
    (folder / "dog" / "a empty.jpg").touch()
    PICTURE.resize((40, 40)).save(folder / "dog" / "huge.png")
    read = read_images(folder, COLOUR, labelled=True)
    assert read.labels.tolist() == ["Café", "Café", "dog"] and len(read.images) == 3
    assert (
        "2 of 5 images cannot be read and are left out: dog/a empty.jpg, dog/huge.png"
        in read.source.notices[0].message
    )


def test_an_unreadable_image_changes_no_estimate(default_evaluator, held_out, tmp_path):
    for index, image in enumerate(held_out[0]):
        Image.fromarray(image[..., 0]).save(tmp_path / f"{index}.png")
    (tmp_path / "100 cut.png").write_bytes((tmp_path / "0.png").read_bytes()[:60])
    result = default_evaluator.estimate(tmp_path)
    assert (result.images, result.warnings[0].code) == (297, "unreadable_images")
    assert result.by_method == pytest.approx(default_evaluator.estimate(held_out[0]).by_method, abs=1e-3)


def test_an_array_past_the_limit_is_refused_from_its_header(tmp_path):
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 28, 28)}
        )
    with pytest.raises(InputError, match="past the limit of 32 GiB"):
        open_images(tmp_path / "huge.npy")


PEAK = """
import re, sys, numpy as np
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.readers import open_images
for path in sys.argv[1:]:
    source = open_images(path)
    order = np.random.default_rng(0).permutation(len(source))
    batches = source.batches(order, Preprocessing(32, 32, 3), 32)
    assert sum(len(each.indices) for each in batches) == len(source)
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.slow
def test_ten_times_the_images_take_no_more_memory(tmp_path):
    for count in (10_000, 100_000):
        np.savez_compressed(tmp_path / f"{count}.npz", images=np.zeros((count, 32, 32, 3), np.uint8))
    command = [sys.executable, "-c", PEAK, tmp_path / "10000.npz", tmp_path / "100000.npz"]
    few, many = map(int, subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert many - few < 60_000  # kB; the larger set has 300 MB


def test_a_packed_array_is_refused_before_it_is_unpacked(tmp_path):
    """The file ends after its header, so unpacking it would report damage."""
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("images.npy", "w") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (20_000, 224, 224, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="past the limit of 2,147,483,648 values"):
        read_images(tmp_path / "huge.npz", COLOUR)
