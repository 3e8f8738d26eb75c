"""Small files in the formats of COCO, VOC 2007, Caltech-256 and ILSVRC 2012."""

import io
import json
import tarfile

import numpy as np
from PIL import Image
from scipy.io import savemat

from data_scripts import caltech, imagenet
from experiments.datasets import CLASSES
from tests.data_scripts.small_domains import shade, zipped

LABELS = sorted(CLASSES.values())
SMALL = shade(90, 24, 16, "RGB")
CATEGORIES = {name: 2 * place + 1 for place, name in enumerate([*CLASSES, "cat"])}
POLYGON = [[10, 10, 90, 10, 10, 50]]
CROWD = {"size": [240, 320], "counts": [100, 50, 240 * 320 - 150]}


def tarred(files, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def coco_split(first):
    """Photographs 0 to 11 have a class each, 12 to 14 only large people, and 15 nothing large of ours."""
    objects = [(place, name, 80, 0) for place, name in enumerate([*CLASSES, "person", "person", "person"])]
    objects += [(0, "dog", 79, 0), (0, "cat", 80, 0), (0, "person", 200, 1), (12, "dog", 79, 0)]
    objects += [(15, "cat", 80, 0), (15, "dog", 79, 0), (15, "car", 200, 1)]
    return json.dumps(
        {
            "licenses": [{"id": 1, "name": "A licence"}],
            "images": [
                {"id": number, "file_name": f"{number:012}.jpg", "width": 320, "height": 240, "license": 1}
                for number in range(first, first + 16)
            ],
            "annotations": [
                {
                    "segmentation": CROWD if crowd else POLYGON,
                    "area": 1600.0,
                    "iscrowd": crowd,
                    "image_id": first + place,
                    "bbox": [10, 10, width, 40],
                    "category_id": CATEGORIES[name],
                    "id": 100 * first + number,
                }
                for number, (place, name, width, crowd) in enumerate(objects)
            ],
            "categories": [{"id": number, "name": name} for name, number in CATEGORIES.items()],
        }
    ).encode()


def voc_object(name, width=100, height=40, difficult=0):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format
    # A person's parts have names and boxes too.
    part = f"<part><name>head</name>{box(1, 1, 5, 5)}</part>" * (name == "person")
    return (
        f"<object><name>{name}</name><difficult>{difficult}</difficult>{part}"
        f"{box(17, 9, 16 + width, 8 + height)}</object>"
    )


def voc_files():
    """The photographs are black, with a white box where `voc_object` has its own by default."""
    names = [{"bike": "bicycle", "monitor": "tvmonitor"}.get(label, label) for label in LABELS]
    photographs = {number: [voc_object(names[number // 2])] for number in range(24)} | {
        100: [voc_object("person", 150, 100), voc_object("horse")],
        101: [voc_object("person")],
        102: [voc_object("bottle", 20, 50), voc_object("cat")],
        103: [voc_object("dog", difficult=1), voc_object("dog", 99, 99), voc_object("dog", 150, 39)],
        104: [voc_object("dog", 20, 50)],
        106: [voc_object("cat")],
    }
    picture = Image.new("RGB", (200, 150))
    picture.paste("white", (16, 8, 116, 48))
    picture.save(file := io.BytesIO(), "JPEG")
    size, files = "<size><width>200</width><height>150</height><depth>3</depth></size>", {}
    for number, objects in photographs.items():
        text = f"<annotation>{size}{''.join(objects)}</annotation>"
        files[f"VOCdevkit/VOC2007/Annotations/{number:06}.xml"] = text.encode()
        files[f"VOCdevkit/VOC2007/JPEGImages/{number:06}.jpg"] = file.getvalue()
    return files


CALTECH = {
    **{f"256_ObjectCategories/{c}/{c[:3]}_0001.jpg": SMALL for c in [*caltech.CATEGORIES, "001.ak47"]},
    "256_ObjectCategories/056.dog/056_0002.jpg": shade(90, 600, 400, "L"),
    "256_ObjectCategories/056.dog/greg/other.jpg": b"other",
}
# One of each class in order, then two more dogs and a wolf.
SYNSETS = [*(imagenet.SYNSETS[label][:9] for label in LABELS), "n02088238", "n02113978", "n02114367"]


def devkit():
    """Its ids are in another order than the images."""
    rows = [(number, synset, "words") for number, synset in enumerate(reversed(SYNSETS), 1)]
    table = np.array(rows, [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("words", "O")])
    savemat(meta := io.BytesIO(), {"synsets": table[:, None]})
    truth = "".join(f"{number}\n" for number in range(len(SYNSETS), 0, -1)).encode()
    files = {"meta.mat": meta.getvalue(), "ILSVRC2012_validation_ground_truth.txt": truth}
    return tarred({f"ILSVRC2012_devkit_t12/data/{name}": data for name, data in files.items()}, "w:gz")


INSTANCES = {"instances_train2017.json": coco_split(0), "instances_val2017.json": coco_split(100)}
VALIDATION = dict.fromkeys((f"{number:012}.jpg" for number in range(100, 116)), shade(90, 320, 240, "RGB"))
SERVED = {
    "annotations_trainval2017.zip": zipped(INSTANCES, "annotations/"),
    "val2017.zip": zipped(VALIDATION, "val2017/"),
    "VOCtrainval_06-Nov-2007.tar": tarred(voc_files()),
    "256_ObjectCategories.tar": tarred(CALTECH),
}
BY_HAND = {
    "ILSVRC2012_img_val.tar": tarred(
        {f"ILSVRC2012_val_{n:08}.JPEG": SMALL for n in range(len(SYNSETS), 0, -1)}
    ),
    "ILSVRC2012_devkit_t12.tar.gz": devkit(),
}
