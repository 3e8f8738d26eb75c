from autoeval.cli.running import run
from experiments.benchmark.command import app

run(app, "python -m experiments.benchmark", cache=False)
