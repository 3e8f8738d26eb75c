from autoeval.cli.running import run
from experiments.segmentation.command import app

run(app, "python -m experiments.segmentation")
