import inspect
import pkgutil
from importlib import import_module

import splinenet


def test_every_signature_can_be_inspected():
    """Editors and notebooks evaluate the annotations, so each name in them has to exist."""
    seen = set()
    for module in pkgutil.walk_packages(splinenet.__path__, "splinenet."):
        members = [
            member
            for member in vars(import_module(module.name)).values()
            if getattr(member, "__module__", None) == module.name
        ]
        members += [m for cls in filter(inspect.isclass, members) for m in vars(cls).values()]
        for function in filter(inspect.isfunction, members):
            inspect.signature(function)
            seen.add(function.__qualname__)
    assert {"gam", "Plots.plot", "Selection.plot"} <= seen
