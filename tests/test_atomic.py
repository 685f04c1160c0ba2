"""A failed save raises, and leaves the existing file unchanged."""

import errno
import os
from contextlib import contextmanager

import pytest
from splinenet_numpy import NumpyRuntime

import splinenet as sn
from tests.network.support import get_fit

FORMULA = "y ~ s(x, k=8) + g"


class StreamingRuntime(NumpyRuntime):
    """An outside plugin that writes directly to its path, and selects the format by suffix."""

    def save(self, path):
        assert path.name == "model.bin"
        path.write_bytes(bytes(10_000))


class TwoFileRuntime(NumpyRuntime):
    def save(self, path):
        super().save(path)
        path.with_suffix(".weights").write_bytes(b"weights")


def convert_with_plugin(runtime):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("splinenet.network.conversion.load_backend", lambda name: runtime)
        return get_fit(FORMULA).to_network("plugin")


@pytest.fixture(params=["results", "numpy", "torch", "onnx", "plugin"])
def save(request):
    if request.param == "plugin":
        return convert_with_plugin(StreamingRuntime).save
    res = get_fit(FORMULA)
    return (res if request.param == "results" else res.to_network(request.param)).save


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "model.bin").write_bytes(b"old")
    return path


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@contextmanager
def limit_file_size(byte_count):
    """Make the kernel fail a write partway, as on a full disk. The limit applies to root too."""
    resource = pytest.importorskip("resource")
    original = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original)


def test_a_partial_write_preserves_the_existing_file(save, path):
    save(path)  # Imports write bytecode files, so they must precede the limit.
    expected = read_directory(path.parent)
    with pytest.raises(OSError, match=r"model\.bin") as caught, limit_file_size(500):
        save(path)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert read_directory(path.parent) == expected


def test_a_file_without_write_bits_is_not_replaced_even_by_root(save, path):
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*model\.bin"):
        save(path)
    assert read_directory(path.parent) == {"model.bin": b"old"}


def test_a_file_that_only_another_user_may_write_is_not_replaced(path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    with pytest.raises(PermissionError, match="read-only"):
        get_fit(FORMULA).save(path)
    assert path.read_bytes() == b"old"


def test_a_new_file_has_the_default_mode(save, path):
    expected = path.stat().st_mode
    path.unlink()
    save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.stat().st_mode == expected


def test_a_plugin_that_writes_a_second_file_is_rejected(path):
    with pytest.raises(sn.SplineNetError, match=r"exactly its path.*model\.weights"):
        convert_with_plugin(TwoFileRuntime).save(path)
    assert read_directory(path.parent) == {"model.bin": b"old"}
