"""Backend discovery through entry points. Only the requested backend is imported."""

from importlib.metadata import entry_points

from splinenet.errors import OptionError, SplineNetError, require_choice
from splinenet.network.contract import Backend

ENTRY_POINT_GROUP = "splinenet.backends"


def backends() -> list[str]:
    """List the names that `to_network` takes as its backend.

    They are those of the entry-point group ``splinenet.backends``. None is imported, so a name
    is listed even if its dependencies are not installed.

    Examples
    --------
    >>> {"numpy", "onnx", "torch"} <= set(backends())
    True
    """
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def load_backend(name: str) -> Backend:
    """Import and return the backend registered as `name`."""
    entries = entry_points(group=ENTRY_POINT_GROUP)
    require_choice("backend", name, sorted(entries.names))
    entry, *duplicates = {entry.value: entry for entry in entries.select(name=name)}.values()
    if duplicates:
        raise OptionError(
            f"The backend {name!r} is registered by both {entry.value} and {duplicates[0].value}; "
            "uninstall one of them."
        )
    try:
        backend = entry.load()
    except Exception as error:
        remedy = "reinstall it, or report this to its author."
        extras = entry.dist.metadata.get_all("Provides-Extra", []) if entry.dist else []
        if entry.dist and name in extras and isinstance(error, ImportError):
            remedy = f'install its dependencies with: pip install "{entry.dist.name}[{name}]"'
        raise SplineNetError(
            f"The backend {name!r} ({entry.value}) failed to load with {error!r}; {remedy}"
        ) from error
    if not callable(backend):
        raise SplineNetError(
            f"The backend {name!r} ({entry.value}) is {backend!r}; it must be a callable that "
            "takes a Blueprint."
        )
    return backend
