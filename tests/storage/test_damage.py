import io
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import splinenet as sn
from splinenet.errors import DataError, FormulaError, OptionError
from splinenet.storage.archive import read_archive, write_archive
from tests.models import fit_model
from tests.storage.make_format_1_catalog import CATALOG_DIRECTORY

FORMAT_1_CONTENT = (CATALOG_DIRECTORY / "curves.splinenet").read_bytes()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "model"
    fit_model("curves").save(path)
    return path


def load_bytes(original, content):
    path = original.with_name("altered")
    path.write_bytes(content)
    return sn.load(path)


def read_document(path):
    with path.open("rb") as file:
        return read_archive(file, path.name)


def load_edited(original, edit):
    document, path = read_document(original), original.with_name("altered")
    edit(document)
    write_archive(path, document)
    return sn.load(path)


def rewrite_members(original, replacements, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(buffer, "w", compression) as target:
        for name in source.namelist():
            target.writestr(name, replacements.get(name) or source.read(name))
    return buffer.getvalue()


def get_predictor(document):
    return document["predictors"][0]


def get_smooth(document):
    return get_predictor(document)["terms"][-1]


def get_basis(document):
    return get_smooth(document)["bases"][0]


@pytest.mark.parametrize("length", [0, 1, 5, 20, 36, 500, -1])
def test_a_truncated_file(original, length):
    for content in original.read_bytes(), FORMAT_1_CONTENT:
        with pytest.raises(DataError, match="altered' is truncated"):
            load_bytes(original, content[:length])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.update(version=3), "format version 3"),
        (lambda d: d["family"].update(type="weibull"), "family 'weibull'"),
        (lambda d: d["family"]["link"].update(name="__class__"), "link '__class__'"),
        (lambda d: get_smooth(d).update(type="random_slopes"), "term 'random_slopes'"),
        (lambda d: d["posterior"]["hessian"].update(type="blocks"), "Hessian 'blocks'"),
        (lambda d: d["posterior"].update(covariance={"type": "ar1"}), "covariance 'ar1'"),
        (lambda d: d["posterior"].update(correction=1), "member 'correction'"),
        (lambda d: d["predictors"].append({}), "several linear predictors"),
    ],
)
def test_a_file_of_a_later_release(original, edit, message):
    with pytest.raises(DataError, match=f"altered': .*{message}.*; upgrade splinenet"):
        load_edited(original, edit)


def test_an_absent_optional_member_takes_its_default(original):
    results = load_edited(original, lambda d: d["posterior"].pop("score_rounding"))
    assert results._fit.posterior.score_rounding == 0
    assert results.params.equals(sn.load(original).params)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({}), "looks like a pickle"),
        (b"x,y\n1,2\n", "not a model written by"),
        (b"PK\5\6" + bytes(18), "not a model written by"),
    ],
)
def test_another_kind_of_file(original, content, message):
    with pytest.raises(DataError, match=message):
        load_bytes(original, content)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.integers(-300, 60) | st.integers(0, 10**6), st.integers(1, 255))
def test_a_changed_byte_is_refused_or_has_no_effect(original, position, change):
    """A zip has fields, such as its timestamps, that no checksum covers and nothing reads."""
    content = bytearray(original.read_bytes())
    content[position % len(content)] ^= change
    try:
        results = load_bytes(original, content)
    except DataError:
        return
    results.save(path := original.with_name("again"))
    assert path.read_bytes() == original.read_bytes()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 40) | st.integers(0, 10**6), st.integers(1, 255))
def test_a_changed_byte_in_format_1_is_refused(original, position, change):
    content = bytearray(FORMAT_1_CONTENT)
    content[position % len(content)] ^= change
    with pytest.raises(DataError):
        load_bytes(original, content)


