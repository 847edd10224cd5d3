"""Reading and writing settings as YAML. Nothing that is read is ever executed."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from rollick.errors import InputError
from rollick.settings.plain import from_plain

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""Counted with aliases expanded, since a few lines of them can stand for billions of values."""
STORED_FACTOR = 16
"""A run's own settings may be this many times as large, since Python can pass long lists."""

_MOST_WRITTEN = STORED_FACTOR * MAX_BYTES // 2
"""Folding and quoting can add to a text."""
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


def reads_as_text(text: str) -> bool:
    """Whether it stays text without quotes, unlike `1e-4` or `off`."""
    return _Scalars().resolve(yaml.ScalarNode, text, (True, False)) == _TAG + "str"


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
        return self.represent_scalar(_TAG + "str", text, style=None if reads_as_text(text) else "'")

    def represent_items(self, items: list[Any]) -> yaml.SequenceNode:
        are_numbers = all(type(each) in (int, float) for each in items)
        return self.represent_sequence(_TAG + "seq", items, flow_style=are_numbers)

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
_Dumper.add_representer(list, _Dumper.represent_items)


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
