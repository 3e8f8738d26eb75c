from autoeval.cli.running import run
from experiments.ranking.command import app

run(app, "python -m experiments.ranking", cache=False)
