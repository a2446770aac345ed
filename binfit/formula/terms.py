"""Expand a syntax tree into model terms, by R's algebra: a*b is a + b + a:b, and a/b is a + a:b."""

from collections.abc import Collection, Sequence
from itertools import product
from typing import NamedTuple

from binfit.formula.functions import bind_arguments, check_expression, parse_integer_literal
from binfit.formula.parser import ABBREVIATIONS, COMPARISONS, Node, check_depth, make_name_node, parse_tree
from binfit.formula.validation import validate_comparisons, validate_formula

MAX_TERMS = 5_000

type Term = tuple[Node, ...]  # the components that it multiplies
type _Terms = dict[frozenset[str], None]  # an ordered set of terms, each a set of components' keys


class Formula(NamedTuple):
    text: str
    outcome: Node
    failures: Node | None  # the second argument of cbind()
    intercept: bool
    terms: tuple[Term, ...]  # the endogenous ones last
    offsets: tuple[Node, ...]
    absorbed: tuple[tuple[Node, ...], ...]
    endogenous: tuple[Term, ...]
    instruments: tuple[Term, ...]
    dot_columns: tuple[str, ...] | None  # the expansion of `.`, if it is used
    shadowed: tuple[str, ...] = ()  # T or F, where the data has a column of that name

    @property
    def components(self) -> list[Node]:
        return list({node.key: node for term in self.terms for node in term}.values())

    @property
    def predictors(self) -> list[Node]:
        """Every expression that a prediction needs."""
        return [*self.components, *self.offsets, *(node for factor in self.absorbed for node in factor)]

    @property
    def absorbed_names(self) -> set[str]:
        return {name for factor in self.absorbed for node in factor for name in node.get_names()}

    @property
    def outcomes(self) -> list[Node]:
        return [self.outcome] if self.failures is None else [self.outcome, self.failures]

    @property
    def expressions(self) -> list[Node]:
        """Every expression that a fit needs."""
        return [*self.predictors, *(node for term in self.instruments for node in term), *self.outcomes]

    def to_first_stage(self) -> Formula:
        """The formula with its endogenous terms replaced by its instruments."""
        exogenous = self.terms[: len(self.terms) - len(self.endogenous)]
        return self._replace(terms=exogenous + self.instruments, endogenous=(), instruments=())


def format_term(term: Term, separator: str = ":") -> str:
    return separator.join(node.text for node in term)


def parse_expression(text: str, columns: Collection[str] = ()) -> Node:
    validate_comparisons(tree := parse_tree(text, columns))
    return check_expression(tree)


def parse_formula(
    text: str, dot_columns: Sequence[str] = (), columns: Collection[str] = (), is_saved: bool = False
) -> Formula:
    """Parse `text`, or raise InputError.

    `dot` lists the candidate columns for `.`, and `columns` the data's exact column names. `is_saved` skips the checks
    of `validate_formula`, which a saved model may predate.
    """
    tree = parse_tree(text, columns)
    if not is_saved:
        validate_formula(tree)
    if not tree.is_binary("~"):
        raise tree.make_error("A formula has an outcome, a ~ and predictors, as in 'voted ~ age + party'.")
    outcome, right = tree.children
    instruments = None
    if outcome.is_binary("~"):
        instruments, (outcome, right) = right, outcome.children
    parts = _split_operands(right, "|")
    if instruments and (len(parts) == 1 or outcome.is_binary("~")):
        raise instruments.make_error("A second ~ is only valid for instruments, as in 'y ~ x | price ~ cost'.")
    endogenous = parts.pop() if instruments else None
    if len(parts) > 2:
        raise parts[2].make_error("Absorbed factors are joined by +, as in 'y ~ x | unit + period'.")
    outcomes = _parse_outcomes(outcome)
    absorbed = tuple(_parse_absorbed_factor(node) for part in parts[1:] for node in _split_operands(part, "+"))
    used_names = {name for node in (outcome, *parts[1:], endogenous, instruments) if node for name in node.get_names()}
    expander = _TermExpander([name for name in dot_columns if name not in used_names])
    terms = expander.expand_terms(parts[0])
    instrumented = expander.expand_terms(endogenous) if endogenous else ()
    excluded = expander.expand_terms(instruments) if instruments else ()
    if endogenous and not (instrumented and excluded):
        raise endogenous.make_error("Name a variable on each side of the second ~, as in 'y ~ x | price ~ cost'.")
    for term in (*instrumented, *excluded):
        if term in terms or (term in instrumented and term in excluded):
            raise term[0].make_error("A term is exogenous, endogenous or an instrument, and is named only once.")
    for term in (*terms, *instrumented, *excluded):
        if len(term) == 1 and term[0].key == outcomes[0].key:
            raise term[0].make_error("The outcome cannot be its own predictor.")
    if not (terms or instrumented or (expander.intercept and not absorbed) or (expander.uses_dot and not dot_columns)):
        raise parts[0].make_error("The model has no coefficient to estimate. Add a predictor.")
    return Formula(
        text=text,
        outcome=outcomes[0],
        failures=outcomes[1] if len(outcomes) > 1 else None,
        intercept=expander.intercept and not absorbed,
        terms=terms + instrumented,
        offsets=tuple(expander.offsets.values()),
        absorbed=tuple({format_term(factor): factor for factor in absorbed}.values()),
        endogenous=instrumented,
        instruments=excluded,
        dot_columns=tuple(expander.dot_columns) if expander.uses_dot else None,
        shadowed=tuple(name for name in ABBREVIATIONS if name in columns),
    )


