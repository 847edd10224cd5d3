"""Reading settings from YAML files and `KEY:VALUE` flags. Nothing that is read is ever executed."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from rollick.errors import InputError
from rollick.notices import notify
from rollick.settings.expressions import parse_expression, parse_literal
from rollick.settings.fields import SHORT_FORM
from rollick.settings.plain import from_plain

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""Counted with aliases expanded, since a few lines of them can stand for billions of values."""
STORED_FACTOR = 16
"""A run's own settings may be this many times as large, since Python can pass long lists."""

_MOST_WRITTEN = STORED_FACTOR * MAX_BYTES // 2
"""Folding and quoting can add to a text."""
_LONGEST_FILE_NAME = 255
_DATE_OR_LEVEL = re.compile(
    r"\d+(-\d+)+|\d+/\d+/\d+|(19[5-9]|20[0-3])\d/(1[0-2]|[1-9])|(1[0-2]|[1-9])/20[1-3]\d"
)
_RANGE = re.compile(r"(-?(?:\d+\.?\d*|\.\d+))-(\d+\.?\d*|\.\d+)")
_CODE = re.compile(r"(?<![\w/.])((np|numpy|math)\.\w|(float|int)\()")
_NAMED_BY_SHORT_FORMS = {
    "memory": "kind",
    "curiosity": "kind",
    "her": "goal_selection_strategy",
    "pretrain": "strategy",
    "minigrid": "pixels",
    "atari": None,
}
"""`memory:gru` replaces this one key, and keeps the rest of what was given before it."""
_TAG = "tag:yaml.org,2002:"


class _Scalars(yaml.resolver.BaseResolver):
    """What unquoted text means: YAML 1.2's numbers, and Python's `None`.

    PyYAML's own rules take `1e-4` for text, `010` for 8 and `1:30` for 90.
    """


for _name, _pattern in {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"(?i:true|false|yes|no|on|off)",
    "int": r"[-+]?\d+(_\d+)*",
    "float": r"[-+]?((\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?|\.(?i:inf|nan))",
    "merge": r"<<",
}.items():
    _Scalars.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z", re.ASCII), None)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = _Scalars.yaml_implicit_resolvers
    most_values = MAX_VALUES

    def construct_document(self, node: yaml.Node) -> Any:
        pending, count = [(node, 0)], 0
        while pending:
            current, depth = pending.pop()
            count += 1
            if depth > MAX_DEPTH or count > self.most_values:
                limits = f"the limits are {MAX_DEPTH} levels and {self.most_values:,} values"
                raise _problem(f"it is too deep or too large; {limits}", current)
            if isinstance(current, yaml.MappingNode):
                _check_keys(current)
                pending += [(child, depth + 1) for pair in current.value for child in pair]
            elif isinstance(current, yaml.SequenceNode):
                pending += [(child, depth + 1) for child in current.value]
        return super().construct_document(node)


class _StoredLoader(_Loader):
    most_values = STORED_FACTOR * MAX_VALUES


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either `_Loader` or a stock reader would take for something else."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        ambiguous = _Scalars().resolve(yaml.ScalarNode, text, (True, False)) != _TAG + "str"
        return self.represent_scalar(_TAG + "str", text, style="'" if ambiguous else None)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _problem(text: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=node.start_mark)


def _check_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, value in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
            if ":" in key.value and not key.style and value.value == "":
                raise _problem(f"{key.value} needs a space after its colon", key)
            if key.value in seen:
                raise _problem(f"{key.value} is given twice; remove one", key)
            seen.add(key.value)


def _refuse_tag(loader: _Loader, node: yaml.Node) -> None:
    tag = node.tag.replace(_TAG, "!!")
    raise _problem(f"the tag {tag} is refused, as settings are plain data; remove it", node)


def _ordered_pairs(loader: _Loader, node: Any) -> dict[Any, Any]:
    """The Zoo saves a run's `config.yml` as an OrderedDict, which is read as plain pairs."""
    try:
        (pairs,) = loader.construct_sequence(node, deep=True) or [[]]
        return dict(pairs)
    except (TypeError, ValueError):
        raise _problem("an OrderedDict must hold a list of pairs", node) from None


_Loader.add_constructor(_TAG + "python/object/apply:collections.OrderedDict", _ordered_pairs)
_Loader.add_constructor(None, _refuse_tag)
_Loader.add_constructor(_TAG + "int", lambda loader, node: int(node.value))
_Dumper.add_representer(str, _Dumper.represent_text)


def parse_yaml(text: str, source: object, *, is_stored: bool = False) -> Any:
    try:
        return from_plain(yaml.load(text, _StoredLoader if is_stored else _Loader))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"{error.context or ''} {error.problem}".strip()
        if "'\\t'" in problem:
            problem = "YAML does not allow a tab here; use spaces"
        elif "'`'" in problem:
            problem = "a backtick cannot start a value; remove any ``` lines copied from a page"
        raise InputError(f"{source}{line}: {problem}.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{source} is not readable YAML: {reason}.") from None


