"""Tokenize a formula into operators and atoms, aliasing column names that are not identifiers."""

import ast
import keyword
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

from splinenet.errors import FormulaError

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
# \w excludes combining marks, such as decomposed accents and the vowel signs of Indic scripts.
_NAME = r"[^\W\d](?:[\w.]|[^\x00-\x7f\s])*"
_WORD = re.compile(rf"{_STRING}|`([^`]*)`|(?<![\w.])({_NAME})")
_ALIAS = re.compile(r"_quoted_([0-9a-f]*)_")
_TOKEN_START = re.compile(rf"\s*(?:(\*\*|%in%|[-+*/:^~|()]|\.(?!\w)|\d+(?![\w.]))|{_NAME}|(?={{))")
_TRAILER = re.compile(r"\s*[(\[]|\.[^\W\d]\w*")
_BRACKET = re.compile(rf"{_STRING}|([(\[{{])|([)\]}}])")
_OPERATOR_WORDS = frozenset(
    {"and", "or", "not", "in", "is", "if", "else", "for", "True", "False", "None"}
)
_MAX_ATOM_LENGTH = 100_000


@dataclass(frozen=True)
class Atom:
    """An operand of the formula operators: a name or a call. `tree` is never modified."""

    tree: ast.expr

    @cached_property
    def text(self) -> str:
        """The atom's canonical text."""
        return to_text(self.tree)

    @property
    def callee(self) -> str | None:
        """The name of the function, if the atom is a plain call."""
        if isinstance(self.tree, ast.Call) and isinstance(self.tree.func, ast.Name):
            return self.tree.func.id
        return None


def quote_name(name: object) -> str:
    """Quote a column name, if necessary, for use in a formula.

    Examples
    --------
    >>> quote_name("age"), quote_name("net income")
    ('age', '`net income`')
    """
    text = str(name)
    if "`" in text:
        return f"Q({text!r})"
    return text if _is_plain_identifier(text) else f"`{text}`"


def _is_plain_identifier(name: str) -> bool:
    # Python folds identifiers to NFKC, which would turn a micro sign into a Greek letter.
    return (
        name.isidentifier()
        and not keyword.iskeyword(name)
        and (name.isascii() or unicodedata.is_normalized("NFKC", name))
    )


def _make_alias(match: re.Match[str]) -> str:
    quoted, word = match.groups()
    name = word if quoted is None else quoted
    if name is None or word in _OPERATOR_WORDS:
        return match[0]
    parts = [name] if word is None else word.split(".")
    return name if all(map(_is_plain_identifier, parts)) else f"_quoted_{name.encode().hex()}_"


def restore_names(text: str, delimiter: str = "`") -> str:
    """Replace the aliases in `text` by the original names, enclosed in `delimiter`."""
    return _ALIAS.sub(lambda match: delimiter + bytes.fromhex(match[1]).decode() + delimiter, text)


def get_dotted_name(node: ast.AST) -> str | None:
    """Return the name that a node denotes, as in ``x``, ``Sepal.Length`` or ``Q("a b")``."""
    match node:
        case ast.Name(id=name):
            return restore_names(name, "") if name.startswith("_quoted_") else name
        case ast.Attribute(value=value, attr=attribute):
            root = get_dotted_name(value)
            return None if root is None else f"{root}.{attribute}"
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
            return name
    return None


def to_text(node: ast.AST) -> str:
    """Format an expression as formulaic does; a bare column is its unquoted name."""
    name = get_dotted_name(node)
    return restore_names(ast.unparse(node)) if name is None else name


def parse_python(source: str) -> ast.expr:
    """Parse one Python expression."""
    if len(source) > _MAX_ATOM_LENGTH:
        raise FormulaError(f"A term may have at most {_MAX_ATOM_LENGTH:,} characters.")
    try:
        return ast.parse(f"({source})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        hint = "put backticks around a column name with spaces or symbols"
        if ":" in source:
            hint = "make a crossed factor a column, and define functions outside the formula"
        raise FormulaError(
            f"Cannot read {restore_names(source).strip()!r} as a Python expression; {hint}."
        ) from error


def tokenize_formula(formula: str) -> list[tuple[str, Atom | None]]:
    """Return each token's text, with its atom unless it is an operator, a number or a dot."""
    text = _WORD.sub(_make_alias, formula).rstrip()
    tokens: list[tuple[str, Atom | None]] = []
    position = 0
    while position < len(text):
        match = _TOKEN_START.match(text, position)
        if match is None:
            raise FormulaError(
                f"Cannot read the formula from {restore_names(text[position:]).strip()[:40]!r}; "
                "put arithmetic inside I(), and backticks around names that are not identifiers."
            )
        end = match.end()
        if match[1]:
            tokens.append((match[1], None))
        else:
            end = _find_atom_end(text, end)
            source = text[position:end].strip()
            tokens.append((source, Atom(_parse_atom(source))))
        position = end
    return tokens


def _parse_atom(source: str) -> ast.expr:
    if source.isidentifier():
        return ast.Name(source, ast.Load())
    return parse_python(source[1:-1] if source.startswith("{") else source)


def _find_atom_end(text: str, position: int) -> int:
    if text.startswith("{", position):
        return _find_closing_bracket(text, position)
    while match := _TRAILER.match(text, position):
        position = _find_closing_bracket(text, position) if match[0][-1] in "([" else match.end()
    return position


def _find_closing_bracket(text: str, start: int) -> int:
    depth = 0
    for match in _BRACKET.finditer(text, start):
        depth += bool(match[1]) - bool(match[2])
        if depth == 0:
            return match.end()
    raise FormulaError(
        f"The bracket at {restore_names(text[start:]).strip()[:40]!r} is never closed."
    )
