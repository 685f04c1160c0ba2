"""The size limits of a formula."""

from splinenet.errors import LimitError

MAX_COEFFICIENTS = 10_000
MAX_LEVEL_COEFFICIENTS = 2_000_000  # of the largest grouping factor, beside MAX_COEFFICIENTS
MAX_LEVEL_WIDTH = 100  # random effects and random curves' coefficients of one level
MAX_CORRELATED = 12
MAX_MARGINS = 4
MAX_ISOTROPIC_MARGINS = 3
MAX_PENALTY_ORDER = 3
MAX_DEGREE = 10
MAX_ACTIVE = 1_000  # B-splines of one smooth that are non-zero in a row
MAX_INTERACTION = 8
MAX_DENSE_COLUMNS = 200
MAX_MAGNITUDE = 1e60  # smoothing parameter selection computes fourth powers


def require_coefficients(count: int, subject: str, hint: str) -> None:
    """Raise a `LimitError` that names `subject` if `count` exceeds `MAX_COEFFICIENTS`."""
    if count > MAX_COEFFICIENTS:
        raise LimitError(
            f"{subject} needs at least {count:,} coefficients, and a model may have at most "
            f"{MAX_COEFFICIENTS:,} beside those of its largest grouping factor; {hint}."
        )


def require_level_coefficients(count: int, key: str) -> None:
    """Raise a `LimitError` if the factor `key` needs more than `MAX_LEVEL_COEFFICIENTS`."""
    if count > MAX_LEVEL_COEFFICIENTS:
        raise LimitError(
            f"The factor {key!r} needs at least {count:,} coefficients, and a factor may have at "
            f"most {MAX_LEVEL_COEFFICIENTS:,}; merge its levels or remove the term."
        )


def require_dense_width(width: int, subject: str) -> None:
    """Raise a `LimitError` that names `subject` if `width` exceeds `MAX_DENSE_COLUMNS`."""
    if width > MAX_DENSE_COLUMNS:
        raise LimitError(
            f"{subject} needs {width:,} dense columns, and the limit is {MAX_DENSE_COLUMNS}; "
            "use s() for a curve, or the default treatment coding for a factor."
        )
