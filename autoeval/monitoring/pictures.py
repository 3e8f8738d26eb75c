"""Pictures of a day's failing slices. A history has only their files' names, so the files are read again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from autoeval.core.errors import InputError
from autoeval.core.paths import as_path
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.thumbnails import strip_of
from autoeval.evaluator.alerts import Outcome, days_with_slices
from autoeval.evaluator.results import Slice
from autoeval.io.files import Files
from autoeval.io.sources import FileImages, with_bit_depth

_SMALL = Preprocessing(64, 64, 3, aspect="pad")


def with_pictures(days: Sequence[Outcome], folder: Files, bit_depth: int | None) -> list[Outcome]:
    """Adds them where a report shows them. A slice whose files have gone gets none."""

    def pictured(day: str, part: Slice) -> Slice:
        source = with_bit_depth(FileImages(as_path(folder) / day, part.examples).read_as(folder), bit_depth)
        with suppress(InputError):
            if part.examples:
                return replace(part, _strip=strip_of(source.read(np.arange(len(source)), _SMALL).images))
        return part

    def with_its_own(day: Outcome) -> Outcome:
        slices = {name: pictured(day.name, part) for name, part in day.result.slices.items()}
        return day._replace(result=replace(day.result, slices=slices))

    shown = {day.name for day in days_with_slices(days)}
    return [with_its_own(day) if day.name in shown else day for day in days]
