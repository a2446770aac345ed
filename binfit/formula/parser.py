"""Parse text into a syntax tree, with R's operators and precedence. Nothing is evaluated as Python."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from binfit.errors import InputError, quote_text

MAX_LENGTH = 100_000
MAX_DEPTH = 100

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)L?(?![\w.])
    | `(?P<quoted_name>[^`]+)`
    | (?P<name>(?:[^\W\d]|\.)[\w.\u0300-\u036f]*)
    | (?P<string>"[^"]*"|'[^']*')
    | (?P<operator>%in%|\*\*|[<>=!]=|&&|\|\||[-+*/^:~|&!<>=(),])
    )""",
    re.VERBOSE,
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_OPERATOR_ALIASES = {"**": "^", "&&": "&", "||": "|"}
_PRECEDENCE = {"~": 1, "|": 2, "&": 3, **dict.fromkeys(COMPARISONS, 5), "+": 6, "-": 6, "*": 7, "/": 7}
_PRECEDENCE |= {"%in%": 8, ":": 9, "^": 11}
_PREFIX_PRECEDENCE = {"!": 4, "-": 10, "+": 10}
_CONSTANTS = {"TRUE": "logical", "FALSE": "logical", "NA": "missing", "Inf": "number", ".": "dot"}
ABBREVIATIONS = {"T": "TRUE", "F": "FALSE"}


class Node(NamedTuple):
    """A syntax tree node. `value` is the name, literal, operator or function, depending on `kind`."""

    kind: str  # number, string, logical, missing, name, dot, group, prefix, binary, call or keyword
    value: str
    children: tuple[Node, ...]
    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        """The source text, without the backticks of a quoted name."""
        return self.value if self.kind == "name" else self.source[self.start : self.end]

    @property
    def key(self) -> str:
        """An identifier that is equal for nodes that differ only in whitespace."""
        if self.kind == "name":
            return self.value
        return f"{self.kind}`{self.value}({','.join(child.key for child in self.children)})"

    def is_binary(self, *operators: str) -> bool:
        return self.kind == "binary" and self.value in operators

    def is_call(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions

    def iter_nodes(self) -> Iterator[Node]:
        """This node and its descendants, in preorder."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))

    def get_names(self) -> list[str]:
        return list(dict.fromkeys(node.value for node in self.iter_nodes() if node.kind == "name"))

    def make_error(self, message: str) -> InputError:
        """An InputError with `message` and a source excerpt that underlines this node."""
        excerpt_start = max(0, self.start - 36)
        excerpt = re.sub(r"\s", " ", self.source[excerpt_start : excerpt_start + 74])
        carets = " " * (self.start - excerpt_start) + "^" * max(1, min(self.end, excerpt_start + 74) - self.start)
        return InputError(f"{message}\n  {excerpt}\n  {carets}", "formula")


def make_name_node(name: str) -> Node:
    return Node("name", name, (), name, 0, len(name))


def parse_tree(text: str, columns: Collection[str] = ()) -> Node:
    """Parse `text`, or raise InputError. As in R, T and F mean TRUE and FALSE unless they are in `columns`."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula is longer than {MAX_LENGTH:,} characters. `y ~ .` uses every column.", "formula")
    parser = _Parser(_tokenize_formula(text), columns)
    tree = parser.parse_expression(0, 0)
    if (trailing_token := parser.get_next_token()).kind != "end":
        if trailing_token.value == "=":
            raise trailing_token.make_error("A comparison is written ==, and a formula's two sides are separated by ~.")
        raise trailing_token.make_error(
            f"Unexpected {quote_text(trailing_token.text)}. A name that contains spaces goes in `backticks`."
        )
    return tree


def check_depth(tree: Node) -> Node:
    """Return `tree`, or raise InputError if it is deeper than MAX_DEPTH. Callers flatten sums of terms first."""
    level = [tree]
    for _ in range(MAX_DEPTH):
        if not (level := [child for node in level for child in node.children]):
            return tree
    raise tree.make_error(f"This expression is more than {MAX_DEPTH} operations deep. Compute it as a column first.")


