from autoeval.cli.running import run
from experiments.deployment.command import app

run(app, "python -m experiments.deployment")
