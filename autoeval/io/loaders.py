"""Opens what yields records: an iterable, a PyTorch or Hugging Face data set, or Parquet and tar files."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, listed
from autoeval.core.paths import is_path
from autoeval.io.files import Files, admits, as_files
from autoeval.io.records import LABEL, Record, Unpacker
from autoeval.io.shards import parquet_class_names, rows_of_shards, shards_at
from autoeval.io.tables import as_cell, header_key

_ROWS_AT_ONCE, _VALUES_NAMED = 64, 64
_IN_MEMORY = Files("the data set")


@dataclass(frozen=True, eq=False)
class Loader:
    """Items that may be readable only once.

    Attributes:
        files: Their path with the user's instructions, or else words that stand for it in messages.
        class_names: For each column of class numbers, the names that they stand for.
    """

    items: Iterable[Any]
    unpacker: Unpacker
    files: Files = _IN_MEMORY
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def records(self) -> Iterator[Record]:
        """Yields the records that `where` asks for, and at least one."""
        is_empty, seen = True, dict[str, set[str]]()
        for record in self.unpacker.records(self.items):
            if not self.files.where or self._is_meant(record, seen):
                is_empty = False
                yield record
        if is_empty:
            raise InputError(self._why_empty(seen))

    def cell(self, column: str, value: Any) -> str:
        """Returns a field as a table would have it, with a class's name in the place of its number."""
        names = self.class_names.get(column)
        if names and isinstance(value, int):
            return names[value] if 0 <= value < len(names) else ""
        return as_cell(value)

    def _is_meant(self, record: Record, seen: dict[str, set[str]]) -> bool:
        cells = {header_key(name): self.cell(name, value) for name, value in scalars(record.fields).items()}
        for column, cell in cells.items():
            if len(values := seen.setdefault(column, set())) < _VALUES_NAMED:
                values.add(cell)
        return all(admits(self.files, column, cells.get(column, "")) for column in self.files.where)

    def _why_empty(self, seen: dict[str, set[str]]) -> str:
        if not self.files.where:
            return (
                f"There are no {self.unpacker.what}. If they come from a generator, it is used up: one can "
                "be read only once, so make a new one for each call."
            )
        for column in self.files.where.keys() - seen.keys():
            return f"{self.files} has no column {column}. It has: {listed(list(seen))}."
        found = "; ".join(f"{column} has {listed(sorted(seen[column]))}" for column in self.files.where)
        return f"No image of {self.files} has all the values of `where` or --where: {found}."


