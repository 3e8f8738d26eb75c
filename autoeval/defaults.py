"""Defaults and choices that the commands show in their help, which loads no array library."""

from typing import Literal

DEFAULT_SETS = 1000
DEFAULT_SET_SIZE = 500
DEFAULT_RECIPE = "wide"

ROLES = ("training", "validation", "test")
DEFAULT_SHARES = (0.6, 0.2, 0.2)

Aspect = Literal["stretch", "crop", "pad"]
Layout = Literal["nchw", "nhwc"]
