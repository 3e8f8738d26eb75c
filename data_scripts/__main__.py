from autoeval.cli.running import run
from data_scripts.command import app

run(app, "python -m data_scripts")
