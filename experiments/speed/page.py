"""The speed benchmark's results as a page."""

from typing import Any

from experiments.pages import Page, Table
from experiments.speed.parts import OURS, Figures, Results

_OPS_SHOWN = 8


def speed_page(results: dict[str, Any]) -> Page:
    parts = results["parts"]
    lacking = (
        f" Not installed, and so left out: {', '.join(results['missing'])}." if results["missing"] else ""
    )
    sections: list[str | Table] = [
        f"# Speed, preset `{results['preset']}`",
        "Each side runs in new processes on all cores. A rate is the median of three runs after "
        "compilation and warm-up; memory is the peak on the host, over all of a side's processes. "
        f"The difference is to our output, for the worst of the compared sets.{lacking}",
    ]
    for name in ("images", "rows", "resnet", "files", "distance"):
        for work, sides in parts.get(name, {}).items():
            sections += [
                f"## {work}",
                _comparison(work, sides, "Distances/s" if name == "distance" else "Images/s"),
            ]
    if "wide" in parts:
        sections += ["## The default path, part by part", *_wide(parts["wide"])]
    if "growth" in parts:
        sections += [
            "## Growth",
            "Sets are the `paper` recipe's; the targets and `fit` have the default scores.",
            _growth(parts["growth"]["sizes"]),
        ]
    if "accelerator" in parts:
        sections += ["## What predicts an accelerator's speed", *_accelerator(parts["accelerator"])]
    if "large" in parts:
        sections += [
            "## A large seed set",
            "All of `fit` with a tiny model, without the encoder and the companion.",
            _large(parts["large"]["fits"]),
        ]
    return sections


def _comparison(work: str, sides: dict[str, Figures], unit: str) -> Table:
    rows = [
        ["Side", unit, "Ours over it", "Seconds", "Compilation, s", "Warm-up, s", "Memory, GB", "Difference"]
    ]
    for name, figures in sides.items():
        rate = figures["rate"]
        difference = ", ".join(f"{value:.2g} {unit}" for unit, value in figures.get("difference", {}).items())
        rows.append(
            [
                name,
                f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}",
                f"{sides[OURS]['rate'] / rate:.2f}",
                f"{sides[OURS]['items'] / rate:.2f}",
                _compilation(figures),
                f"{figures['warm_up_seconds']:.1f}",
                f"{figures['peak_gigabytes']:.2f}",
                "-"
                if name == OURS or not difference
                else difference + ("" if figures["alike"] else ": NOT ALIKE"),
            ]
        )
    return Table(work, rows)


def _wide(results: Results) -> Page:
    stages, before = [["Part", "µs an image", "Images/s with the parts above", "Compilation, s"]], 0.0
    for name, figures in results["stages"].items():
        stages.append(
            [name, f"{1e6 / figures['rate'] - before:.1f}", f"{figures['rate']:,.0f}", _compilation(figures)]
        )
        before = 1e6 / figures["rate"]
    ((name, paper),) = results["paper"].items()
    expected = {op: each["microseconds"] * each["sets"] for op, each in results["ops"].items()}
    ops = [["Op", "µs an image", "Sets with it, %", "Share of all ops' time, %"]]
    for op in sorted(expected, key=expected.__getitem__, reverse=True)[:_OPS_SHOWN]:
        each, share = results["ops"][op], expected[op] / sum(expected.values())
        ops.append([op, f"{each['microseconds']:.1f}", f"{100 * each['sets']:.0f}", f"{100 * share:.0f}"])
    return [
        Table("stages", stages),
        f"{name} give {paper['rate']:,.0f} images/s, {paper['rate'] * before / 1e6:.1f} times as many.",
        f"The {_OPS_SHOWN} slowest of the {len(expected)} ops:",
        Table("ops", ops),
    ]


def _growth(sizes: dict[str, Figures]) -> Table:
    rows = [
        [name, f"{each['items'] / each['rate']:.1f}", f"{each['rate']:,.0f}", f"{each['peak_gigabytes']:.2f}"]
        for name, each in sizes.items()
    ]
    return Table("growth", [["Work", "Seconds", "Images/s", "Memory, GB"], *rows])


def _accelerator(results: Results) -> Page:
    host = [["Sets", "Batch", "Padding, %", "The host's ms for a set", "Waits for a set"]]
    for name, each in results["host"].items():
        costs = f"{each['host_milliseconds']:.1f}", f"{each['waits']:.2f}"
        host.append([name, f"{each['batch']:,}", f"{100 * each['padding']:.1f}", *costs])
    weights = [[name, f"{each['seconds']:.1f}"] for name, each in results["weights"].items()]
    return [
        "LeNet-5 and its default scores take the accelerator's path. On a CPU, the batches are those for "
        "60 GiB. The host's time is that of our Python threads. A wait is a read from the device.",
        Table("host", host),
        "The time to check, compile and first run a function that closes over its weights:",
        Table("weights", [["Weights", "Seconds"], *weights]),
    ]


def _large(fits: dict[str, Figures]) -> Table:
    rows = [
        [name, f"{each['seconds']:.0f}", f"{each['unmapped_gigabytes']:.2f}"] for name, each in fits.items()
    ]
    return Table("large", [["Seed set", "Seconds", "Memory not mapped from disk, GB"], *rows])


def _compilation(figures: Figures) -> str:
    return "-" if figures["compile_seconds"] is None else f"{figures['compile_seconds']:.1f}"
