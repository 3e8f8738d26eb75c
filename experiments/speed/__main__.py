from experiments.common import run
from experiments.speed.benchmark import main

run(main, cache=False)
