from autoeval.cli.running import run
from experiments.speed.command import app

run(app, "python -m experiments.speed", cache=False)
