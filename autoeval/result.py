"""An estimate, and how it shows itself."""

from dataclasses import dataclass, field
from html import escape

from autoeval.errors import Notice
from autoeval.evidence import Evidence
from autoeval.storage import Arrays


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """`value` is `by_method[method]`, and `interval` its 90% interval. Accuracies run from 0 to 1.

    labels: how many of the target's labels went into `value` and `interval`.
    subjects: how many subjects the images show, if the target records them.
    """

    value: float
    metric: str
    method: str
    interval: tuple[float, float] | None
    warnings: list[Notice]
    by_method: dict[str, float]
    images: int
    labels: int = 0
    subjects: int | None = None
    representations: Arrays = field(repr=False, compare=False)
    _evidence: Evidence | None = field(default=None, repr=False, compare=False)

    @property
    def accuracy(self) -> float:
        return self.value

    def __str__(self) -> str:
        warnings = (f"Warning: {each.message}" for each in self.warnings)
        return "\n".join([f"Estimated accuracy {summary(self)}", *warnings])

    def _repr_html_(self) -> str:
        warnings = "".join(f"<p>Warning: {escape(each.message)}</p>" for each in self.warnings)
        rows = "".join(f"<tr><td>{escape(n)}</td><td>{v:.1%}</td></tr>" for n, v in self.by_method.items())
        return (
            f"<p><b>Estimated accuracy</b> {summary(self)}</p>{warnings}"
            f"<details><summary>Every method</summary><table>{rows}</table></details>"
        )


def summary(result: Estimate) -> str:
    labels = f", {result.labels:,} of them labelled" if result.labels else ""
    return f"{with_interval(result)} ({counted(result.images, result.subjects)}{labels})"


def counted(images: int, subjects: int | None) -> str:
    return f"{images:,} images" + (f" of {subjects:,} subject{'s' * (subjects > 1)}" if subjects else "")


def with_interval(result: Estimate) -> str:
    bounds = ", 90% interval {:.1%} to {:.1%}".format(*result.interval) if result.interval else ""
    return f"{result.value:.1%}{bounds}"
