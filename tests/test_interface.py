"""A program that was written against a release keeps working, and the interface grows only on purpose."""

import json
from pathlib import Path

import pytest

from tests.fixtures.interface import public_interface

RELEASED = json.loads((Path(__file__).parent / "fixtures" / "0b495f1" / "interface.json").read_text())

# These took the keywords of `fit` as `**options`, and now name them.
CATCH_ALLS = ("make_bank()", "rank()")
RELEASED |= {name: [each for each in RELEASED[name] if each != "options"] for name in CATCH_ALLS}

# What has been added since. Each line is a promise for every later release.
ADDED = json.loads((Path(__file__).parent / "fixtures" / "added.json").read_text())


@pytest.fixture(scope="module")
def current():
    return public_interface()


def by_position(items):
    return [each.rstrip("=") for each in items if not each.startswith(("*", "-", "."))]


def test_the_interface_is_the_released_one_and_the_listed_additions(current):
    expected = {name: {*RELEASED.get(name, ()), *ADDED.get(name, ())} for name in RELEASED | ADDED}
    assert {name: set(items) for name, items in current.items()} == expected


def test_released_calls_keep_their_meaning(current):
    for name, items in RELEASED.items():
        assert by_position(current[name])[: len(by_position(items))] == by_position(items), name
        required = [each for each in ADDED.get(name, ()) if not each.endswith("=") and each[0] != "."]
        assert not required, name


@pytest.mark.parametrize("name", CATCH_ALLS)
def test_the_released_keywords_of_fit_are_still_passed_on(current, name):
    assert {each for each in RELEASED["fit()"] if each.startswith("*")} <= set(current[name])
