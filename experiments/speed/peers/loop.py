"""The timed loop for a library that shifts one image at a time."""

from collections.abc import Callable

import numpy as np
from jaxtyping import UInt8

from experiments.speed.script import Order, Script
from experiments.speed.timing import Work

DrawSet = Callable[[list[Order]], UInt8[np.ndarray, "size h w 3"]]


def loop_work(script: Script, draw_set: DrawSet, numbers: range, compared: int) -> Work:
    own, first = ([script.orders(number) for number in each] for each in (numbers, range(compared)))

    def run() -> None:
        for orders in own:
            draw_set(orders)

    return Work(sum(map(len, own)), run, lambda: np.stack([draw_set(orders) for orders in first]))
