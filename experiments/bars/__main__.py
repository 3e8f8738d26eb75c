from autoeval.cli.running import run
from experiments.bars.command import app

run(app, "python -m experiments.bars")
