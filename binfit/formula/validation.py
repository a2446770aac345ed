"""Reject syntax that parses but does not mean what its author expects. Saved models skip these checks."""

from binfit.formula.syntax import COMPARISONS, Node


def validate_comparisons(tree: Node) -> None:
    """Raise InputError for `a < x < b`, which would compare a truth value with b."""
    for node in tree.walk():
        if node.is_binary(*COMPARISONS) and (inner := node.children[0]).is_binary(*COMPARISONS):
            joined = f"{inner.text} & {inner.children[1].text} {node.word} {node.children[1].text}"
            raise node.error(f"Comparisons cannot be chained. Write {joined}.")


def validate_formula(tree: Node) -> None:
    """Raise InputError for a chained comparison or a random-effects term such as `(1 | id)`."""
    validate_comparisons(tree)
    pending = list(tree.children[1:])
    if tree.children and tree.children[0].is_binary("~"):
        pending += tree.children[0].children[1:]
    while pending:
        node = pending.pop()
        if node.kind == "group" and (bar := node.children[0]).is_binary("|") and not _is_condition(bar):
            group = bar.children[1].text
            hint = f" For a logical OR, write I({bar.text})." if bar.children[0].kind == "name" else ""
            raise node.error(
                f"Random effects are not supported. For fixed effects write 'y ~ x | {group}', and for clustered "
                f"standard errors pass --cluster {group}.{hint}"
            )
        if node.kind != "call" and not _is_condition(node):
            pending += node.children


def _is_condition(node: Node) -> bool:
    if node.kind == "group":
        return _is_condition(node.children[0])
    while node.is_binary("|"):
        if not _is_condition(node.children[1]):
            return False
        node = node.children[0]
    if node.kind == "group":
        return _is_condition(node)
    return node.is_binary(*COMPARISONS, "%in%", "&") or node.is_call("is.na") or node[:2] == ("prefix", "!")
