"""The categories of Caltech-256 that ImageCLEF-DA's file list draws on, each in full."""

from pathlib import Path

from data_scripts.class_folders import write_domain
from data_scripts.sources import Published, Sources
from data_scripts.tar_files import read_pictures

CALTECH = Published(
    "https://data.caltech.edu/records/nyy15-4j048/files",
    "256_ObjectCategories.tar",
    "md5:67b4f42ca05d46448c6bb8ecd2220f6d",
)
CATEGORIES = {
    "251.airplanes-101": "aeroplane",
    "146.mountain-bike": "bike",
    "224.touring-bike": "bike",
    "113.hummingbird": "bird",
    "197.speed-boat": "boat",
    "246.wine-bottle": "bottle",
    "178.school-bus": "bus",
    "252.car-side-101": "car",
    "056.dog": "dog",
    "105.horse": "horse",
    "046.computer-monitor": "monitor",
    "145.motorbikes-101": "motorbike",
    "159.people": "person",
}


def build_caltech(sources: Sources, out: Path) -> None:
    archive = sources.get(CALTECH)
    pictures = (
        (label, stem, picture)
        for category, label in CATEGORIES.items()
        for stem, picture in read_pictures(archive, f"{category}/{category[:3]}_*.jpg")
    )
    write_domain(out, "caltech", pictures)
