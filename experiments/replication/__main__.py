from autoeval.cli.running import run
from experiments.replication.command import app

run(app, "python -m experiments.replication", cache=False)
