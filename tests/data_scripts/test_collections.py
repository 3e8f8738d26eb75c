"""The collections of photographs and the stock models' folder: their classes, subsets and sizes."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from data_scripts import photo_repositories as repositories
from data_scripts import stock_imagenet
from data_scripts.photos import PHOTOS
from tests.data_scripts.small_domains import shade

EUROSAT, GTSRB = "data/EuroSAT_RGB", "GTSRB/Final_Training/Images"
ELPV, UCLM = "src/elpv_dataset/data", "BUS_UCLM/bus_uclm_separated"
CLASS_INDEX = {str(index): [f"n0{index}", "name"] for index in range(3)}

# For each folder and repository: a picture's path and where it should go, if anywhere, or a table's content.
CASES = {
    "photos/pacs": {
        repositories.PACS: {
            "PACS/photo/dog/1.jpg": "photo/dog/1",
            "PACS/sketch/house/n1-2.png": "sketch/house/n1-2",
        }
    },
    "photos/aerial": {
        repositories.EUROSAT: {
            f"{EUROSAT}/Highway/1.jpg": None,
            f"{EUROSAT}/River/1.jpg": "eurosat/water/River-1",
            f"{EUROSAT}/SeaLake/1.jpg": "eurosat/water/SeaLake-1",
        },
        repositories.RSSCN7: {"aGrass/a001.jpg": "rsscn7/grass/aGrass-a001", "gParking/g001.jpg": None},
    },
    "photos/blood_cells": {
        repositories.WHITE_CELLS: {
            "Class Labels of Dataset 1.csv": b"image ID,class label\r\n1,2\r\n2,5\r\n10,1\r\n",
            "Class Labels of Dataset 2.csv": b"image ID,class\r\n1,4\r\n2,3\r\n",
            "Dataset 1/001.bmp": "tecom/lymphocyte/001",
            "Dataset 1/002.bmp": None,
            "Dataset 1/010.bmp": "tecom/neutrophil/010",
            "Dataset 2/001.bmp": "cellavision/eosinophil/001",
            "Dataset 2/002.bmp": "cellavision/monocyte/002",
        },
        repositories.BCCD: {
            "test.csv": b"filename,cell_type,xmin,xmax,ymin,ymax\r\n"
            + b"".join(b"BloodImage_0000%d.jpg,WBC,1,9,1,9\r\n" % number for number in (0, 1, 1, 2))
            + b"BloodImage_00000.jpg,RBC,1,9,1,9\r\n",
            "BCCD/JPEGImages/BloodImage_00000.jpg": "bccd/monocyte/BloodImage_00000",
            "BCCD/JPEGImages/BloodImage_00001.jpg": None,
            "BCCD/JPEGImages/BloodImage_00002.jpg": None,
        },
        repositories.BCCD_TYPES: {
            "labels.csv": b",Image,Category\r\n,0,MONOCYTE\r\n,1,MONOCYTE\r\n"
            b',2,"MONOCYTE, LYMPHOCYTE"\r\n,3,MONOCYTE'
        },
    },
    "photos/traffic_signs": {
        repositories.GTSRB: {
            f"{GTSRB}/20_kmh/0_1.ppm": "germany/speed_limit/20_kmh-0_1",
            f"{GTSRB}/120_kmh/0_1.ppm": "germany/speed_limit/120_kmh-0_1",
            f"{GTSRB}/ueberholverbot_aufgehoben/0_1.ppm": None,
        },
        repositories.BELGIUM_TSC: {
            "testing_raw/00001/7_0.ppm": None,
            "testing_raw/00021/7_0.ppm": "belgium/stop/00021-7_0",
        },
    },
    "photos/solar_cells": {
        repositories.ELPV: {
            f"{ELPV}/labels.csv": b"images/cell1.png  0.6666  mono\nimages/cell2.png  0.3333  poly\n",
            f"{ELPV}/images/cell1.png": "mono/defective/cell1",
            f"{ELPV}/images/cell2.png": "poly/functional/cell2",
        }
    },
    "photos/breast_ultrasound": {
        repositories.BUSI: {"data/benign/images/benign (1).png": "busi/benign/benign (1)"},
        repositories.BUS_UCLM: {
            f"{UCLM}/malign/CHVI_002.png": "uclm/malignant/malign-CHVI_002",
            f"{UCLM}/malign/CHVI_005.png": None,
        },
    },
    "photos/hand_signs": {
        repositories.ANKARA: {"Dataset/3/IMG_1.JPG": "ankara/3/IMG_1"},
        repositories.MASSEY: {
            "asl_dataset/4/hand1_4_dif_seg_1.jpeg": "massey/4/hand1_4_dif_seg_1",
            "asl_dataset/4/hand2_4_dif_seg_1.jpeg": None,
        },
    },
    "photos/photo_art": {
        repositories.PHOTO_ART: {
            "010.beer-mug/010a_0001.jpg": "art/beer-mug/010a_0001",
            "252.car-side-101/252p_0001.jpg": "photo/car-side/252p_0001",
        }
    },
    "imagenet": {
        stock_imagenet.FLICKR: {
            "dataset/images.csv": b"ImageId,TrueLabel,TargetClass\n0c7a,2,1\n",
            "dataset/images/0c7a.png": "flickr/n01/0c7a",
        },
        stock_imagenet.VALIDATION: {
            "clean_resized_images/val_1.png": None,
            "clean_resized_images/val_2.png": "val/n01/val_2",
        },
        stock_imagenet.LABELS: {
            "imagenet_class_index.json": json.dumps(CLASS_INDEX).encode(),
            "val_truth_caffe.txt": b"val_1.JPEG 2\nval_2.JPEG 1\n",
        },
    },
}


def written(folder):
    return {
        path.relative_to(folder).as_posix().removesuffix(".jpg"): np.asarray(
            Image.open(io.BytesIO(path.read_bytes()))
        )
        for path in sorted(folder.rglob("*.*"))
    }


@pytest.fixture
def built(build, tmp_path):
    def pictures(name):
        assert not build(name)
        return written(tmp_path / "data" / "photos" / name)

    return pictures


@pytest.mark.parametrize("place", ["imagenet", *(f"photos/{name}" for name in PHOTOS)])
def test_each_picture_is_reduced_and_goes_to_its_domain_and_class(build, publish, tmp_path, place):
    expected, shades = {}, iter(range(10, 250, 10))
    for repository, paths in CASES[place].items():
        files = {}
        for path, target in paths.items():
            value = next(shades)
            files[path] = target if isinstance(target, bytes) else shade(value, 320, 320, "L", "PNG")
            if isinstance(target, str):
                expected[target] = value
        publish(repository, files)
    name, side = ("stock_imagenet", 224) if place == "imagenet" else (place.removeprefix("photos/"), 160)
    assert not build(name)
    pictures = written(tmp_path / "data" / place)
    assert pictures.keys() == expected.keys()
    for target, value in expected.items():
        assert pictures[target].shape == (side, side, 3)
        np.testing.assert_allclose(pictures[target], value, atol=1)


def test_a_picture_keeps_its_proportions_and_is_not_enlarged(built, publish):
    sizes = [(400, 100), (30, 50)]
    publish(
        repositories.PACS, {f"PACS/photo/dog/{i}.jpg": shade(0, *size, "L") for i, size in enumerate(sizes)}
    )
    assert [picture.shape for picture in built("pacs").values()] == [(40, 160, 3), (50, 30, 3)]


def test_a_domain_is_a_subset_of_its_distinct_files(built, publish, monkeypatch):
    monkeypatch.setitem(vars(PHOTOS["pacs"]), "most", 3)
    files = {f"PACS/photo/{label}/{i}.jpg": shade(9 * i, 8, 8, "L") for i, label in enumerate("aaabbb")}
    publish(repositories.PACS, files | {f"PACS/sketch/a/{i}.png": shade(0, 8, 8, "L") for i in range(2)})
    assert list(built("pacs")) == ["photo/b/3", "photo/b/4", "photo/b/5", "sketch/a/0"]


def test_aerial_classes_are_limited_one_by_one(built, publish, monkeypatch):
    monkeypatch.setitem(vars(PHOTOS["aerial"]), "most", 2)
    folders = ["Forest"] * 3 + ["River", "SeaLake"] * 2
    publish(
        repositories.EUROSAT,
        {f"{EUROSAT}/{f}/{i}.jpg": shade(9 * i, 8, 8, "L") for i, f in enumerate(folders)},
    )
    publish(repositories.RSSCN7, {})
    assert [path.split("/")[1] for path in built("aerial")] == ["forest"] * 2 + ["water"] * 2


@pytest.mark.parametrize(
    ("box", "centre"),
    [(b"200,400,210,290", (300, 250)), (b"0,50,0,50", (160, 160)), (b"600,640,440,480", (480, 320))],
)
def test_a_white_cell_is_cut_out_within_its_smear(built, publish, box, centre):
    y, x = np.mgrid[:480, :640] // 4
    Image.fromarray(np.dstack([x, y, x]).astype(np.uint8)).save(smear := io.BytesIO(), "PNG")
    table = b"header\nBloodImage_00000.jpg,WBC," + box
    publish(repositories.BCCD, {"test.csv": table, "BCCD/JPEGImages/BloodImage_00000.jpg": smear.getvalue()})
    publish(repositories.BCCD_TYPES, {"labels.csv": b"header\n,0,MONOCYTE"})
    publish(repositories.WHITE_CELLS, {f"Class Labels of Dataset {part}.csv": b"header" for part in (1, 2)})
    (cell,) = built("blood_cells").values()
    np.testing.assert_allclose(cell[..., :2].mean((0, 1)), np.array(centre) / 4, atol=1.5)


def test_only_an_earlier_build_is_replaced(build, built, publish, tmp_path):
    publish(repositories.PACS, {"PACS/photo/dog/1.jpg": shade(0, 8, 8, "L")})
    assert list(built("pacs")) == list(built("pacs")) == ["photo/dog/1"]
    (own := tmp_path / "data/imagenet/val/n01440764/ILSVRC2012_val_00000293.JPEG").parent.mkdir(parents=True)
    own.write_bytes(b"the user's")
    assert "would be lost" in build("stock_imagenet")
    assert own.read_bytes() == b"the user's"


def test_a_collection_with_a_missing_domain_is_not_written(build, publish, tmp_path):
    publish(repositories.ANKARA, {"Dataset/3/IMG_1.JPG": shade(0, 8, 8, "L")})
    assert "404" in build("hand_signs")
    assert not list((tmp_path / "data" / "photos").iterdir())


@pytest.mark.parametrize("name", ["aerial", "traffic_signs"])
def test_domains_are_mapped_to_the_same_classes(name):
    first, second = (set(domain.classes.values()) for domain in PHOTOS[name].domains.values())
    assert first == second
