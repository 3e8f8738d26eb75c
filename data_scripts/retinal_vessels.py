"""Three sets of fundus photographs, with masks of their vessels."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from autoeval.core.storage import atomic_path
from data_scripts.conversion import atomic_folder, decode
from data_scripts.repositories import Repository, read_repository
from data_scripts.sources import Sources

# For each domain: a pattern for the paths of its photographs, and its replacement that gives the mask's.
_DOMAINS = {
    "drive": (r"DRIVE/(test|training)/images/(\d+)_\w+\.tif", r"DRIVE/\1/1st_manual/\2_manual1.gif"),
    "stare": (r"STARE/stare-images/(\w+)\.ppm", r"STARE/labels-ah/\1.ah.ppm"),
    "chase_db1": (r"CHASEDB1/images/(\w+)\.jpg", r"CHASEDB1/labels1/\1_1stHO.png"),
}
VESSELS = Repository(
    "zhengyuan-liu/Retinal-Vessel-Segmentation",
    "ca8adaeb6d08009e8b543ec41c0f4ad0ea7bdd2a",
    r"(DRIVE/(test|training)/(images|1st_manual)|STARE/(stare-images|labels-ah)|CHASEDB1/(images|labels1))"
    r"/[\w.]+\.(tif|gif|ppm|jpg|png)",
    "3fdeaeb5e880d68a0c19d274036f6d509a02ef02cf835af4b0ce557796f3cd6a",
)
_BOUNDS = (256, 256)


def build_segmentation(sources: Sources, out: Path) -> None:
    files = read_repository(sources, VESSELS)
    for domain, (pattern, mask_path) in _DOMAINS.items():
        folder = out / "segmentation" / domain
        photographs = [match for path in files if (match := re.fullmatch(pattern, path))]
        with atomic_folder(folder) as new:
            for match in photographs:
                image = ImageOps.contain(decode(files[match[0]], "RGB"), _BOUNDS, Image.Resampling.LANCZOS)
                mask = _reduced_mask(decode(files[match.expand(mask_path)], "L"), image.size)
                for kind, picture in {"images": image, "masks": mask}.items():
                    with atomic_path(new / kind / f"{Path(match[0]).stem}.png") as scratch:
                        picture.save(scratch)
        print(f"Wrote {len(photographs):,} images and their masks to {folder}")


def _reduced_mask(mask: Image.Image, size: tuple[int, int]) -> Image.Image:
    """A pixel is vessel if at least half of what it covers is."""
    # In floats, because rounding to bytes between the two passes can take exactly half below the threshold.
    shares = Image.fromarray(np.asarray(mask, np.float32) / 255).resize(size, Image.Resampling.BOX)
    return Image.fromarray(np.where(np.asarray(shares) >= 0.5, 255, 0).astype(np.uint8))
