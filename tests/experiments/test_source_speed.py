import pytest

pytestmark = pytest.mark.slow


def test_every_source_is_timed_and_gives_the_folder_s_estimate(capsys, caplog):
    for library in ("datasets", "torchvision", "webdataset"):
        pytest.importorskip(library)
    from experiments.speed import sources

    with caplog.at_level("ERROR", "autoeval"):  # This restores the level that the command sets.
        sources.main(images=32, side=32, width=40, rounds=1)
    _, _, *rows = (line for line in capsys.readouterr().out.splitlines() if line.startswith("|"))
    assert len(rows) == 10 and "| 100 (100 to 100) |" in rows[1]
