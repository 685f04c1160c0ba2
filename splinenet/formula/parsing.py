"""Parse a formula into its response and terms, without reading data."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise

from splinenet.errors import FormulaError, LimitError
from splinenet.formula.diagnosis import explain_unknown_column, suggest_backticks_on_error
from splinenet.formula.limits import MAX_COEFFICIENTS, MAX_INTERACTION, require_coefficients
from splinenet.formula.syntax import (
    Atom,
    get_dotted_name,
    parse_python,
    restore_names,
    tokenize_formula,
)

SMOOTH_FUNCTIONS = ("s", "te", "ti")
SPECIAL_FUNCTIONS = (*SMOOTH_FUNCTIONS, "re", "ar", "offset")

type Token = tuple[str, Atom | None]
type Term = tuple[Atom, ...]


@dataclass(frozen=True)
class ParsedFormula:
    """A formula's left-hand side, and its right-hand side as signed summands."""

    left: str
    response: Atom
    summands: tuple[tuple[str, tuple[Token, ...]], ...]

    def list_atoms(self, sign: str) -> list[Atom]:
        """Return the atoms of the summands that have `sign`."""
        summands = [tokens for own_sign, tokens in self.summands if own_sign == sign]
        return [atom for tokens in summands for _, atom in tokens if atom]


@dataclass(frozen=True)
class BarAtom(Atom):
    """A term ``(effects | groups)`` in lme4's notation. `tree` is a call of `re` on its atoms."""

    source: str
    effects: ParsedFormula
    groups: ParsedFormula
    is_correlated: bool

    @property
    def text(self) -> str:
        return restore_names(self.source)


def parse_formula(formula: str) -> ParsedFormula:
    """Split a formula at its ``~`` and at each outermost ``+`` and ``-``."""
    if not isinstance(formula, str):
        raise FormulaError(
            f'The formula must be text such as "y ~ s(x)", got a {type(formula).__name__}.'
        )
    return _parse_cached(formula)


@lru_cache(maxsize=128)
def _parse_cached(formula: str) -> ParsedFormula:
    tokens = tokenize_formula(formula)
    lexemes = [lexeme for lexeme, _ in tokens]
    if lexemes.count("~") != 1 or "~" in (lexemes[0], lexemes[-1]):
        raise FormulaError(
            f'A formula needs a response, one "~" and terms, as in "y ~ s(x)"; got {formula!r}.'
        )
    tilde = lexemes.index("~")
    left = " ".join(lexemes[:tilde])
    if "+" in lexemes[:tilde]:
        raise FormulaError(f"A model has one response; for a sum write I({restore_names(left)}).")
    response = tokens[0][1] if tilde == 1 else None
    return _parse_terms(
        restore_names(left), response or Atom(parse_python(left)), tokens[tilde + 1 :]
    )


def _parse_terms(left: str, response: Atom, tokens: list[Token]) -> ParsedFormula:
    summands = []
    for sign, summand in _split_summands(tokens):
        if ("|", None) in summand:
            summand = (_parse_bar_term(response, summand),)
        _reject_arithmetic_powers(summand)
        summands.append((sign, summand))
    return ParsedFormula(left, response, tuple(summands))


def _parse_bar_term(response: Atom, summand: tuple[Token, ...]) -> Token:
    lexemes = [lexeme for lexeme, _ in summand]
    source = " ".join(lexemes).replace("( ", "(").replace(" )", ")").replace("| |", "||")
    first, count = lexemes.index("|"), lexemes.count("|")
    depths = list(accumulate((lexeme == "(") - (lexeme == ")") for lexeme in lexemes))
    is_enclosed = depths[first] == 1 and 0 not in depths[:-1] and lexemes[-1] == ")"
    is_split = count <= 2 and lexemes[first + count - 1] == "|"
    if not (is_enclosed and is_split and 1 < first < len(lexemes) - count - 1) or "." in lexemes:
        raise FormulaError(
            f"Cannot read {restore_names(source)!r}; a random effect is added to the other terms "
            "in its own brackets, as in y ~ x + (1 + x | g), and a logical or goes inside I()."
        )
    effects = _parse_terms("", response, list(summand[1:first]))
    groups = _parse_terms("", response, list(summand[first + count : -1]))
    atoms = [atom for _, atom in summand if atom]
    for atom in atoms:
        if atom.callee in SPECIAL_FUNCTIONS:
            raise FormulaError(
                f"{atom.text} cannot be part of {restore_names(source)}; for a random curve per "
                'level, write s(x, g, bs="fs").'
            )
    tree = ast.Call(ast.Name("re", ast.Load()), [atom.tree for atom in atoms], [])
    return source, BarAtom(tree, source, effects, groups, count == 1)


