"""The functions that a formula may call, and their arguments."""

import math

from binfit.errors import format_list, quote_text, suggest_choice
from binfit.formula.parser import COMPARISONS, Node, check_depth

FACTOR_FUNCTIONS = ("factor", "as.factor", "C")
BASIS_FUNCTIONS = ("scale", "poly", "ns", "bs")  # these learn state from the data

_UNARY_FUNCTIONS = ("I", "log2", "log10", "log1p", "exp", "sqrt", "abs", "lower", "offset", "year", "month", "is.na")
# The number of required arguments, and all parameter names.
SIGNATURES: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(_UNARY_FUNCTIONS, (1, ("x",))),
    **dict.fromkeys(FACTOR_FUNCTIONS, (1, ("x", "ref"))),
    "log": (1, ("x", "base")),
    "ifelse": (3, ("test", "yes", "no")),
    "scale": (1, ("x",)),
    "poly": (2, ("x", "degree", "raw")),
    "ns": (2, ("x", "df")),
    "bs": (2, ("x", "df")),
    "cut": (2, ("x", "breaks")),
    "cbind": (2, ("successes", "failures")),
}
_CONSTANT_PARAMETERS = ("ref", "base", "degree", "raw", "df", "breaks")
MAX_DEGREE = 50


def bind_arguments(call: Node) -> dict[str, Node]:
    """Map parameter names to the arguments of `call`. Raises InputError if they do not match its signature."""
    required_count, names = SIGNATURES[call.value]
    usage = f"{call.value}() takes {format_list(names)}."
    bound: dict[str, Node] = {}
    for child in call.children:
        if child.kind == "keyword":
            if child.value not in names or child.value in bound:
                raise child.make_error(f"Unexpected argument {quote_text(child.value)}: {usage}")
            bound[child.value] = child.children[0]
    unbound_names = [name for name in names if name not in bound]
    positional = [child for child in call.children if child.kind != "keyword"]
    if len(positional) > len(unbound_names):
        raise positional[len(unbound_names)].make_error(f"Too many arguments: {usage}")
    bound.update(zip(unbound_names, positional))
    if missing_names := [name for name in names[:required_count] if name not in bound]:
        raise call.make_error(f"The argument {missing_names[0]} is missing: {usage}")
    return bound


def parse_constant(node: Node) -> float | str:
    if node.kind == "string":
        return node.value
    if node.kind == "number":
        return float(node.value)
    if node.kind == "logical":
        return float(node.value == "TRUE")
    if node.kind == "prefix" and node.value == "-":
        return -parse_number_literal(node.children[0])
    raise node.make_error("Expected a number or a quoted string here.")


def parse_number_literal(node: Node) -> float:
    if isinstance(value := parse_constant(node), str):
        raise node.make_error("Expected a number here.")
    return value


def parse_integer_literal(node: Node, minimum: int) -> int:
    if not minimum <= (value := parse_number_literal(node)) <= MAX_DEGREE or value % 1:
        raise node.make_error(f"Expected an integer from {minimum} to {MAX_DEGREE} here.")
    return int(value)


def parse_constants(node: Node) -> list[float | str]:
    """The values of c(1, 2), 1:3 or a single constant."""
    if node.is_call("c") and node.children:
        return [value for child in node.children for value in parse_constants(child)]
    if node.is_binary(":"):
        low, high = map(parse_number_literal, node.children)
        if not 0 <= high - low <= 10_000:
            raise node.make_error("A range FROM:TO requires 0 <= TO - FROM <= 10,000.")
        return [low + step for step in range(math.floor(high - low) + 1)]
    return [parse_constant(node)]


def parse_breaks(call: Node) -> list[float]:
    node = bind_arguments(call)["breaks"]
    values = parse_constants(node)
    breaks = sorted({value for value in values if isinstance(value, float)})
    if len(breaks) < max(2, len(values)):
        raise node.make_error("cut() needs two or more distinct numbers as breaks, such as c(0, 18, 65, Inf).")
    return breaks


def get_operands(node: Node) -> tuple[Node, ...]:
    """The children that are evaluated on data, excluding constant parameters."""
    if node.kind == "call":
        bound = bind_arguments(node)
        return tuple(bound[name] for name in SIGNATURES[node.value][1] if name not in _CONSTANT_PARAMETERS)
    return node.children[:1] if node.is_binary("%in%") else node.children


def check_expression(tree: Node) -> Node:
    """Return `tree`, or raise InputError if it is invalid regardless of the data."""
    pending = [check_depth(tree)]
    while pending:
        node = pending.pop()
        if node.kind == "call":
            _check_call(node)
        elif node.kind == "dot" or node.is_binary("~", ":"):
            raise node.make_error(f"{quote_text(node.value)} is not allowed inside an expression.")
        elif node.is_binary("%in%"):
            parse_constants(node.children[1])
        pending.extend(get_operands(node))
    return tree


def _check_call(call: Node) -> None:
    if call.value in ("offset", "cbind", "c"):
        raise call.make_error(f"{call.value}() is not allowed here.")
    if call.value not in SIGNATURES:
        raise call.make_error(
            f"There is no function {quote_text(call.value)}. {suggest_choice(call.value, SIGNATURES)}"
        )
    for name, value in bind_arguments(call).items():
        if name in ("degree", "df"):
            parse_integer_literal(value, 3 if call.value == "bs" else 1)
        elif name == "breaks":
            parse_breaks(call)
        elif name in ("base", "raw"):
            parse_number_literal(value)
        elif name == "ref":
            parse_constant(value)


def classify_column_uses(tree: Node) -> tuple[set[str], set[str]]:
    """The columns read as raw text, so that 007 and 7 stay distinct, and the columns used as values."""
    label_nodes: list[Node] = []
    for node in tree.iter_nodes():
        if node.is_call(*FACTOR_FUNCTIONS, "lower"):
            label_nodes.append(bind_arguments(node)["x"])
        elif node.is_binary(*COMPARISONS, "%in%"):
            for operand, other in (node.children, node.children[::-1]):
                is_text = other.kind == "string" or (other.is_call("c") and other.children[0].kind == "string")
                if (is_text and node.value in ("==", "!=", "%in%")) or has_long_integer(other):
                    label_nodes.append(strip_parentheses(operand))
    name_nodes = [node for node in tree.iter_nodes() if node.kind == "name"]
    return {node.value for node in name_nodes if node in label_nodes}, {
        node.value for node in name_nodes if node not in label_nodes
    }


def has_long_integer(node: Node) -> bool:
    """Whether `node` has an integer literal that a double cannot hold exactly."""
    return any(
        descendant.kind == "number" and descendant.value.isdecimal() and float(descendant.value) >= 2**53
        for descendant in node.iter_nodes()
    )


def strip_parentheses(node: Node) -> Node:
    while node.kind == "group":
        node = node.children[0]
    return node


def find_compared_columns(tree: Node) -> set[str]:
    """The columns that are compared directly with another column."""
    pairs = (map(strip_parentheses, node.children) for node in tree.iter_nodes() if node.is_binary(*COMPARISONS))
    return {operand.value for left, right in pairs if left.kind == right.kind == "name" for operand in (left, right)}