def _split_operands(node: Node, operator: str) -> list[Node]:
    parts = []
    while node.is_binary(operator):
        node, last = node.children
        parts.append(last)
    return [node, *reversed(parts)]


def _parse_outcomes(node: Node) -> list[Node]:
    if not node.get_names():
        raise node.make_error("The outcome must use a column.")
    if node.is_call("cbind"):
        counts = bind_arguments(node)
        return [check_expression(counts["successes"]), check_expression(counts["failures"])]
    return [check_expression(node)]


def _parse_absorbed_factor(node: Node) -> tuple[Node, ...]:
    if node.is_binary("^"):
        return _parse_absorbed_factor(node.children[0]) + _parse_absorbed_factor(node.children[1])
    if node.kind not in ("name", "call") or not node.get_names():
        raise node.make_error("Expected grouping columns after the |, as in '| unit + period' or '| state^year'.")
    return (check_expression(node),)


class _TermExpander:
    def __init__(self, dot_columns: list[str]) -> None:
        self.dot_columns = dot_columns
        self.uses_dot = False
        self.intercept = True
        self.components: dict[str, Node] = {}
        self.offsets: dict[str, Node] = {}

    def expand_terms(self, node: Node) -> tuple[Term, ...]:
        """Terms in R's order: by degree, and within a term by first occurrence."""
        terms = sorted(self.expand_sum(node), key=len)
        key_indices = {key: index for index, key in enumerate(self.components)}
        return tuple(tuple(self.components[key] for key in sorted(term, key=key_indices.__getitem__)) for term in terms)

    def expand_sum(self, node: Node) -> _Terms:
        summands = []
        while node.is_binary("+", "-"):
            summands.append((node.value == "+", node.children[1]))
            node = node.children[0]
        terms: _Terms = {}
        for is_added, summand in [(True, node), *reversed(summands)]:
            while summand.kind == "prefix" and summand.value in "+-":
                is_added, summand = is_added == (summand.value == "+"), summand.children[0]
            if summand.kind == "number" and float(summand.value) in (0, 1):
                self.intercept = is_added == bool(float(summand.value))
            elif summand.is_call("offset") and is_added:
                self.offsets[summand.key] = check_expression(bind_arguments(summand)["x"])
            elif is_added:
                terms.update(self.expand_product(summand))
            else:
                for term in self.expand_product(summand):
                    terms.pop(term, None)
            _check_term_count(len(terms), summand)
        return terms

    def expand_product(self, node: Node) -> _Terms:
        if node.kind == "group":
            return self.expand_sum(node.children[0])
        if node.kind == "dot":
            self.uses_dot = True
            return {term: None for name in self.dot_columns for term in self.expand_product(make_name_node(name))}
        if node.is_binary("^"):
            terms = base = self.expand_product(node.children[0])
            if node.children[0].kind in ("name", "call"):
                raise node.make_error(f"In a formula ^ crosses terms. For a power, write I({node.text}).")
            for _ in range(parse_integer_literal(node.children[1], 1) - 1):
                terms = _cross_terms(terms, base, node)
            return terms
        if node.is_binary(":", "*", "/", "%in%") and not node.children[1].is_call("c"):
            left, right = map(self.expand_product, check_depth(node).children)
            if node.value == "/":
                return left | _cross_terms({frozenset().union(*left): None}, right, node)
            return (left | right if node.value == "*" else {}) | _cross_terms(left, right, node)
        if not (check_expression(node) if node.kind == "call" else node).get_names():
            raise node.make_error("Expected a column here. Put arithmetic in I(), and special names in `backticks`.")
        if node.kind in ("name", "call") or node.is_binary(*COMPARISONS, "&", "|", "%in%") or node.value == "!":
            key = check_expression(node).key
            self.components.setdefault(key, node)
            return {frozenset([key]): None}
        raise node.make_error("This is not a term. Arithmetic goes inside I().")


def _cross_terms(left: _Terms, right: _Terms, node: Node) -> _Terms:
    _check_term_count(len(left) * len(right) // 50, node)
    terms = {first | second: None for first, second in product(left, right)}
    _check_term_count(len(terms), node)
    return terms


def _check_term_count(term_count: int, node: Node) -> None:
    if term_count > MAX_TERMS:
        raise node.make_error(f"The formula expands to more than {MAX_TERMS:,} terms. Use fewer interactions.")
