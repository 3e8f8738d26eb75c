"""Classes as users give them: labels, class priors and probabilities, by the indices of a model's logits."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from autoeval.core.defaults import ESTIMATE, with_default
from autoeval.core.errors import InputError, listed
from autoeval.data.imagenet import IMAGENET_CLASSES, WORDNET_ID, imagenet_synsets
from autoeval.data.images import as_array

Labels = Shaped[np.ndarray, " n"]

MULTILABEL_HINT = 'For a multi-label model, give task="multilabel" or --task multilabel to `fit` or `score`.'

# What programs and spreadsheets write for a missing value.
MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null"}

# What data sets write for "no label". Each may be a class too, so only a list of the classes can tell.
_NO_LABEL = re.compile(
    r"[-\u2010-\u2015\u2212?_*. ]*|-\d+|\\n|#[\w/]+[!?]|#n/a n/a|-?1\.#\w+|[<(\[](blank|empty)[>)\]]"
    r"|[<#(\[_]*(n[/. ]?a|n[/.] ?d|nan|nat|null|nil|none|undefined|unspecified|unassigned|unavailable"
    r"|unknown|unk|(missing|(un|not[ _-]?)(label+ed|annotated|classified|sorted))([ _-]?(value|label|data))?"
    r"|not[ _-]?(available|applicable|set|known|given|specified|assigned|recorded|reported|determined)"
    r"|no[ _-]?(label|data|value|class)|tbd|todo|unsure|skip(ped)?|ignored?|void)[>)\]_.]*"
)
_LARGE_NO_LABEL = (99, 255, 999, 9999, 65535)

# A number or a WordNet id in front of a class's name.
_NUMBERING = re.compile(r"^(\d+|n\d{8})[ ._:-]+(?=[^\W\d])")
_INDEX = re.compile(r" \(\d+\)$")


def checked_labels(labels: Any, count: int) -> Labels:
    """Checks that there is one whole number or class name for each of `count` images."""
    if labels is None:
        raise InputError("The images have no labels, and this step needs them.")
    array = as_array(labels, "The labels")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        hint = " For one-hot labels, take argmax(axis=1)." if array.ndim == 2 else ""
        if array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) != 1).any():
            raise InputError(f"The labels are multi-hot: an image has several or none. {MULTILABEL_HINT}")
        raise InputError(f"The labels must have one value for each image; got shape {array.shape}.{hint}")
    if len(array) != count:
        raise InputError(f"There are {count:,} images but {len(array):,} labels.")
    if array.dtype.kind == "O":
        array = as_array(array.tolist(), "The labels")
    if array.dtype.kind in "US":
        return array.astype(str)
    if array.dtype.kind not in "biuf" or not (np.isfinite(array) & (array == np.floor(array * 1.0))).all():
        raise InputError("The labels must be whole numbers or class names; some are missing or fractional.")
    return array.astype(np.int64)


def has_label(labels: Labels, classes: Any, literal: Collection[str] = ()) -> Bool[np.ndarray, " n"]:
    """Tells labels from values such as -1 and "unknown", which mean "no label" unless `classes` has them.

    Without `classes`, such a value is refused as ambiguous. Those in `literal` are known to be classes.
    """
    distinct, position = np.unique(labels, return_inverse=True)
    keys = [label_key(str(label)) for label in distinct]
    numbers = sorted(map(int, keys)) if _all_numbers(keys) else []
    count = 0 if classes is None else len(classes := list(map(str, np.ravel(classes))))
    doubtful = {key for key in keys if _NO_LABEL.fullmatch(key)}
    if len(numbers) > 1 and numbers[-1] in _LARGE_NO_LABEL and numbers[-1] >= max(2 * numbers[-2], count):
        doubtful.add(str(numbers[-1]))
    doubtful.difference_update(literal)
    if classes is not None:
        doubtful -= set(map(label_key, classes))
    elif doubtful and numbers != [-1, 1]:
        raise InputError(
            f"The labels include {listed(list(map(repr, sorted(doubtful))))}, which may be a class or mean "
            '"no label". List the classes as `classes` or --classes. If it is not among them, its images are '
            "left out."
        )
    return np.array([classes is None or key not in doubtful for key in keys], bool)[position]


def class_names(labels: Labels) -> tuple[str, ...]:
    """Returns the classes that occur, sorted. If all are numbers, they are sorted by value."""
    names = [str(name) for name in np.unique(labels)]
    return tuple(sorted(names, key=int) if _all_numbers(names) else names)


def class_indices(labels: Labels, classes: int, names: Sequence[str] | None) -> Int[np.ndarray, " n"]:
    """Returns the index of each label's logit.

    If the model has class `names`, labels are matched by name. A class that the labels lack then does not
    shift the indices of the others.
    """
    distinct, position = np.unique(labels, return_inverse=True)
    given = [str(label) for label in distinct]
    names = with_default(names, _imagenet_ids(given, classes))
    if names is not None:
        matched = list(map(class_finder(tuple(names)), given))
        unknown = [label for label, index in zip(given, matched, strict=True) if index is None]
        if not unknown:
            return np.array(matched, np.int32)[position]
        if _all_numbers(names) or not _all_numbers(given):
            raise InputError(
                f"The labels include {listed(unknown)}, which the model was not trained on. "
                f"Its classes are {listed(names)}."
            )
    if not _all_numbers(given):
        raise InputError(
            f"The labels are names ({listed(given)}), and the model does not say which logit is which. "
            f"Give its {classes} classes in the order of its logits, as `classes` or --classes."
        )
    indices = np.array([int(label) for label in given])
    if indices.min() < 0 or indices.max() >= classes:
        hint = " If they count from 1, subtract 1." if indices.min() > 0 and indices.max() == classes else ""
        raise InputError(
            f"The labels run from {indices.min()} to {indices.max()}, but the model has {classes} classes, "
            f"0 to {classes - 1}.{hint}"
        )
    return indices.astype(np.int32)[position]


@dataclass(frozen=True)
class Classes:
    """A classifier's outputs, and those of them that it may predict.

    Labels name or number the outputs as the model has them. Its logits are those of the `kept` ones alone.

    Attributes:
        outputs: How many outputs it has.
        names: Their names, if it has any.
        kept: The outputs that it is restricted to, in their order. None stands for all.
        independent: Whether an image may have several of them, or none.
    """

    outputs: int
    names: tuple[str, ...] | None = None
    kept: tuple[int, ...] | None = None
    independent: bool = False

    @property
    def known(self) -> tuple[str, ...]:
        """Every output's name, or else its number."""
        return self.names or tuple(map(str, range(self.outputs)))

    @property
    def predicted(self) -> tuple[str, ...]:
        """The name or number of each class that may be predicted."""
        known = self.known
        return known if self.kept is None else tuple(known[output] for output in self.kept)

    def outputs_of(self, labels: Labels) -> Int[np.ndarray, " n"]:
        return class_indices(labels, self.outputs, self.names)

    def indices(self, labels: Labels) -> Int[np.ndarray, " n"]:
        """Returns the index of each label's logit."""
        outputs = self.outputs_of(labels)
        if self.kept is None:
            return outputs
        if (outside := ~np.isin(outputs, self.kept)).any():
            raise InputError(
                f"The labels include {listed(class_names(labels[outside]))}, but the model is restricted to "
                f"{len(self.kept):,} classes: {listed(self.predicted)}."
            )
        return np.searchsorted(self.kept, outputs).astype(np.int32)

    def restricted_to(self, labels: Labels) -> "Classes":
        """Keeps the classes that occur among the labels."""
        self.indices(labels)  # No class comes back.
        kept = tuple(np.unique(self.outputs_of(labels)).tolist())
        if len(kept) < 2:
            raise InputError(
                f"`restrict` or --restrict needs labels of two classes or more, and all are "
                f"{self.known[kept[0]]}."
            )
        return replace(self, kept=kept if len(kept) < self.outputs else None)