def _tokenize_formula(text: str) -> list[Node]:
    tokens, position, length = [], 0, len(text.rstrip())
    while position < length:
        if (match := _TOKEN.match(text, position)) is None:
            start = len(text) - len(text[position:].lstrip())
            problem = "This quote is never closed" if text[start] in "`'\"" else "Invalid character in the formula"
            raise Node("end", "", (), text, start, start + 1).make_error(
                f"{problem}. Quote names with special characters in `backticks`."
            )
        kind = str(match.lastgroup)
        value, start, position = match[kind], match.end() - len(match[0].lstrip()), match.end()
        if kind == "name":
            kind = _CONSTANTS.get(value, kind)
        elif kind == "quoted_name":
            kind = "name"
        elif kind == "string":
            value = value[1:-1]
        elif kind == "operator":
            value = _OPERATOR_ALIASES.get(value, value)
        tokens.append(Node(kind, value, (), text, start, position))
    return [*tokens, Node("end", "", (), text, length, length + 1)]


class _Parser:
    """Precedence climbing."""

    def __init__(self, tokens: list[Node], columns: Collection[str]) -> None:
        self.tokens = tokens[::-1]
        self.abbreviations = {name: value for name, value in ABBREVIATIONS.items() if name not in columns}

    def expand_abbreviation(self, node: Node) -> Node:
        """Called only where a constant is valid, so `y ~ T` and `T > 30` still name a column."""
        if node.kind == "name" and (value := self.abbreviations.get(node.source[node.start : node.end])):
            return node._replace(kind="logical", value=value)
        return node

    def get_next_token(self) -> Node:
        return self.tokens[-1]

    def match_operator(self, operator: str) -> Node | None:
        return self.tokens.pop() if self.get_next_token()[:2] == ("operator", operator) else None

    def parse_closing_parenthesis(self, opening: Node) -> int:
        if closing := self.match_operator(")"):
            return closing.end
        if self.get_next_token().kind == "end":
            raise opening.make_error("This parenthesis is never closed.")
        hint = " A comparison is written ==." if self.get_next_token().value == "=" else ""
        raise self.get_next_token().make_error(f"Expected ) here.{hint}")

    def parse_expression(self, min_precedence: int, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise self.get_next_token().make_error(f"The formula is nested more than {MAX_DEPTH} levels deep.")
        left = self.parse_operand(depth + 1)
        while (
            self.get_next_token().kind == "operator"
            and (precedence := _PRECEDENCE.get(self.get_next_token().value, 0)) > min_precedence
        ):
            operator = self.tokens.pop().value
            right = self.parse_expression(precedence - (operator == "^"), depth + 1)
            if operator in ("==", "!=", "&") and left.get_names():
                right = self.expand_abbreviation(right)
            if operator in ("==", "!=", "&") and right.get_names():
                left = self.expand_abbreviation(left)
            left = Node("binary", operator, (left, right), left.source, left.start, right.end)
        return left

    def parse_operand(self, depth: int) -> Node:
        token = self.get_next_token()
        if self.match_operator("("):
            inner = self.parse_expression(0, depth)
            return token._replace(kind="group", children=(inner,), end=self.parse_closing_parenthesis(token))
        if token.kind == "operator" and token.value in _PREFIX_PRECEDENCE:
            inner = self.parse_expression(_PREFIX_PRECEDENCE[self.tokens.pop().value], depth)
            return token._replace(kind="prefix", children=(inner,), end=inner.end)
        if token.kind in ("operator", "end"):
            raise token.make_error("Expected a column, a number or a function here.")
        self.tokens.pop()
        if token.kind == "name" and (opening := self.match_operator("(")):
            arguments = [] if self.get_next_token()[:2] == ("operator", ")") else [self.parse_argument(depth)]
            while self.match_operator(","):
                arguments.append(self.parse_argument(depth))
            first_constant = {"c": 0, "ifelse": 1, "poly": 2, "factor": 1}.get(token.value, len(arguments))
            arguments[first_constant:] = map(self.expand_abbreviation, arguments[first_constant:])
            return token._replace(kind="call", children=tuple(arguments), end=self.parse_closing_parenthesis(opening))
        return token

    def parse_argument(self, depth: int) -> Node:
        node = self.parse_expression(0, depth)
        if node.kind == "name" and self.match_operator("="):
            value = self.parse_expression(0, depth)
            value = value if node.value in ("x", "test") else self.expand_abbreviation(value)
            return node._replace(kind="keyword", children=(value,), end=value.end)
        return node
