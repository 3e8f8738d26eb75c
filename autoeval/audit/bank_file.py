"""The bank file: the models' outputs on a fit's images and on labelled targets, with the fit's results."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from autoeval.core.storage import Arrays, Content, PathLike, prefixed, read_container, under, write_container
from autoeval.metaset.table import Table, pack_table, unpack_table
from autoeval.models.outputs import Outputs, pack_outputs, unpack_outputs
from autoeval.representations.base import Clean, Encoded
from autoeval.shifts.sampler import SetContents

_FORMAT_VERSION = 1


class StoredTarget(NamedTuple):
    """`outputs` are in random order.

    `results` has its `truth`, its effective number of `subjects`, `by_method` and `interval_by_method`.
    """

    outputs: Outputs
    row: Arrays
    results: dict[str, Any]


@dataclass(frozen=True, eq=False)
class OutputBank:
    """All that a new representation or estimator needs of a fit.

    Attributes:
        facts: The fit's `method`, `validation_rmse`, `provenance`, the names of its `models`, and its
            representations' `versions`.
        outputs: The outputs on the images of the sample sets.
        places: Where each set's images are in `outputs`.
        contents: The sets' families of shifts. It is None for a narrow recipe.
    """

    facts: dict[str, Any]
    clean: Clean
    table: Table
    outputs: Outputs
    places: Int[np.ndarray, "sets n"]
    contents: SetContents | None
    targets: dict[str, StoredTarget]


def write_bank(bank: OutputBank, path: PathLike) -> None:
    table, contents = pack_table(bank.table), bank.contents
    description = {
        "facts": bank.facts,
        "table": table.description,
        "families": contents and list(contents.families),
        "targets": {name: each.results for name, each in bank.targets.items()},
    }
    arrays = prefixed("clean", _pack_clean(bank.clean)) | prefixed("table", table.arrays)
    arrays |= prefixed("sets", pack_outputs(bank.outputs)) | {"places": bank.places}
    if contents:
        arrays |= {"families": np.stack(list(contents.families.values())), "small": contents.small}
        arrays |= {} if contents.bank_images is None else {"bank_images": contents.bank_images}
    for index, target in enumerate(bank.targets.values()):
        arrays |= prefixed(f"target/{index}", pack_outputs(target.outputs)) | prefixed(
            f"row/{index}", target.row
        )
    write_container(path, "bank", _FORMAT_VERSION, description, arrays)


def read_bank(path: PathLike) -> OutputBank:
    description, arrays = read_container(path, "bank", _FORMAT_VERSION)
    contents = None
    if description["families"]:
        families = dict(zip(description["families"], arrays["families"], strict=True))
        contents = SetContents(families, arrays["small"], arrays.get("bank_images"))
    targets = {
        name: StoredTarget(
            unpack_outputs(under(f"target/{index}", arrays)), under(f"row/{index}", arrays), results
        )
        for index, (name, results) in enumerate(description["targets"].items())
    }
    return OutputBank(
        description["facts"],
        _unpack_clean(under("clean", arrays)),
        unpack_table(Content(description["table"], under("table", arrays))),
        unpack_outputs(under("sets", arrays)),
        arrays["places"],
        contents,
        targets,
    )


def _pack_clean(clean: Clean) -> Arrays:
    arrays = {name: np.asarray(getattr(clean, name)) for name in ("labels", "value", "class_mix", "copies")}
    arrays |= prefixed("seed", pack_outputs(clean.seed)) | prefixed("train", pack_outputs(clean.train))
    return arrays | (prefixed("encoded", clean.encoded._asdict()) if clean.encoded else {})


def _unpack_clean(arrays: Arrays) -> Clean:
    seed, train = (unpack_outputs(under(name, arrays)) for name in ("seed", "train"))
    encoded = Encoded(**parts) if (parts := under("encoded", arrays)) else None
    return Clean(
        seed, arrays["labels"], train, arrays["value"], arrays["class_mix"], arrays["copies"], encoded
    )
