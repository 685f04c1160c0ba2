"""Write a model to a file, and read it back."""

from collections.abc import Mapping
from os import PathLike

from splinenet.atomic import write_atomically
from splinenet.errors import DataError, FormulaError, OptionError, read_path
from splinenet.formula.state import Functions
from splinenet.serialization import UnknownNameError
from splinenet.storage import migration, schema
from splinenet.storage.archive import read_archive, write_archive
from splinenet.storage.consistency import require_consistent

type FilePath = str | PathLike[str]


def write_model(path: FilePath, saved: schema.SavedModel) -> None:
    document = schema.write_document(saved)
    with write_atomically(path) as temporary:
        write_archive(temporary, document)


def read_model(path: FilePath, functions: Functions | None) -> schema.SavedModel:
    """Read and validate a file of any format version, without running code from it."""
    functions = {} if functions is None else functions
    if not (isinstance(functions, Mapping) and all(map(callable, functions.values()))):
        raise OptionError(
            f"functions must map names to functions, as in {{'f': f}}, got {functions!r}."
        )
    with open(name := read_path(path), "rb") as file:
        try:
            if file.peek(1).startswith(migration.MAGIC[:1]):
                document = migration.read_format_1(file, name, functions)
            else:
                document = read_archive(file, name)
            require_consistent(saved := schema.read_document(document, functions))
        except UnknownNameError as error:
            raise DataError(f"Cannot load {name!r}: {error}; upgrade splinenet.") from error
        except FormulaError, MemoryError:
            raise
        except Exception as error:  # zipfile, json and numpy raise many types on invalid bytes
            if isinstance(error, DataError) and str(error).startswith(repr(name)):
                raise
            cause = error.__cause__ or error
            raise DataError(f"{name!r} is damaged ({cause!r}); copy or save it again.") from error
    return saved
