"""Plants a fault in part of a target, and measures how well `estimate(by=...)` finds and judges that part."""

import hashlib
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool
from pandas import DataFrame

from autoeval import Estimate, Evaluator, InputError
from experiments import common, datasets
from experiments.common import Preset, Workspace
from experiments.datasets import Images, Labelled
from experiments.faults import FAULTS, with_fault
from experiments.features import (
    ENCODER,
    RESNET,
    Features,
    backbone,
    features_of,
    head_on,
    in_batches,
    read_domains,
)
from experiments.photographs import photo_recipe
from experiments.render import Page, Record, Results, groups, where
from experiments.tables import Table

TITLE = "Slices"
# The seeds, how many domains of a collection are sources, and the draws of unshifted targets for each.
SIZES = {Preset.QUICK: ((0,), 1, 2), Preset.CPU: ((0,), 2, 20), Preset.PAPER: ((0, 1, 2), 2, 100)}
SHARES = (0.1, 0.25, 0.4)
OTHER_DOMAIN = "another domain"
ONE, TWO, IN_A_SHIFT = "One fault", "Two faults", "One fault in another domain"
UNSHIFTED, THINNED = "Unshifted", "Unshifted, half of the classes thinned"
ALL_SHIFTED = "Another domain, without a fault"
# A fault is harmful if it costs this much accuracy, and a slice is pure with this share of faulty images.
HARMFUL, PURE, FEWEST_NAMED = 0.1, 0.8, 100
# The words that describe a fault, and those that contradict it.
_WORDS = {
    "dark": ({"darker", "lower in contrast"}, {"brighter", "higher in contrast", "blurred", "grainier"}),
    "overexposed": ({"brighter"}, {"darker"}),
    "blurred": ({"blurred"}, {"darker", "brighter", "higher in contrast", "grainier"}),
    "dark and blurred": ({"darker", "lower in contrast", "blurred"}, {"brighter", "grainier"}),
    "noisy": ({"grainier"}, {"darker", "blurred"}),
}


def main(
    data: common.DataOption,
    out: common.OutOption = Path("out/slices"),
    preset: common.PresetOption = Preset.QUICK,
    collection: common.CollectionsOption = None,
    work: common.WorkOption = None,
) -> None:
    (seeds, sources, draws), workspace = SIZES[preset], Workspace(out, preset, work=work)
    folders = collection or datasets.subfolders(data / "photos")
    workspace.depend_on(preset, *folders)
    rows = []
    for folder, place, seed in product(folders, range(sources), seeds):
        rows += workspace.rows(
            partial(_of_photographs, workspace, folder, place, seed, draws),
            collection=folder.resolve().name,
            kept_back=bool(place),
            seed=seed,
        )
    for seed in () if collection else seeds:
        of_digits = partial(_of_digits, workspace, data, seed, draws)
        rows += workspace.rows(of_digits, collection="digits", kept_back=False, seed=seed)
    workspace.finish("slices", rows, draws=draws)


class Domain(NamedTuple):
    """Images that neither the model nor its evaluator has seen, and the first of them with each fault."""

    clean: Labelled
    faulty: dict[str, Labelled]

    @staticmethod
    def of(clean: Labelled, seed: int) -> "Domain":
        images, labels, _ = clean.take(slice(round(max(SHARES) * len(clean.labels))))
        return Domain(clean, {name: Labelled(with_fault(name, images, seed), labels) for name in FAULTS})

    def planted(self, shares: dict[str, float]) -> tuple[Labelled, np.ndarray]:
        """Returns a target with each fault in a share of its images, and each image's fault."""
        (images, labels), start = (array.copy() for array in self.clean[:2]), 0
        faults = np.full(len(labels), "", object)
        for name, share in shares.items():
            rows = slice(
                start, start := min(start + round(share * len(labels)), len(self.faulty[name].labels))
            )
            (images[rows], labels[rows]), faults[rows] = self.faulty[name].take(rows)[:2], name
        return Labelled(images, labels), faults


