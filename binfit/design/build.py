"""Build the design matrix of any rows from the spec. A row's values never depend on the other rows."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from binfit.arrays import BoolArray, FloatArray, IntArray
from binfit.design.evaluate import (
    evaluate_categories,
    evaluate_expression,
    evaluate_numbers,
    make_undefined_error,
    require_finite,
)
from binfit.design.frame import Categories, Frame, Numbers, is_missing
from binfit.design.levels import MISSING, Levels
from binfit.design.observations import DesignBlock, Observations
from binfit.design.spec import DesignSpec, TermCoding
from binfit.errors import InputError, quote_text, suggest_choice
from binfit.formula.parser import Node
from binfit.linalg.matrix import BlockMatrix, CodedFactor, DensePanel, get_ones
from binfit.readers.batch import compact_codes


def build_block(spec: DesignSpec, observations: Observations) -> DesignBlock:
    x, offset = build_design(spec, observations.frame)
    return DesignBlock(x, observations.y, observations.weight, offset, observations.trials is not None, observations)


def build_design(spec: DesignSpec, frame: Frame) -> tuple[BlockMatrix, FloatArray | None]:
    """X and the offset."""
    x = build_terms(spec, frame, spec.codings)
    if spec.formula.intercept:
        x = x._replace(dense=(*x.dense, DensePanel(np.arange(1), get_ones(frame.row_count)[None])))
    return x, build_offset(spec, frame, spec.formula.offsets)


def build_offset(
    spec: DesignSpec, frame: Frame, offsets: Iterable[Node], as_derivative: bool = False
) -> FloatArray | None:
    values = (require_finite(node, evaluate_numbers(node, frame, spec.states), frame) for node in offsets)
    parts = [part for value in values if (part := value.slope if as_derivative else value.values) is not None]
    return reduce(np.add, parts) if parts else None


def build_terms(
    spec: DesignSpec, frame: Frame, codings: Sequence[TermCoding], as_derivative: bool = False
) -> BlockMatrix:
    """The columns of `codings`, or with `slopes` their derivatives in the variable whose `slope` is set."""
    component_cache: dict[str, Numbers] = {}
    code_cache: dict[str, IntArray] = {}

    def evaluate_component(node: Node) -> Numbers:
        if node.text not in component_cache:
            value = evaluate_expression(node, frame, spec.states)
            component_cache[node.text] = require_finite(
                node, value if isinstance(value, Numbers) else evaluate_numbers(node, frame), frame
            )
        return component_cache[node.text]

    untransformed: dict[int, int] = {}  # maps an index in `batch.numbers` to a design column
    computed: list[DensePanel] = []
    coded: list[CodedFactor] = []
    for coding in codings:
        name = coding.term[0].value if len(coding.term) == 1 and coding.term[0].kind == "name" else ""
        if (
            name in frame.batch.numeric_indices
            and name not in frame.overrides
            and not (as_derivative or coding.factors)
        ):
            untransformed[frame.batch.numeric_indices[name]] = coding.column_range.start
            continue
        values = _multiply_components([evaluate_component(node) for node in coding.numeric], as_derivative)
        if values is None and as_derivative:
            continue
        if values is not None and not coding.factors:
            computed.append(DensePanel(coding.columns[:, 0], values))
            continue
        codes = None
        for node in coding.factors:
            levels = spec.levels[node.text]
            if node.text not in code_cache:
                code_cache[node.text] = encode_levels(
                    node, levels, evaluate_categories(node, frame, spec.states), frame
                )
            codes = (
                code_cache[node.text] if codes is None else codes.astype(np.int32) * len(levels) + code_cache[node.text]
            )
        assert codes is not None
        codes = codes if len(coding.factors) == 1 else compact_codes(codes, coding.columns.shape[1])
        rows = [None] if values is None else values
        coded += [
            CodedFactor(columns, codes, row, coding.column_range.start) for columns, row in zip(coding.columns, rows)
        ]
    dense = _make_panel_views(frame.batch.numbers, untransformed)
    if computed:
        dense.append(DensePanel(*(np.concatenate(parts) for parts in zip(*computed))))
    return BlockMatrix(frame.row_count, len(spec.columns), tuple(dense), tuple(coded))


def _make_panel_views(numbers: FloatArray, columns: dict[int, int]) -> list[DensePanel]:
    """Avoid copying untransformed columns: adjacent rows of `numbers` form one panel."""
    rows = np.array(sorted(columns), np.intp)
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if columns else []
    return [DensePanel(np.array([columns[row] for row in run.tolist()]), numbers[run[0] : run[-1] + 1]) for run in runs]


def _multiply_components(components: list[Numbers], as_derivative: bool) -> FloatArray | None:
    """Every product of the components' columns, or its derivative by the product rule."""

    def multiply_outer(parts: Iterable[FloatArray]) -> FloatArray:
        rows = map(np.atleast_2d, parts)
        return reduce(lambda a, b: (a[:, None] * b).reshape(len(a) * len(b), -1 if a.size else 0), rows)

    if not as_derivative:
        return multiply_outer(value.values for value in components) if components else None
    terms = [
        multiply_outer(
            differentiated.slope if other == index else value.values for other, value in enumerate(components)
        )
        for index, differentiated in enumerate(components)
        if differentiated.slope is not None
    ]
    return reduce(np.add, terms) if terms else None


def encode_levels(node: Node, levels: Levels, categories: Categories, frame: Frame) -> IntArray:
    """Each row's index in `levels`. Raises InputError for a missing value or an unseen level."""
    codes = levels.encode_categories(categories)
    if codes.min(initial=0) >= 0:
        return codes
    row = int(np.argmax(codes < 0))
    if codes[row] == MISSING:
        raise make_undefined_error(node, frame, row)
    label = str(categories.labels.texts[categories.codes[row]])
    location = "" if frame.overrides else f"{frame.batch.format_location(row)}: "
    raise InputError(
        f"{location}{quote_text(node.text)} has the level {quote_text(label)}, which the model has not seen. "
        f"{suggest_choice(label, levels.labels[:10_000])}",
        "unseen_level",
        level=label,
    )


def find_defined_rows(spec: DesignSpec, frame: Frame) -> BoolArray:
    """The rows at which every numeric part of the design is finite."""
    is_defined = np.ones(frame.row_count, bool)
    for node in (*spec.formula.components, *spec.formula.offsets):
        if node.kind != "name":
            value = evaluate_expression(node, frame, spec.states)
            is_numeric = isinstance(value, Numbers)
            is_defined &= np.isfinite(np.atleast_2d(value[0])).all(axis=0) if is_numeric else ~is_missing(value)
    return is_defined
