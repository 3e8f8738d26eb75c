"""The built-in ops by name."""

from collections.abc import Mapping
from types import MappingProxyType, ModuleType

from autoeval.shifts.ops import autoaugment, corruptions, geometry, scene, style, tone
from autoeval.shifts.ops.op import BuiltInOp

MODULES = (geometry, scene, tone, style, autoaugment, corruptions)


def declared_in(module: ModuleType) -> list[BuiltInOp]:
    return [value for value in vars(module).values() if isinstance(value, BuiltInOp)]


OPS: Mapping[str, BuiltInOp] = MappingProxyType(
    {op.name: op for module in MODULES for op in declared_in(module)}
)
"""The built-in ops by name. Each is an `Op`, and a `Step` takes its name."""

TURNS = {name: op for name, op in OPS.items() if op.period}