class Remembering:
    """A backbone that runs once on an image, however many targets have it."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace, self._name, self._known = workspace, name, dict[bytes, Features]()

    def learn(self, images: Images) -> None:
        features = features_of(self._workspace, self._name, images)
        self._known.update(zip(map(_key, images), features, strict=True))

    def __call__(self, images: Images) -> Features:
        keys = list(map(_key, images := np.asarray(images)))
        if new := [place for place, key in enumerate(keys) if key not in self._known]:
            found = in_batches(backbone(self._name), images[new])
            self._known.update(zip([keys[place] for place in new], found, strict=True))
        return np.stack([self._known[key] for key in keys])


def _key(image: np.ndarray) -> bytes:
    return hashlib.sha256(image.astype(np.float32).tobytes()).digest()


def _split(domain: Labelled, seed: int) -> list[Labelled]:
    """Returns two fifths as the target, three tenths as the seed set, and the rest to train on."""
    order = np.random.default_rng(seed).permutation(count := len(domain.labels))
    target, seed_set, training = np.split(order, [round(0.4 * count), round(0.7 * count)])
    parts = [part[np.isin(domain.labels[part], domain.labels[training])] for part in (target, seed_set)]
    # The head needs an image of every class.
    return [*map(domain.take, parts), domain.take(np.setdiff1d(order, np.concatenate(parts)))]


def _of_photographs(
    workspace: Workspace, folder: Path, place: int, seed: int, draws: int
) -> Iterator[Record]:
    domains = read_domains(folder, datasets.PHOTOGRAPH_SIDE)
    large = [name for name, domain in domains.items() if len(domain.labels) >= datasets.FEWEST_FOR_A_SOURCE]
    if len(large) < 2:
        raise InputError(f"{folder} needs two domains of {datasets.FEWEST_FOR_A_SOURCE} images or more.")
    source, other = large[place], large[1 - place]
    target, seed_set, training = _split(domains[source], seed)
    own, shifted = Domain.of(target, seed), Domain.of(_split(domains[other], seed)[0], seed)
    resnet, encoder = Remembering(workspace, RESNET), Remembering(workspace, ENCODER)
    sets = domains[source], domains[other], *own.faulty.values(), *shifted.faulty.values()
    for network, labelled in product((resnet, encoder), sets):
        network.learn(labelled.images)
    fit = partial(_fitted, workspace, resnet, encoder, seed)
    evaluator = fit(f"slices {folder.name} {source}", training, seed_set)
    own.faulty[OTHER_DOMAIN] = shifted.clean
    yield from (row | {"source": source} for row in _cases(evaluator, own, shifted, seed, draws))
    if not place:
        parts = zip((target, seed_set, training), _split(domains[other], seed), strict=True)
        both, seed_set, training = (
            Labelled(np.concatenate([a.images, b.images]), np.concatenate([a.labels, b.labels]))
            for a, b in parts
        )
        evaluator = fit(f"slices {folder.name}", training, seed_set)
        result = evaluator.estimate(both.images, by=np.arange(len(both.labels)) < len(target.labels))
        yield from ({"kind": "familiar"} | row for row in _slice_rows(result, _correct(result, both)))


def _fitted(
    workspace: Workspace,
    resnet: Remembering,
    encoder: Remembering,
    seed: int,
    name: str,
    training: Labelled,
    seed_set: Labelled,
) -> Evaluator:
    head = head_on(resnet(training.images), training.labels)

    def model(images: Images) -> tuple[Features, Features]:
        return head(features := resnet(images)), features

    # With an encoder, the default learns nothing from the sample sets. So a few of them do.
    options: dict[str, Any] = {"recipe": photo_recipe(8), "set_size": 50, "on_host": True, "seed": seed}
    return workspace.fit(name, model, seed_set, encoder=encoder, **options)


def _of_digits(workspace: Workspace, data: Path, seed: int, draws: int) -> Iterator[Record]:
    training, test = datasets.read_mnist(data)
    order = np.random.default_rng(seed).permutation(len(test.labels))
    seed_set, target = test.take(order[:3000]), test.take(order[3000:4000])
    model = workspace.lenet(training.take(slice(20_000)), 2, seed)
    evaluator = workspace.fit("slices digits", model, seed_set, seed=seed)
    own = Domain.of(target._replace(images=datasets.to_float(target.images)), seed)
    yield from (row | {"source": "MNIST"} for row in _cases(evaluator, own, None, seed, draws))


def _cases(
    evaluator: Evaluator, own: Domain, shifted: Domain | None, seed: int, draws: int
) -> Iterator[Record]:
    """A target's labels only score."""
    plans = [(ONE, own, {name: share}) for name, share in product(own.faulty, SHARES)]
    plans += [(TWO, own, dict.fromkeys(pair, 0.2)) for pair in zip(FAULTS, [*FAULTS][4:], strict=False)]
    plans += [(IN_A_SHIFT, shifted, {name: 0.25}) for name in FAULTS if shifted]
    for case, domain, shares in plans:
        target, faults = domain.planted(shares)
        result = evaluator.estimate(target.images, by="auto")
        correct, is_faulty = _correct(result, target), faults != ""
        names = {"case": case, "fault": " + ".join(shares), "share": sum(shares.values())}
        cost = correct[~is_faulty].mean() - correct[is_faulty].mean()
        yield names | {"cost": cost} | _found_row(result, correct, is_faulty)
        if case == ONE and is_faulty.sum() >= FEWEST_NAMED:
            yield from (names | row for row in _named_rows(evaluator, target, correct, is_faulty))
    if shifted:
        is_found = bool(evaluator.estimate(shifted.clean.images, by="auto").slices)
        yield {"kind": "shifted", "case": ALL_SHIFTED, "is_found": is_found}
    rng, labels = np.random.default_rng(seed), own.clean.labels
    for draw in range(draws):
        chosen = rng.random(len(labels)) < (rng.uniform(0.4, 1) if draw > 1 else 1)
        if is_thinned := draw % 2:
            rare = np.isin(labels, rng.permutation(labels.max() + 1)[::2])
            chosen &= ~rare | (rng.random(len(labels)) < 0.25)
        result = evaluator.estimate(own.clean.images[chosen], by="auto")
        yield {
            "kind": "unshifted",
            "case": THINNED if is_thinned else UNSHIFTED,
            "is_found": bool(result.slices),
        }


