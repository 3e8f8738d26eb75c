"""Puts days in order, by the dates or numbers in their names, and else by their files' times."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from itertools import pairwise

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: number for number, name in enumerate(_NAMES.split(), 1) for end in (3, 4, None)}

_YEAR = r"(?P<year>(19|20)\d\d)"
# A number of one digit must stand alone.
_MONTH, _DAY = (rf"(?P<{part}>\d\d|(?<!\d)\d(?!\d))(?:st|nd|rd|th)?" for part in ("month", "day"))
_DATES = [
    re.compile(r"(?<!\d)" + "-?".join(parts))
    for parts in ((_YEAR, _MONTH, _DAY), (_DAY, _MONTH, _YEAR), (_MONTH, _DAY, _YEAR))
]


def in_day_order(times: Mapping[str, float]) -> list[str]:
    """Sorts folders, given their newest files' times. One that is no part of the series never comes last."""
    series = series_of(times)
    return [*sorted(times.keys() - set(series), key=lambda name: (times[name], _by_numbers(name))), *series]


def series_of(times: Mapping[str, float]) -> list[str]:
    """Returns, in order, the names that are dates or else that count up, as "week 9" and "week 10" do."""
    names = sorted(times, key=_by_numbers)
    readings = [{name: day for name in names if (day := _date_in(name, each))} for each in _DATES]
    # In 03-04-2027 the day may come first or second. The reading that fits more names, or the times, wins.
    dated = max(
        (sorted(each, key=each.__getitem__) for each in readings),
        key=lambda order: (len(order), sum(times[a] <= times[b] for a, b in pairwise(order))),
    )
    stems = {
        name: found[1].strip(" _-") for name in names if (found := re.match(r"(\D*)\d", name.casefold()))
    }
    stem, count = next(iter(Counter(stems.values()).most_common()), ("", 0))
    # A lone "backup2" is no series beside "monday" and "tuesday", but "day 1" is one beside "archive".
    counted = [name for name in stems if stems[name] == stem and (count > 1 or len(names) <= 2)]
    return dated or sorted(counted, key=lambda name: _by_numbers(name)[0][1:])


def _date_in(name: str, pattern: re.Pattern[str]) -> date | None:
    text = re.sub(
        "[a-z]+", lambda word: f"-{_MONTHS[word[0]]}-" if word[0] in _MONTHS else word[0], name.casefold()
    )
    if found := pattern.search(re.sub(r"[\s_.,-]+", "-", text)):
        with suppress(ValueError):
            return date(**{part: int(number) for part, number in found.groupdict().items()})
    return None


def _by_numbers(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
