"""PACS: seven classes as photographs, paintings, cartoons and sketches."""

from pathlib import Path, PurePosixPath

from PIL import Image

from autoeval.core.loops import track
from data_scripts.conversion import atomic_folder, decode, random_subset
from data_scripts.repositories import Repository, read_repository
from data_scripts.sources import Sources

PACS = Repository(
    "MachineLearning2020/Homework3-PACS",
    "d586a6cf3db84896fb6cc465c7bf51bdaf6d65d8",
    r"PACS/\w+/\w+/[\w-]+\.(jpg|png)",
    "6a3e8284d17f09285dfb7e86f9d9cbcf629a0bdf90413e226957a3bba5f89a9a",
)
_IMAGES_IN_A_DOMAIN = 1500
_SIZE = (160, 160)
_JPEG_QUALITY = 90


def build_pacs(sources: Sources, out: Path) -> None:
    files, folder = read_repository(sources, PACS), out / "photos" / "pacs"
    paths = [PurePosixPath(each) for each in files]
    with atomic_folder(folder) as new:
        for domain in sorted({path.parts[1] for path in paths}):
            chosen = random_subset([path for path in paths if path.parts[1] == domain], _IMAGES_IN_A_DOMAIN)
            for path in track(chosen, domain):
                (of_class := new / domain / path.parent.name).mkdir(parents=True, exist_ok=True)
                picture = decode(files[str(path)], "RGB").resize(_SIZE, Image.Resampling.LANCZOS)
                picture.save(of_class / f"{path.stem}.jpg", quality=_JPEG_QUALITY)
    print(f"Wrote {len(list(folder.glob('*/*/*.jpg'))):,} images to {folder}")