def _correct(result: Estimate, target: Labelled) -> Bool[np.ndarray, " n"]:
    return result.to_pandas().prediction.to_numpy(int) == target.labels


def _found_row(
    result: Estimate, correct: Bool[np.ndarray, " n"], is_faulty: Bool[np.ndarray, " n"]
) -> Record:
    row = {"kind": "found", "is_found": bool(result.slices), "whole_error": result.value - correct.mean()}
    if not result.slices:
        return row | {"parts_error": row["whole_error"]}
    worst, *others = result.slices.values()
    return row | {
        "purity": is_faulty[worst.indices].mean(),
        "recall": sum(is_faulty[part.indices].sum() for part in (worst, *others[:-1])) / is_faulty.sum(),
        "truth": correct[worst.indices].mean(),
        "estimate": worst.value,
        "differences": ", ".join(worst.differences),
        "parts_error": sum(part.share * part.value for part in result.slices.values()) - correct.mean(),
    }


def _named_rows(
    evaluator: Evaluator, target: Labelled, correct: Bool[np.ndarray, " n"], is_faulty: Bool[np.ndarray, " n"]
) -> Iterator[Record]:
    mix = np.bincount(target.labels)
    for prior in (None, dict(enumerate(mix.tolist()))):
        result = evaluator.estimate(
            target.images, by=np.where(is_faulty, "faulty", "sound"), class_prior=prior
        )
        yield from (
            {"kind": "named", "mix_given": prior is not None} | row for row in _slice_rows(result, correct)
        )


def _slice_rows(result: Estimate, correct: Bool[np.ndarray, " n"]) -> Iterator[Record]:
    chances = result.to_pandas().chance.to_numpy()
    for name, part in result.slices.items():
        low, high = part.interval or (0, 1)
        yield {
            "slice": name,
            "truth": correct[part.indices].mean(),
            "estimate": part.value,
            "low": low,
            "high": high,
            "summed": chances[part.indices].mean(),
        }


def _percent(values: Any) -> str:
    return f"{100 * values.astype(float).mean():.0f}" if len(values) else "-"


def _error(errors: Any) -> str:
    return f"{100 * errors.abs().mean():.1f}" if errors.notna().any() else "-"


def harmful(results: Results, case: str = ONE) -> DataFrame:
    rows = results.of("found", case=case)
    return rows[rows.cost >= HARMFUL]


def _found_cells(name: Any, rows: DataFrame) -> list[Any]:
    found = rows[rows.is_found.astype(bool)]
    figures = _percent(rows.is_found), _percent(rows.purity >= PURE), _percent(found.recall)
    errors = found.estimate - found.truth, rows.whole_error, rows.parts_error
    return [name, len(rows), *figures, *map(_error, errors)]


