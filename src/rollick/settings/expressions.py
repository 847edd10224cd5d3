"""Python expressions, as RL Baselines3 Zoo's files have them, read from the syntax tree.

Nothing is run or imported. A name stands for its own text, so `nn.ReLU` reads as "nn.ReLU".
"""

import ast
import warnings
from typing import Any

from rollick.errors import InputError

MAX_LENGTH = 10_000
MAX_DEPTH = 16


def parse_expression(text: str, source: object) -> Any:
    """Literals, names and `dict(...)`, nested."""
    try:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is over {MAX_LENGTH:,} characters")
        # The brackets let it span lines, at any indentation.
        with warnings.catch_warnings(action="ignore"):
            return _value(ast.parse(f"({text}\n)", mode="eval").body, 0)
    except SyntaxError as error:
        problem = error.msg
    except (ValueError, TypeError, RecursionError, MemoryError) as error:
        problem = str(error) or "it is nested too deeply"
    raise InputError(
        f"{source}: {problem}. Expressions are never run: they may hold only numbers, text, "
        "lists, dict(...) and names such as nn.ReLU."
    )


def _value(node: ast.expr | None, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    match node:
        case ast.Constant(str() | int() | float() | None):
            return node.value
        case ast.UnaryOp(ast.USub() | ast.UAdd(), ast.Constant(int() | float())):
            return ast.literal_eval(node)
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
            return f"{_value(owner, depth + 1)}.{name}"
    raise ValueError(f"`{ast.unparse(node) if node else '':.60}` is not plain data")