@lru_cache(maxsize=16)
def class_finder(names: tuple[str, ...]) -> Callable[[str], int | None]:
    """Returns a function from a label to the index of the class that it names, or None.

    The closest kind of match wins, so "Cardigan" is ImageNet's dog and "cardigan" its sweater.
    """
    tables: dict[tuple[int, str], list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        for closeness, forms in enumerate(_forms_of(name)):
            for form in forms:
                tables[closeness, form].append(index)

    def find(label: str) -> int | None:
        key = label_key(label)
        written, folded = _spaced(label), _spaced(key)
        tried = [(0, label), (1, written), (2, written), (3, key), (4, folded), (5, folded)]
        found = next(filter(None, map(tables.get, [*tried, (3, _NUMBERING.sub("", key)), (6, folded)])), [])
        if len(found) > 1:
            raise InputError(
                f"The label {label} may be {' or '.join(repr(names[label]) for label in found)}. Write the "
                "class's whole name, or use indices as labels."
            )
        return found[0] if found else _by_wordnet_id(key, names)

    return find


def _forms_of(name: str) -> list[set[str]]:
    """What a class may be called, closest first, if it is listed as in "n01440764 tench, Tinca tinca"."""
    bare, key = _NUMBERING.sub("", _INDEX.sub("", name)), label_key(name)
    synonyms = [_spaced(part) for part in bare.split(",")]
    whole = {label_key(_spaced(bare)), *re.findall(r"^n\d{8}\b", key)}
    as_written = [{name}, {_spaced(bare)}, {synonyms[0]}]
    return [*as_written, {key}, whole, {label_key(synonyms[0])}, set(map(label_key, synonyms))]


def _by_wordnet_id(key: str, names: tuple[str, ...]) -> int | None:
    """Finds an ImageNet class among names without ids: the descriptions of Transformers, or numbers."""
    return _imagenet_outputs(names).get(key) if WORDNET_ID.fullmatch(key) else None


@lru_cache(maxsize=16)
def _imagenet_outputs(names: tuple[str, ...]) -> dict[str, int]:
    """Maps WordNet ids to outputs, if the names are in ImageNet's order. Some lists begin with a background.

    Lists word some classes differently. Such a name counts unless it is another class's.
    """
    synsets, first = imagenet_synsets(), len(names) - IMAGENET_CLASSES
    if first not in (0, 1):
        return {}
    if names == tuple(map(str, range(IMAGENET_CLASSES))):
        return {key: synset.output for key, synset in synsets.items()}
    usual = [label_key(synset.name) for synset in synsets.values()]
    synonyms = [_forms_of(name)[-1] for name in names[first:]]
    fits = [name in forms for name, forms in zip(usual, synonyms, strict=True)]
    is_in_order = 2 * sum(fits) > len(fits)
    return {
        key: first + output
        for key, (output, _) in synsets.items()
        if fits[output] or (is_in_order and synonyms[output].isdisjoint(usual))
    }


def _spaced(key: str) -> str:
    """A folder's name often has underscores for spaces."""
    return key.replace("_", " ").strip()


def assumed_names(labels: Labels, classes: int) -> tuple[str, ...] | None:
    """Guesses a model's class names from the labels, if these name as many classes as the model has.

    The names are taken in sorted order, as torchvision and Keras do with class folders. If the model has
    1,000 classes, some of ImageNet's folders stand for all.
    """
    names = class_names(labels)
    return names if len(names) == classes and not _all_numbers(names) else _imagenet_ids(names, classes)


def _imagenet_ids(labels: Sequence[str], classes: int) -> tuple[str, ...] | None:
    """Returns all of ImageNet's WordNet ids, if the labels are among them and the model has as many."""
    is_imagenet = classes == IMAGENET_CLASSES and imagenet_synsets().keys() >= set(labels)
    return tuple(imagenet_synsets()) if is_imagenet else None


def checked_names(names: Any, classes: int) -> tuple[str, ...]:
    if isinstance(names, str) or np.ndim(names) != 1:
        raise InputError(f"classes must be a list of names in the order of the logits; got {names!r}.")
    names = tuple(unicodedata.normalize("NFC", str(name)) for name in names)
    if len(names) != classes:
        raise InputError(f"The model has {classes} classes, but {len(names)} are named: {listed(names)}.")
    return distinct_names(names)


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    """Adds the index to names that occur twice, as ImageNet's "crane" does."""
    uses = Counter(names)
    return tuple(f"{name} ({index})" if uses[name] > 1 else name for index, name in enumerate(names))


def plain_label(cell: str) -> str:
    """Normalises a label's text. A spreadsheet may write 3 as 3.0 or 3,00, and NumPy as 3.000e+00."""
    digits = unicodedata.normalize("NFKC", cell)
    if re.fullmatch(r"[-+]?\d([.,]\d+)?[eE][-+]\d\d", digits):
        # A number with fewer digits than its exponent needs was rounded, so it is left as it is.
        written = Decimal(digits.replace(",", "."))
        digits = f"{written:f}" if int(written.as_tuple().exponent) <= 0 else digits
    whole = re.fullmatch(r"\+?(-?\d+)(?:[.,]0+)?", digits)
    return whole[1] if whole else unicodedata.normalize("NFC", cell)


def label_key(label: str) -> str:
    """Returns a key for comparing labels, which ignores case, spacing and leading zeros."""
    key = " ".join(unicodedata.normalize("NFKC", plain_label(label.strip())).casefold().split())
    return key.lstrip("0") or "0" if key.isdecimal() else key


def _all_numbers(names: Sequence[str]) -> bool:
    return all(name.removeprefix("-").isdecimal() for name in names)


def is_background(name: str) -> bool:
    return re.sub(r"[\W_]+", " ", name).strip().casefold() in ("background", "bg")


def background_of(names: tuple[str, ...]) -> int:
    """Returns the index of the background class or, if there is none, the index for ignored pixels.

    Padding, and the pixels that an op uncovers, get this label.
    """
    return next((at for at, name in enumerate(names) if is_background(name)), len(names))


def asks_to_estimate(prior: Any) -> bool:
    return isinstance(prior, str) and prior == ESTIMATE


def named_shares(shares: Float[np.ndarray, " k"], names: Sequence[str] | None) -> dict[str, float]:
    return dict(zip(names or map(str, range(len(shares))), shares.tolist(), strict=True))


def checked_prior(prior: Any, classes: Classes) -> Float[np.ndarray, " k"]:
    """Returns class shares that sum to 1.

    `prior` is a weight for each logit, or a dict from classes to weights. A class that the dict lacks gets 0.
    Independent labels each have a share of their own instead, which is NaN if the dict lacks it.
    """
    try:
        weights = np.array(list(prior.values()) if isinstance(prior, Mapping) else prior, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f'The class prior must be "{ESTIMATE}", a list of numbers, or a dict from classes to numbers.'
        ) from error
    if classes.independent:
        return _checked_shares(weights, prior, classes)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError("The class prior's weights must be finite, not negative, and not all zero.")
    count = len(classes.predicted)
    if isinstance(prior, Mapping) and weights.ndim == 1:
        indices = classes.indices(checked_labels(list(prior), len(prior)))
        weights = np.bincount(indices, weights, count).astype(np.float64)
    if weights.shape != (count,):
        raise InputError(
            f"The class prior must have a weight for each of {count} classes; got {weights.size}."
        )
    return (weights / weights.sum()).astype(np.float32)


def _checked_shares(given: Float[np.ndarray, " m"], prior: Any, classes: Classes) -> Float[np.ndarray, " k"]:
    shares = given
    if isinstance(prior, Mapping) and given.ndim == 1:
        shares = np.full(classes.outputs, np.nan)
        shares[classes.indices(checked_labels(list(prior), len(prior)))] = given
    if shares.shape != (classes.outputs,) or not np.all((given >= 0) & (given <= 1)):
        raise InputError(
            f"For a multi-label model, the class prior is the share of the images that have each of its "
            f"{classes.outputs:,} labels, from 0 to 1. A dict may have only some."
        )
    return shares.astype(np.float32)


def are_probabilities(scores: Any) -> bool:
    return bool(rows_of_probabilities(scores).all())


def rows_of_probabilities(scores: Any) -> Bool[np.ndarray, " n"]:
    """Tells which rows are probabilities. The tolerance allows for rounding and half precision."""
    values = np.asarray(scores, np.float64).reshape(len(scores), -1)
    sums_to_one = (values.shape[1] == 1) | (np.abs(values.sum(axis=1) - 1) <= 0.05)
    return sums_to_one & ((values >= 0) & (values <= 1 + 1e-6)).all(axis=1)
