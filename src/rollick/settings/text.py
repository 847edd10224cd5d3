"""Reading settings from YAML files and `KEY:VALUE` flags. Nothing that is read is ever executed."""

import ast
import codecs
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from rollick.errors import InputError
from rollick.settings.expressions import parse_expression
from rollick.settings.fields import SHORT_FORM
from rollick.settings.plain import from_plain

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""Counted with aliases expanded, since a few lines of them can stand for billions of values."""

_MOST_FOR_LIBYAML = 4000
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

    def construct_document(self, node: yaml.Node) -> Any:
        pending, count = [(node, 0)], 0
        while pending:
            current, depth = pending.pop()
            count += 1
            if depth > MAX_DEPTH or count > MAX_VALUES:
                limits = f"the limits are {MAX_DEPTH} levels and {MAX_VALUES:,} values"
                raise _problem(f"it is too deep or too large; {limits}", current)
            if isinstance(current, yaml.MappingNode):
                _check_keys(current)
                pending += [(child, depth + 1) for pair in current.value for child in pair]
            elif isinstance(current, yaml.SequenceNode):
                pending += [(child, depth + 1) for child in current.value]
        return super().construct_document(node)


class _FastComposer(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    yaml_implicit_resolvers = _Scalars.yaml_implicit_resolvers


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


def _load(text: str) -> Any:
    """libyaml parses ten times as fast, but words errors badly, and has no limit on its stack."""
    if yaml.__with_libyaml__ and len(text) < _MOST_FOR_LIBYAML and "\t" not in text:
        with suppress(yaml.YAMLError, UnicodeError):
            node = yaml.compose(text, _FastComposer)
            return node and _Loader("").construct_document(node)
    return yaml.load(text, _Loader)


def parse_yaml(text: str, source: object) -> Any:
    try:
        return from_plain(_load(text))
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


def decode(content: bytes) -> str:
    """Text as editors save it: UTF-8, UTF-16 or UTF-32 with a byte-order mark, or Windows-1252."""
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return content.decode("utf-32", "replace")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def read_file(path: Path) -> dict[str, Any]:
    """The mapping in a YAML or JSON file. An empty file holds no settings."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"cannot read {path}: {reason}. Check the path.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large for settings. Check the path.")
    # Text copied from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(
        r"(?m)^[ \xa0-]+|[:,]\xa0+", lambda gap: gap[0].replace("\xa0", " "), decode(content)
    )
    data = parse_yaml(text, path)
    if not isinstance(data, dict | None):
        raise InputError(f"{path} does not hold settings. Write lines such as `n_steps: 128`.")
    return data or {}


def parse_value(text: str, source: str) -> Any:
    """A flag's value: a number, a boolean, a list, a mapping, a tuple, or else the text itself."""
    text = text.strip()
    if text.startswith("dict("):
        return parse_expression(text, source)
    if text.startswith(("(", "[", "{")):
        try:
            return ast.literal_eval(text)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            if re.search(r"(^|[\[,:])\s*\(", text):
                raise InputError(
                    f"{source}: a value with a tuple in it may hold only numbers and quoted text."
                ) from None
    is_text = _Scalars().resolve(yaml.ScalarNode, text, (True, False)) == _TAG + "str"
    if is_text and not text.startswith(("[", "{", "!!", "'", '"')):
        return text
    return parse_yaml(text, source)


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """`KEY:VALUE` flags as a mapping, where `a.b:1` sets `b` inside `a`. Later ones win."""
    result: dict[str, Any] = {}
    for pair in pairs:
        key, colon, text = pair.partition(":")
        if not colon or not key or "=" in key:
            raise InputError(f"{pair!r} is not KEY:VALUE. Write it like learning_rate:1e-4.")
        result = with_value(result, key, parse_value(text, pair))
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


def safe_name(name: str) -> str:
    """Any text, as the name of one folder."""
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100] or "env"


def merge(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """`upper` laid over `lower`. Where both hold a mapping, the two are merged in turn."""
    result = dict(lower)
    for key, value in upper.items():
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merge(result[key], value) if both else value
    return result
