"""Formula parsing, and conversion of any table to finite float64 arrays and int32 codes."""

from splinenet.formula.batch import Batch
from splinenet.formula.columns import Column, ColumnType, read_column, read_labels
from splinenet.formula.diagnosis import require_valid_factor
from splinenet.formula.encoding import EncodedRows, ModelSpec
from splinenet.formula.expressions import get_caller_scope
from splinenet.formula.learning import learn_model_spec, scan_levels
from splinenet.formula.levels import merge_levels
from splinenet.formula.limits import MAX_COEFFICIENTS, require_coefficients
from splinenet.formula.parsing import split_dot
from splinenet.formula.plan import FormulaPlan, plan_formula
from splinenet.formula.prepared import PreparedData, prepare_data
from splinenet.formula.syntax import quote_name
from splinenet.formula.tables import as_frame
from splinenet.formula.terms import MarginSpec, ParametricSpec, RandomSpec, SmoothSpec

__all__ = [
    "MAX_COEFFICIENTS",
    "Batch",
    "Column",
    "ColumnType",
    "EncodedRows",
    "FormulaPlan",
    "MarginSpec",
    "ModelSpec",
    "ParametricSpec",
    "PreparedData",
    "RandomSpec",
    "SmoothSpec",
    "as_frame",
    "get_caller_scope",
    "learn_model_spec",
    "merge_levels",
    "plan_formula",
    "prepare_data",
    "quote_name",
    "read_column",
    "read_labels",
    "require_coefficients",
    "require_valid_factor",
    "scan_levels",
    "split_dot",
]