def _split_summands(tokens: list[Token]) -> Iterator[tuple[str, tuple[Token, ...]]]:
    sign, depth = "+", 0
    summand: list[Token] = []
    for lexeme, atom in tokens:
        depth += (lexeme == "(") - (lexeme == ")")
        if depth == 0 and lexeme in ("+", "-"):
            if summand:
                yield sign, tuple(summand)
                sign, summand = "+", []
            sign = "+" if lexeme == sign else "-"
            continue
        if summand and atom and summand[-1][1]:
            raise FormulaError(
                f"An operator such as + is missing between {restore_names(summand[-1][0])} and "
                f"{restore_names(lexeme)}."
            )
        summand.append((lexeme, atom))
    if depth or not summand:
        raise FormulaError("The formula has unbalanced brackets or ends with an operator.")
    yield sign, tuple(summand)


def _reject_arithmetic_powers(summand: tuple[Token, ...]) -> None:
    """Raise for ``x**2`` and ``x*x``, which formula algebra would silently reduce to ``x``."""
    lexemes = [lexeme for lexeme, _ in summand]
    open_brackets, start = [], 0
    for index, (lexeme, next_lexeme) in enumerate(pairwise(lexemes)):
        if lexeme in ("**", "^") and index and next_lexeme.isdigit():
            base = lexemes[start:index]
            atoms = {atom.text for _, atom in summand[start:index] if atom}
            if atoms and "." not in base and (len(atoms) == 1 or "+" not in base):
                text = " ".join(base).replace("( ", "(").replace(" )", ")")
                raise _make_power_error(f"{text}{lexeme}{next_lexeme}", text, next_lexeme)
        is_product = lexeme == ":" or (lexeme == "*" and ":" not in lexemes)  # x*x:g is x + x:g
        if is_product and index and summand[index - 1][1] and lexemes[index - 1] == next_lexeme:
            raise _make_power_error(f"{next_lexeme}{lexeme}{next_lexeme}", next_lexeme, "2")
        if lexeme == "(":
            open_brackets.append(index)
        start = open_brackets.pop() if lexeme == ")" and open_brackets else index


def _make_power_error(term: str, base: str, exponent: str) -> FormulaError:
    return FormulaError(
        restore_names(
            f"In a formula, {term} is the interaction of {base} with itself, which is just {base}; "
            f"write I({base}**{exponent}) for the power."
        )
    )


def _find_column_names(atoms: Iterable[Atom]) -> set[str | None]:
    """Return the names that `atoms` read as data, excluding functions and smooth options."""
    names = set()
    for atom in atoms:
        stack: list[ast.AST] = [atom.tree]
        while stack:
            node = stack.pop()
            names.add(get_dotted_name(node))
            if not isinstance(node, ast.Call):
                stack.extend(ast.iter_child_nodes(node))
                continue
            has_options = node is atom.tree and atom.callee in SMOOTH_FUNCTIONS
            stack += node.args
            stack += [
                kwarg.value for kwarg in node.keywords if kwarg.arg == "by" or not has_options
            ]
            if isinstance(node.func, ast.Attribute):
                stack.append(node.func.value)
    return names


def expand_terms(
    parsed: ParsedFormula, columns: Collection[str], reserved: Collection[str]
) -> list[Term]:
    """Return the terms in formulaic's order; the intercept is the empty term.

    A ``.`` stands for the columns that are not `reserved`, the response, or in a special term.
    """
    _check_removed_columns(parsed, columns)
    lexemes = [lexeme for _, summand in parsed.summands for lexeme, _ in summand]
    dot_atoms: list[Atom] = []
    if "." in lexemes:
        special = [atom for atom in parsed.list_atoms("+") if atom.callee in SPECIAL_FUNCTIONS]
        used = _find_column_names([parsed.response, *special]).union(reserved)
        names = [name for name in columns if name not in used]
        require_coefficients(len(names), "The '.'", "choose among the columns with select()")
        dot_atoms = [Atom(ast.Name(name, ast.Load())) for name in names]
    if all(len(p) == 1 and (p[0][1] or p[0][0] in ("0", "1", ".")) for _, p in parsed.summands):
        terms = _expand_sum(parsed, dot_atoms)
    else:
        terms = _expand_products(parsed, dot_atoms)
    for term in terms:
        _check_interaction(term)
    return sorted(terms, key=len)


def _check_removed_columns(parsed: ParsedFormula, columns: Collection[str]) -> None:
    for atom in parsed.list_atoms("-"):
        name = get_dotted_name(atom.tree)
        if name is not None and name not in columns:
            raise FormulaError(explain_unknown_column(name, columns))


def _expand_sum(parsed: ParsedFormula, dot_atoms: list[Atom]) -> list[Term]:
    """Expand a sum without interactions, the common case, without importing formulaic."""
    terms: dict[str | None, Term] = {None: ()}
    for sign, ((lexeme, atom),) in parsed.summands:
        named: dict[str | None, Term] = {None: ()}
        if atom or lexeme == ".":
            named = {member.text: (member,) for member in ([atom] if atom else dot_atoms)}
        if (sign == "+") != (lexeme == "0"):
            terms.update(named)
        else:
            terms = {text: term for text, term in terms.items() if text not in named}
    return list(terms.values())


