"""From a YAML file or a mapping, and `--set` overrides, to validated settings."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from fedcxr.config.base import Settings
from fedcxr.config.defaults import fitting_defaults
from fedcxr.config.messages import explain
from fedcxr.config.run import Config
from fedcxr.errors import ConfigError

MAX_BYTES = 1_000_000

SomeSettings = TypeVar("SomeSettings", bound=Settings)
Overrides = Sequence[str] | Mapping[str, Any]


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the settings to type, so `no` and `010` can be labels."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (text := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{text!r} is given twice", key.start_mark)
            seen.add(text)
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(
            f"{origin}{line}: {error.problem}. This must be YAML: indent with spaces, and put "
            "single quotes around text with : # * or \\ in it."
        ) from None
    except yaml.YAMLError:
        raise ConfigError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. Give the path of a YAML config.")
    if path.stat().st_size > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES:,} bytes, too large to be a config.")
    values = _parse(path.read_bytes(), path)
    if not isinstance(values, dict):
        raise ConfigError(f"{path} holds no settings. Write them as `key: value` lines.")
    return values


def validate(
    kind: type[SomeSettings], values: Mapping[str, Any], folder: Path, origin: object
) -> SomeSettings:
    """Relative paths start at `folder`; errors are said to come from `origin`."""
    try:
        return kind.model_validate(values, context={"folder": folder})
    except ValidationError as error:
        raise ConfigError(f"{origin}: {explain(error, kind)}") from None


def load_config(
    source: str | Path | Mapping[str, Any], overrides: Overrides = (), *, run: Path | None = None
) -> Config:
    """`overrides` are `dotted.key=value` strings, or a mapping from dotted keys to values.

    `run` is the folder of a run that this config may be continuing.
    """
    origin: object
    if isinstance(source, Mapping):
        values, folder, origin = copy.deepcopy(dict(source)), Path.cwd(), "config"
    else:
        origin = path = Path(source)
        values, folder = read_yaml(path), path.parent
    changes = overrides.items() if isinstance(overrides, Mapping) else map(_split, overrides)
    for key, value in changes:
        section, name = _section(values, key)
        section[name] = value

    if run and (run / "rounds.jsonl").exists():
        values = _with_defaults_of_its_day(values, read_yaml(run / "config.yaml"))

    # One default can call for another: an untrained encoder's rate sets FedAdam's step.
    while True:
        config = validate(Config, values, folder, origin)
        for key, value in fitting_defaults(config):
            section, name = _section(values, key)
            if name not in section:
                section[name] = value
                break
        else:
            return config


def _with_defaults_of_its_day(values: dict[str, Any], began: dict[str, Any]) -> dict[str, Any]:
    """A run from before the finder keeps the methods that an unlabelled site then switched on."""
    if "finder" in began.get("model", {}):
        return values
    return {key: began.get(key) for key in ("opacities", "self_training")} | values


def dump_config(config: Config) -> str:
    """YAML with every value resolved, which `load_config` reads back unchanged."""
    values = config.model_dump(mode="json")
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _split(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals:
        raise ConfigError(f"--set {override}: write key=value, as in --set rounds=5")
    return key.strip(), _parse(text, f"--set {key}")


def _section(values: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    *parents, name = key.split(".")
    for parent in parents:
        child = values.get(parent) or {}
        if not isinstance(child, Mapping):
            raise ConfigError(f"Cannot set {key}: {parent} is one value, with no keys under it.")
        # A copy, because YAML anchors let two sections share one mapping.
        values[parent] = dict(child)
        values = values[parent]
    return values, name