@pytest.mark.parametrize(
    "edit",
    [
        lambda d: d.update(version=1),
        lambda d: d.update(converged="yes"),
        lambda d: d.update(estimability=np.ones(2)),
        lambda d: d["family"]["link"].update(name="Power"),
        lambda d: d["posterior"]["hessian"].pop("gram"),
        lambda d: d["posterior"]["hessian"].update(gram=np.ones(3)),
        lambda d: d["posterior"]["hessian"].update(gram=np.eye(3)),
        lambda d: d["posterior"]["hessian"].update(diagonal=np.ones(3)),
        lambda d: d["posterior"].update(coefficients=np.ones(3)),
        lambda d: d["posterior"].update(smoothing_parameters=np.ones(9)),
        lambda d: d["posterior"].update(unsupported_root=np.eye(3)),
        lambda d: d["posterior"].update(edf=d["posterior"]["edf"].astype(np.float32)),
        lambda d: d["posterior"].update(edf={"npy": ["float64.npy", 0, "C", 10**12]}),
        lambda d: d["posterior"].update(edf={"npy": ["float64.npy", 0, "C", -1]}),
        lambda d: d["posterior"].update(edf={"npy": ["object.npy", 0, "C", 1]}),
        lambda d: d["statistics"]["histograms"].update(means=np.ones(3)),
        lambda d: d["statistics"]["checks"].pop("variances"),
        lambda d: get_smooth(d)["bases"].pop(),
        lambda d: get_basis(d).update(degree=10**9),
        lambda d: get_basis(d).update(degree=0),
        lambda d: get_basis(d).update(breaks=get_basis(d)["breaks"][::-1]),
        lambda d: get_basis(d).update(breaks=np.arange(200.0)),
        lambda d: get_predictor(d)["terms"].reverse(),
        lambda d: get_predictor(d)["terms"].clear(),
        lambda d: get_predictor(d)["coordinates"]["retained_indices"].__iadd__(1),
        lambda d: get_predictor(d)["coordinates"]["retained_indices"].__isub__(1),
        lambda d: get_predictor(d).update(constant=np.ones(99)),
        lambda d: get_predictor(d)["orthogonalizations"][0].update(column=10**6),
        lambda d: d["specification"]["levels"][0][1].append("extra level"),
    ],
)
def test_inconsistent_parts_are_refused(original, edit):
    with pytest.raises(DataError, match="altered' is damaged"):
        load_edited(original, edit)


def test_a_compressed_member_is_not_decompressed(original):
    content = rewrite_members(original, {"model.json": bytes(10**7)}, zipfile.ZIP_DEFLATED)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="a member is compressed"):
            load_bytes(original, content)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_an_array_of_objects_is_not_unpickled(original):
    np.save(buffer := io.BytesIO(), np.array([{}]))
    with pytest.raises(DataError, match=r"is damaged.*OBJECT"):
        load_bytes(original, rewrite_members(original, {"float64.npy": buffer.getvalue()}))


def test_an_expression_outside_the_allow_list_is_not_run(original, tmp_path):
    source = f"np.savetxt({str(tmp_path / 'written')!r}, _c0)"

    def replace_source(document):
        document["specification"]["variables"][0]["expression"]["source"] = source

    with pytest.raises(FormulaError, match="may not run"):
        load_edited(original, replace_source)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (path := tmp_path / "model").write_bytes(b"old")
    res = fit_model("probit")
    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        res.save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_overwriting_keeps_a_link_and_the_file_s_mode(original, tmp_path):
    (path := tmp_path / "model").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    sn.load(original).save(link)
    assert link.is_symlink()
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (0o600, original.read_bytes())


def test_bad_paths_are_named(original, tmp_path):
    res = sn.load(original)
    with pytest.raises(FileNotFoundError, match=r"absent.model"):
        res.save(tmp_path / "absent" / "model")
    with pytest.raises(OptionError, match="not a regular file"):
        res.save(tmp_path)
    with pytest.raises(OptionError, match="path must be text"):
        sn.load(3)