def _named_cells(name: str, rows: DataFrame) -> list[Any]:
    errors, free = rows.estimate - rows.truth, ~rows.mix_given.astype(bool)
    faulty, own = rows.slice == "faulty", rows[free]
    return [
        name,
        *(_error(errors[chosen]) for chosen in (free & faulty, free & ~faulty, ~free & faulty)),
        _error((rows.summed - rows.truth)[free & faulty]),
        " / ".join(_percent(errors[free & chosen].abs() <= 0.06) for chosen in (faulty, ~faulty)),
        _percent(own.truth.between(own.low, own.high)),
        _percent(own.high - own.low),
    ]


def page(results: Results) -> Page:
    one, named = harmful(results), results.of("named")
    yield (
        "For photographs, a head on a frozen ResNet-18 trains on three tenths of a domain, three tenths are "
        "the seed set, and the rest is the target. Two domains of each collection serve in turn, and the "
        "second was kept back from all tuning. For digits, LeNet-5 has a seed set of 3,000 images and a "
        f"target of 1,000. A fault takes {', '.join(f'{share:.0%}' for share in SHARES)} of a target. "
        "Errors are mean absolute errors in points."
    )
    yield "## Found slices"
    yield (
        f"These are the cases in which the faulty images' accuracy is {100 * HARMFUL:.0f} points or more "
        f"below the others'. A case is pure if {PURE:.0%} of the worst slice's images are faulty. The last "
        "two columns are the errors of the whole target's estimate, and of its slices' weighted mean."
    )
    header = ["Cases", "Found, %", "Pure, %", "Faulty images found, %", "Slice's error", "Whole", "By parts"]
    every = results.of("found", case=ONE)
    cases = {
        ONE: one,
        "The same, on the domains kept back": where(one, kept_back=True),
        "The same, with the harmless cases": every,
        "The harmless cases alone": every.drop(one.index),
        **{case: harmful(results, case) for case in (TWO, IN_A_SHIFT)},
    }
    yield Table("found", ["Target", *header], [_found_cells(*case) for case in cases.items()])
    for column in ("collection", "source", "fault", "share", "seed"):
        cells = [_found_cells(str(name), rows) for name, rows in groups(one, column)]
        yield Table(f"found by {column}", [column.capitalize(), *header], cells)
    yield "## What is said of them"
    cells = []
    for fault, (fitting, contradicting) in _WORDS.items():
        said = where(one[one.purity >= PURE], fault=fault).differences.fillna("").str.split(", ")
        shares = (said.map(lambda words, of=of: bool(of & {*words})) for of in (fitting, contradicting))
        cells.append([fault, len(said), *map(_percent, shares)])
    yield Table("words", ["Fault", "Pure slices", "With a fitting word, %", "With a wrong word, %"], cells)
    yield "## Targets without a fault"
    yield f"Each source has {results.settings['draws']} unshifted draws from its one target, so they overlap."
    unshifted = results.of("unshifted")
    parts = [*groups(unshifted, "case"), *groups(unshifted, "collection")]
    parts += groups(results.of("shifted"), "case")
    cells = [[name, len(rows), _percent(~rows.is_found.astype(bool))] for name, rows in parts]
    yield Table("unshifted", ["Target", "Cases", "Without a slice, %"], cells)
    yield "## Named slices"
    yield (
        f"The faulty and the sound images are named, wherever each has {FEWEST_NAMED} images or more. "
        "Summed is the mean of the whole target's chances over the faulty images. The last three columns "
        "are without the mix: the faulty / the sound slices within 6 points, and the intervals of both."
    )
    header = ["Faulty", "Sound", "Faulty, mix given", "Summed", "Within 6, %", "Coverage, %", "Width"]
    parts = [("All", named), ("Kept back", where(named, kept_back=True))]
    parts += [*groups(named, "collection"), *groups(named, "fault")]
    yield Table("named", ["Cases", *header], [_named_cells(*part) for part in parts])
    yield "## Slices that the seed set had too"
    yield "The two domains are pooled for training, the seed set and the target. Each is then a named slice."
    familiar = results.of("familiar")
    cells = [
        [
            name,
            *(_error(rows[column] - rows.truth) for column in ("estimate", "summed")),
            _percent(rows.truth.between(rows.low, rows.high)),
        ]
        for name, rows in [("All", familiar), *groups(familiar, "collection")]
    ]
    yield Table("familiar", ["Collection", "Error", "Summed", "Coverage, %"], cells)


if __name__ == "__main__":
    common.run(main)