def scalars(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields that fit a table's cell."""
    return {name: value for name, value in fields.items() if not isinstance(value, np.ndarray | bytes | list)}


def open_loader(given: Any, what: str) -> Loader | None:
    """Returns None if `given` is an array, or a path that holds no Parquet files or tar shards."""
    if shards := shards_at(given):
        files = as_files(given) if is_path(given) else Files(listed(list(map(str, shards)), 2))
        unpacker = Unpacker(f"images in {files}", next(iter(shards)).parent)
        return Loader(rows_of_shards(shards), unpacker, files, parquet_class_names(list(shards)))
    if is_path(given) or _is_array(given):
        return None
    if _is_a(given, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise InputError(
            f"The {what} have several splits: {listed(list(map(str, given)))}. Give one of them."
        )
    if _is_a(given, "datasets", "Dataset", "IterableDataset"):
        return _of_hugging_face(given, what)
    if _is_a(given, "torch.utils.data", "DataLoader"):
        return _of_data_loader(given, what)
    if _is_a(given, "pandas", "DataFrame"):
        return Loader(given.to_dict("records"), Unpacker(what))
    return Loader(_items_of(given), Unpacker(what), class_names=_class_names(given))


def _is_a(given: Any, module: str, *names: str) -> bool:
    """A library that nobody has imported has made no object."""
    return module in sys.modules and isinstance(given, tuple(getattr(sys.modules[module], n) for n in names))


def _is_array(given: Any) -> bool:
    """Whether it is one array, a list that makes one, or no iterable at all."""
    if isinstance(given, list | tuple):
        shapes = {(item.shape, item.dtype) if isinstance(item, np.ndarray) else None for item in given}
        return len(shapes) < 2 and all(
            one and one[0][1:] and one[0][2:] in ((), (1,), (3,)) for one in shapes
        )
    if hasattr(given, "__array__") and not hasattr(given, "columns"):
        return getattr(given, "dtype", None) != np.dtype(object) or np.ndim(given) != 1
    return not isinstance(given, Iterable) and not hasattr(given, "__getitem__")


def _items_of(given: Any) -> Iterable[Any]:
    if isinstance(given, Mapping):  # one batch, by columns
        return [given]
    # A map-style data set need not raise an IndexError at its end.
    is_map_style = not isinstance(given, Iterable) and hasattr(given, "__len__")
    return (given[index] for index in range(len(given))) if is_map_style else given


def _class_names(data_set: Any) -> dict[str, Sequence[str]]:
    """Returns the names that a Hugging Face or torchvision data set has for its class numbers."""
    if _is_a(data_set, "torch.utils.data", "Subset"):
        return _class_names(data_set.dataset)
    if _is_a(data_set, "datasets", "Dataset", "IterableDataset"):
        features = {name: getattr(kind, "feature", kind) for name, kind in (data_set.features or {}).items()}
        return {name: kind.names for name, kind in features.items() if _is_a(kind, "datasets", "ClassLabel")}
    has_names = hasattr(data_set, "class_to_idx") and getattr(data_set, "target_transform", None) is None
    names = sorted(data_set.class_to_idx, key=data_set.class_to_idx.get) if has_names else []
    return (
        {LABEL: names} if names and [data_set.class_to_idx[n] for n in names] == [*range(len(names))] else {}
    )


def _of_hugging_face(data_set: Any, what: str) -> Loader:
    """Stored images stay encoded, so that several threads decode them, and as they would decode files."""
    library, items = sys.modules["datasets"], data_set
    if isinstance(data_set, library.Dataset) and data_set.format["type"] != "custom":
        pictures = [name for name, kind in data_set.features.items() if isinstance(kind, library.Image)]
        tables = data_set.with_format("arrow").iter(_ROWS_AT_ONCE)
        items = (row for table in tables for row in table.to_pylist()) if pictures else data_set
    return Loader(items, Unpacker(what), class_names=_class_names(data_set))


def _of_data_loader(loader: Any, what: str) -> Loader:
    library, is_batched = sys.modules["torch.utils.data"], loader.batch_sampler is not None
    items = _unshuffled(loader, library)
    if loader.collate_fn not in (library.default_collate, library.default_convert):
        return Loader(items, Unpacker(what), class_names=_class_names(loader.dataset))
    items = (_uncollated(item, is_batched) for item in items)
    unpacker = Unpacker(what, grey_batches=is_batched or None)
    return Loader(items, unpacker, class_names=_class_names(loader.dataset))


def _unshuffled(loader: Any, library: Any) -> Any:
    """Reads a loader's data set in its own order, so that an image's number means the same on every call."""
    batches = loader.batch_sampler
    if type(loader) is not library.DataLoader or type(batches) not in (library.BatchSampler, type(None)):
        return loader
    sampler, size = getattr(batches, "sampler", loader.sampler), getattr(batches, "batch_size", None)
    if type(sampler) is library.SubsetRandomSampler:
        order = sampler.indices
    elif type(sampler) is library.WeightedRandomSampler:
        order = sampler.weights.nonzero().ravel().tolist()
    elif type(sampler) is library.DistributedSampler:
        order = sorted(set(sampler))
    elif type(sampler) is library.RandomSampler and len(sampler) >= len(loader.dataset):
        order = range(len(loader.dataset))
    else:
        return loader
    kept = ("num_workers", "collate_fn", "timeout", "worker_init_fn", "multiprocessing_context")
    return library.DataLoader(
        loader.dataset, size, sampler=order, **{name: getattr(loader, name) for name in kept}
    )


def _uncollated(item: Any, is_batched: bool) -> Any:
    """PyTorch turns a pair into a list, and each sample's list of K numbers into K tensors for the batch."""

    def stacked(part: Any) -> Any:
        is_turned = is_batched and isinstance(part, list) and part and getattr(part[0], "ndim", 0) == 1
        return np.stack(part, axis=1) if is_turned else part

    if isinstance(item, Mapping):
        return {name: stacked(part) for name, part in item.items()}
    return tuple(map(stacked, item)) if isinstance(item, list) else item
