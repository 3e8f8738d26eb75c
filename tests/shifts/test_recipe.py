import json
from dataclasses import replace

import pytest

from autoeval import Background, InputError, Op, Recipe, Step

PAPER = Recipe.named("paper")


def test_paper_takes_three_of_the_six_ops():
    names = {step.op for step in PAPER.steps}
    assert names == {"autocontrast", "rotation", "colour", "brightness", "sharpness", "translation"}
    assert PAPER.choose == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_survives_a_json_file(tmp_path, encoding):
    recipe = replace(PAPER, name="größer", background=Background(style="invert", photographs=3))
    (tmp_path / "r.json").write_text(json.dumps(recipe.to_dict(), ensure_ascii=False), encoding)
    assert Recipe.named(tmp_path / "r.json") == recipe


def test_own_ops_are_stored_by_name_and_passed_again():
    op = Op("fade", lambda image, magnitude, key: image * magnitude)
    recipe = Recipe("own", [Step(op, 0, 1)])
    assert Recipe.from_dict(recipe.to_dict(), ops=[op]) == recipe
    with pytest.raises(InputError, match="needs your own op 'fade'"):
        Recipe.from_dict(recipe.to_dict())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Recipe.named("papr"), "no recipe 'papr'"),
        (lambda: Step("rotation", 5, -5), "low <= high"),
        (lambda: Step("rotation", 0, float("nan")), "finite"),
        (lambda: Step("rotation", 0, 1, probability=50), "probability"),
        (lambda: Recipe("r", []), "neither steps nor a background"),
        (lambda: replace(PAPER, choose=70), "choose must be"),
        (lambda: Background(style="blend"), "paste or invert"),
        (lambda: Background(photographs=0), "number of photographs"),
        (lambda: Recipe.from_dict({"name": "r"}), "steps"),
        (lambda: Recipe.from_dict({**PAPER.to_dict(), "chose": 2}), "chose"),
        (lambda: Recipe.from_dict({**PAPER.to_dict(), "format_version": 99}), "newer format"),
    ],
)
def test_bad_recipes_name_the_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()