def _expand_products(parsed: ParsedFormula, dot_atoms: list[Atom]) -> list[Term]:
    """Expand the operators with formulaic's parser, using a placeholder for each atom."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    distinct = {
        atom.text: atom for atom in [*parsed.list_atoms("+"), *parsed.list_atoms("-"), *dot_atoms]
    }
    aliases = {text: f"a{index}" for index, text in enumerate(distinct)}
    atoms = {aliases[text]: atom for text, atom in distinct.items()}
    formatted = []
    for sign, summand in parsed.summands:
        lexemes = " ".join(aliases[atom.text] if atom else lexeme for lexeme, atom in summand)
        _check_expansion_size(lexemes, len(dot_atoms))
        formatted.append(f"{sign} {lexemes}")
    context = {"__formulaic_variables_available__": [aliases[atom.text] for atom in dot_atoms]}
    try:
        terms = DefaultFormulaParser().get_terms("y ~ " + " ".join(formatted), context=context).rhs
        return [
            () if term == "1" else tuple(atoms[factor.expr] for factor in term.factors)
            for term in terms
        ]
    except (FormulaicError, KeyError, TypeError, StopIteration, RecursionError) as error:
        raise FormulaError(
            f"Cannot read the terms {_format_summands(parsed.summands)!r}; operators join "
            "columns and calls, and arithmetic with numbers goes inside I()."
        ) from error


def _check_expansion_size(lexemes: str, dot_count: int) -> None:
    """Raise a `LimitError` if the estimated term count of a product is too large to expand."""
    power = 1
    for exponent in re.findall(r"(?:\*\*|\^)[ (]*(\d+)", lexemes):
        power *= int(exponent[:9])
    size = lexemes.count("a") + dot_count * lexemes.count(".")
    count = size ** min(power * max(1, lexemes.count(".")), 64)
    if count > 20 * MAX_COEFFICIENTS or max(power, lexemes.count(" * ") + 1) > MAX_INTERACTION:
        raise LimitError(
            f"The formula expands to too many terms: an interaction may join at most "
            f"{MAX_INTERACTION} columns, and a model may have {MAX_COEFFICIENTS:,} coefficients."
        )


def _check_interaction(term: Term) -> None:
    if len(term) < 2:
        return
    label = ":".join(atom.text for atom in term)
    if len(term) > MAX_INTERACTION:
        raise LimitError(f"An interaction may join at most {MAX_INTERACTION} columns, got {label}.")
    for atom in term:
        if atom.callee in SMOOTH_FUNCTIONS:
            other = next(member for member in term if member is not atom)
            hint = f"{atom.text[:-1]}, by={other.text})"
            if other.callee in SMOOTH_FUNCTIONS:
                hint = "te() or ti() of both columns"
            raise FormulaError(f"A smooth cannot be multiplied as in {label}; write {hint}.")
        if atom.callee in SPECIAL_FUNCTIONS:
            raise FormulaError(f"{atom.text} must stand alone as a term, got {label}.")


def _format_summands(summands: Iterable[tuple[str, tuple[Token, ...]]]) -> str:
    formatted = [
        f"{sign} {' '.join(lexeme for lexeme, _ in summand)}" for sign, summand in summands
    ]
    return restore_names(" ".join(formatted)).removeprefix("+ ")


def split_dot(formula: str, columns: Iterable[object]) -> tuple[str, list[str]]:
    """Return the formula without its ``.``, and the columns that it does not mention.

    With no ``.`` the list is empty. The columns never reach the parser, however many they are.

    Examples
    --------
    >>> split_dot("y ~ s(age) + . - id", ["id", "y", "age", "a", "b"])
    ('y ~ s(age)', ['a', 'b'])
    """
    names = dict.fromkeys(map(str, columns))
    with suggest_backticks_on_error(formula, names):
        parsed = parse_formula(formula)
        _check_removed_columns(parsed, names)
    kept, has_dot = [], False
    added = {atom.text for atom in parsed.list_atoms("+")}
    for sign, summand in parsed.summands:
        lexemes = [lexeme for lexeme, _ in summand]
        if (sign, lexemes) == ("+", ["."]):
            has_dot = True
        elif "." in lexemes:
            raise FormulaError(
                "The '.' must be added on its own, as in 'y ~ x + .', not as "
                f"{_format_summands([(sign, summand)])!r}."
            )
        elif sign == "+" or any(a.text in added if a else w in "01" for w, a in summand):
            kept.append((sign, summand))
    used = _find_column_names([parsed.response, *parsed.list_atoms("+"), *parsed.list_atoms("-")])
    candidates = [name for name in names if name not in used] if has_dot else []
    return f"{parsed.left} ~ {_format_summands(kept) or '1'}", candidates