def dump_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def require_storable(values: Mapping[str, Any]) -> None:
    """Refuse plain data that a run could write and then not read again."""
    count = size = 0
    for name, value in values.items():
        pending = [(value, 1)]
        while pending:
            item, depth = pending.pop()
            count += 1
            if isinstance(item, dict | list):
                children = [*item, *item.values()] if isinstance(item, dict) else item
                pending += [(child, depth + 1) for child in children]
            else:
                size += len(ascii(item)) + 2 * depth + 3
            if depth > MAX_DEPTH or count > _StoredLoader.most_values or size > _MOST_WRITTEN:
                raise InputError(
                    f"{name} is too large for a run to store; the limits are {MAX_DEPTH} levels, "
                    f"{_StoredLoader.most_values:,} values and {_MOST_WRITTEN >> 20} MiB. Pass a "
                    "NumPy array, which is not stored, or the name of a file that holds it."
                )


def decode(content: bytes) -> str:
    """Text as editors save it: Unicode, or else Windows-1252, Excel's and older Notepad's own."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def read_file(path: Path, *, is_stored: bool = False) -> dict[str, Any]:
    """The mapping in a YAML or JSON file. An empty file holds no settings."""
    limit = MAX_BYTES * (STORED_FACTOR if is_stored else 1)
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"cannot read {path}: {reason}. Check the path.") from None
    if len(content) > limit:
        raise InputError(
            f"{path} is over {limit >> 20} MiB, too large for settings. Check the path."
        )
    # Text copied from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(
        r"(?m)^[ \xa0-]+|[:,]\xa0+", lambda gap: gap[0].replace("\xa0", " "), decode(content)
    )
    data = parse_yaml(text, path, is_stored=is_stored)
    if not isinstance(data, dict | None):
        raise InputError(f"{path} does not hold settings. Write lines such as `n_steps: 128`.")
    return data or {}


def parse_value(text: str, source: str, *, is_name: bool = False) -> Any:
    """A flag's value: a number, arithmetic, a boolean, a list, a mapping, a tuple, or else text.

    A name, such as a folder's, is never arithmetic.
    """
    text = text.strip()
    if text.startswith("dict("):
        return parse_expression(text, source)
    if (value := _as_python(text, source, is_name)) is not None:
        return value
    if text.startswith(("(", "[", "{")) and re.search(r"(^|[\[,:])\s*\(", text):
        raise InputError(
            f"{source}: a value with a tuple in it may hold only numbers and quoted text."
        )
    is_text = _Scalars().resolve(yaml.ScalarNode, text, (True, False)) == _TAG + "str"
    if is_text and not text.startswith(("[", "{", "!!", "'", '"')):
        return text
    return parse_yaml(text, source)


def _as_python(text: str, source: str, is_name: bool) -> Any:
    """The Zoo runs a flag's value as Python, so its users write `(64, 64)` and `g:9.81/6`."""
    try:
        value, has_arithmetic = parse_literal(text)
    except ValueError:
        if _CODE.search(text) and not is_name:
            notify("%s is not run as Python, so it stays text. For a number, write that.", source)
        return None
    if not has_arithmetic:
        return value if text.startswith(("(", "[", "{")) else None
    if is_name:
        return None
    if any(_is_range_or_date(piece.strip()) for piece in re.split(r"[][{},:]", text)):
        notify("%s stays text. For arithmetic, put that in round brackets.", source)
        return None
    notify("%s is read as %s. For text, put quotes inside the flag.", source, value)
    return value


def _is_range_or_date(text: str) -> bool:
    """`0.1-0.5` is a range and `8-4` a game's level, but `9.81-1` can only be a difference."""
    ends = _RANGE.fullmatch(text)
    return bool(_DATE_OR_LEVEL.fullmatch(text) or (ends and float(ends[1]) <= float(ends[2])))


def parse_pairs(pairs: Iterable[str], text_keys: Collection[str] = ()) -> dict[str, Any]:
    """`KEY:VALUE` flags as a mapping, where `a.b:1` sets `b` inside `a`. Later ones win."""
    result: dict[str, Any] = {}
    for pair in pairs:
        key, colon, text = pair.partition(":")
        if not colon or not key or "=" in key:
            raise InputError(f"{pair!r} is not KEY:VALUE. Write it like learning_rate:1e-4.")
        value = parse_value(text, pair, is_name=key.strip() in text_keys)
        result = with_value(result, key, value)
    return result


def with_value(values: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """`values` with one more, whose `key` may be dotted."""
    name, *inner = key.strip().split(".")
    for part in reversed(inner):
        value = {part: value}
    if inner and not isinstance(values.get(name, {}), dict):
        values = {**values, name: {SHORT_FORM: values[name]}}
    if name in _NAMED_BY_SHORT_FORMS and isinstance(earlier := values.get(name), Mapping):
        value = {SHORT_FORM: value} if isinstance(value, str | bool) else value
        if isinstance(value, Mapping) and isinstance(value.get(SHORT_FORM), str):
            kept = {key: earlier[key] for key in earlier if key != _NAMED_BY_SHORT_FORMS[name]}
            values = {**values, name: kept}
    return merge(values, {name: value})


def safe_name(name: str, room: int = 48) -> str:
    """Any text, as the name of one folder that has `room` for so many more bytes."""
    safe = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100]
    return safe.encode()[: _LONGEST_FILE_NAME - room].decode(errors="ignore") or "env"


def merge(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """`upper` laid over `lower`. Where both hold a mapping, the two are merged in turn."""
    result = dict(lower)
    for key, value in upper.items():
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merge(result[key], value) if both else value
    return result
