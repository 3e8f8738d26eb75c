import pytest

from experiments.ranking.page import page, summarise


def test_rho_and_regret_follow_each_scores_order():
    figures = {"a": (0.5, 0.1, 0.9), "b": (0.6, 0.2, 0.8), "c": (0.8, 0.3, 0.85)}
    models = {
        name: {"truth": truth, "interval": (0.55, 0.9), "scores": {"rank": right, "other": wrong}}
        for name, (truth, right, wrong) in figures.items()
    }
    runs = [
        {"collection": "x", "source": "s", "seed": 0, "method": "m", "seconds": 9, "cases": {"t": models}}
    ]
    summary = summarise(runs)
    assert summary["x"]["rank"] == pytest.approx({"pairs": 1, "rho": 1, "regret": 0})
    assert summary["All"]["other"] == pytest.approx({"pairs": 1, "rho": -0.5, "regret": 0.3})
    results = {"preset": "quick", "sizes": {"shifts": 8}, "summary": summary, "runs": runs}
    assert "hold 2 of 3 true accuracies" in "".join(map(str, page(results)))
