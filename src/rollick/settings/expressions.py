"""Python expressions, as RL Baselines3 Zoo's files have them, read from the syntax tree.

Nothing is run or imported. A name stands for its own text, so `nn.ReLU` reads as "nn.ReLU".
Only `np.pi` and its like are numbers.
"""

import ast
import math
import operator
import warnings
from typing import Any

from rollick.errors import InputError

MAX_LENGTH = 10_000
MAX_DEPTH = 16
MAX_REPEATS = 100

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}
_CONSTANTS = {
    f"{module}.{name}": getattr(math, name)
    for module in ("math", "np", "numpy")
    for name in ("pi", "e", "inf")
}
_PROBLEMS = (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError)


def parse_expression(text: str, source: object) -> Any:
    """Literals, arithmetic on numbers, names and `dict(...)`, nested."""
    try:
        return _value(_tree(text), 0)
    except _PROBLEMS as error:
        problem = getattr(error, "msg", str(error)) or "it is nested too deeply"
    raise InputError(
        f"{source}: {problem}. Expressions are never run: they may hold only numbers, text, "
        "lists, dict(...) and names such as nn.ReLU."
    )


def parse_literal(text: str) -> tuple[Any, bool]:
    """A Python literal, and whether a number in it was arithmetic. Raises ValueError otherwise."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval")
        has_arithmetic = any(isinstance(node, ast.BinOp | ast.Attribute) for node in ast.walk(tree))
        return ast.literal_eval(_Arithmetic().visit(tree)), has_arithmetic
    except _PROBLEMS as error:
        raise ValueError(error) from None


class _Arithmetic(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.BinOp | ast.Attribute):
            return ast.Constant(_number(node, 0))
        return self.generic_visit(node)


def _tree(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is over {MAX_LENGTH:,} characters")
    # The brackets let it span lines, at any indentation.
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(f"({text}\n)", mode="eval").body


def _number(node: ast.expr, depth: int) -> Any:
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.Attribute(ast.Name(module), name) if f"{module}.{name}" in _CONSTANTS:
            return _CONSTANTS[f"{module}.{name}"]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand) if depth < MAX_DEPTH:
            return _number(operand, depth + 1) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS and depth < MAX_DEPTH:
            apply = _OPERATORS[type(sign)]
            first, second = _number(left, depth + 1), _number(right, depth + 1)
            # Floats overflow at once, where whole numbers would grow until the memory is full.
            if math.isfinite(apply(float(first), float(second))):
                return apply(first, second)
    raise ValueError(f"`{ast.unparse(node):.60}` is not plain data")


def _value(node: ast.expr | None, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    match node:
        case ast.Constant(str() | int() | float() | None):
            return node.value
        case ast.BinOp(ast.List(items), ast.Mult(), ast.Constant(int() as times)):  # [256] * 3
            if times > MAX_REPEATS:
                raise ValueError(f"a list may be repeated at most {MAX_REPEATS} times")
            return [_number(item, depth + 1) for item in items] * times
        case ast.UnaryOp() | ast.BinOp():
            return _number(node, depth)
        case ast.List(items) | ast.Tuple(items):
            values = [_value(item, depth + 1) for item in items]
            return values if isinstance(node, ast.List) else tuple(values)
        case ast.Dict(keys, items) if None not in keys:
            pairs = zip(keys, items, strict=True)
            return {_value(key, depth + 1): _value(item, depth + 1) for key, item in pairs}
        case ast.Call(ast.Name("dict"), [], keywords) if all(each.arg for each in keywords):
            return {each.arg: _value(each.value, depth + 1) for each in keywords}
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name() | ast.Attribute() as owner, name):
            dotted = f"{_value(owner, depth + 1)}.{name}"
            return _CONSTANTS.get(dotted, dotted)
    raise ValueError(f"`{ast.unparse(node) if node else '':.60}` is not plain data")
