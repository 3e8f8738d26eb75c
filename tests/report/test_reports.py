import shutil

import numpy as np
import pypdf
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import autoeval
from autoeval import InputError
from autoeval.report.blocks import Heading
from autoeval.report.documents import write_document
from autoeval.report.writing import check_report

HOSTILE = "<img src=x onerror=alert(1)> & {{ 7 * 7 }} $x^2$ Žluť"


@pytest.fixture(scope="module")
def estimates(default_evaluator, held_out, tmp_path_factory):
    folder = tmp_path_factory.mktemp("target")
    for index, image in enumerate(np.roll(held_out[0], 1, axis=2)):
        Image.fromarray(image[..., 0]).save(folder / f"<b>{index}{'x' * 80}.png")
    (folder / "<i>cut.png").touch()
    targets = {"Tuesday": held_out[0], HOSTILE: folder, "Monday": held_out[0][:50]}
    return {name: default_evaluator.estimate(target) for name, target in targets.items()}


@pytest.mark.parametrize(
    ("change", "shift"),
    [
        (lambda images: images, None),
        (lambda images: 1 - images, "inverted tones"),
        (lambda images: gaussian_filter(images, (0, 0.9, 0.9, 0)), "blur"),
        (lambda images: 0.3 + 0.25 * images, "low contrast"),
        (
            lambda images: np.clip(images + np.random.default_rng(0).normal(0, 0.3, images.shape), 0, 1),
            "noise",
        ),
    ],
)
def test_a_shift_is_recognised(default_evaluator, held_out, change, shift):
    found = default_evaluator._state.gallery.similar_shifts(
        default_evaluator.estimate(change(held_out[0] / 255))._details.appearance
    )
    assert found is None if shift is None else shift in found


def test_the_suspects_are_mostly_wrong(default_evaluator, held_out, lenet):
    images = held_out[0].copy()
    images[:60] = np.roll(images[:60], 2, axis=2)
    predicted = lenet(images / np.float32(255))[0].argmax(axis=1)
    suspects = default_evaluator.estimate(images)._details.findings.likely_errors
    numbers = [int(each.name.split()[1]) for each in suspects]
    assert [int(each.caption.split()[1].rstrip(",")) for each in suspects] == predicted[
        np.array(numbers)
    ].tolist()
    assert np.mean(predicted[np.array(numbers)] != held_out[1][numbers]) > 0.7


def test_a_pdf_keeps_names_as_text_and_in_order(default_evaluator, estimates, tmp_path):
    autoeval.write_report(tmp_path / "r.PDF", default_evaluator, estimates)
    text = " ".join(
        " ".join(page.extract_text() for page in pypdf.PdfReader(tmp_path / "r.PDF").pages).split()
    )
    assert text.index("1. Tuesday") < text.index(f"2. {HOSTILE}") < text.index("3. Monday")
    assert "<i>cut.png" in text and all(f"{each.value:.1%}" in text for each in estimates.values())


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_in_a_browser(default_evaluator, estimates, tmp_path, width):
    api, program = pytest.importorskip("playwright.sync_api"), shutil.which("chromium")
    if program is None:
        pytest.skip("chromium is not installed")
    autoeval.write_report(tmp_path / "r.html", default_evaluator, estimates)
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "r.html").as_uri())
        headings, text = page.locator("h2").all_inner_texts(), page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        # Each target has its twelve likeliest errors, its own strip and the clean one.
        assert page.evaluate("document.images.length") >= 1 + 3 * 14
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        first_screen = page.locator(".bad, .figures, .bars.ranges, .advice").all()
        assert len(first_screen) == 4
        assert all((box := each.bounding_box())["y"] + box["height"] <= 800 for each in first_screen)
    assert headings[-2:] == ["Every method's answer", "How to reproduce this"]
    assert headings[:3] == ["1. Tuesday", f"2. {HOSTILE}", "3. Monday"]
    assert "<i>cut.png" in text and "<b>" in text and f"{default_evaluator.seed_accuracy:.1%}" in text
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "r.html").as_uri()]


def test_a_stored_evaluator_gives_the_same_page(default_evaluator, estimates, tmp_path):
    default_evaluator.save(tmp_path / "e")  # It was fitted with `pictures`.
    for name, evaluator in {"a.html": default_evaluator, "b.html": autoeval.load(tmp_path / "e")}.items():
        autoeval.write_report(tmp_path / name, evaluator, {"bad \udcff name": estimates[HOSTILE]})
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


def test_bad_requests_write_nothing(default_evaluator, evaluator, estimates, tmp_path):
    with pytest.raises(InputError, match=r"end in \.html or \.pdf"):
        autoeval.write_report(tmp_path / "r.txt", default_evaluator, estimates)
    with pytest.raises(InputError, match="not made by this evaluator"):
        autoeval.write_report(tmp_path / "r.html", evaluator, estimates)
    assert not list(tmp_path.iterdir())


def test_an_estimate_displays_readably(estimates):
    result = estimates[HOSTILE]
    assert str(result).startswith(f"Estimated accuracy {result.value:.1%}, 90% interval")
    assert "&lt;i&gt;cut.png" in result._repr_html_() and f"{result.value:.1%}" in result._repr_html_()


@pytest.mark.parametrize("title", ["Estimated accuracy over time", "Segmentation scores", "Estimated 精度"])
@pytest.mark.parametrize("name", ["r.html", "r.pdf"])
def test_a_report_replaces_only_a_report(tmp_path, name, title):
    write_document(path := tmp_path / name, [Heading(title, 1)])
    ours = path.read_bytes()
    write_document(path, [Heading("My notes", 1)])
    for content in (path.read_bytes(), b"<p>my notes</p>", ours + b"A note\n%%EOF\n"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="would be lost"):
            check_report(path, 1)
    for content in (ours, ours.replace(b"\n", b"\r\n"), b""):
        path.write_bytes(content)
        check_report(path, 1)
