"""Recipes and their overrides: from the command line to plain nested dictionaries, and back."""

import ast
import difflib
import importlib.resources
import math
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from diffnat_jax.configs import base
from diffnat_jax.errors import UserError, first_line, require

_WORDS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a finite number"}


def shipped_recipes() -> dict[str, Path]:
    folder = Path(str(importlib.resources.files("diffnat_jax.configs")))
    paths = sorted(folder.glob("*.py"))
    return {path.stem: path for path in paths if path.stem not in ("__init__", "base")}


def read_recipe(name: str) -> ConfigDict:
    """`name` is a Python file with `get_config()`, or a shipped recipe."""
    path, shipped = Path(name).expanduser(), shipped_recipes()
    if not path.is_file():
        stem = name.removeprefix("configs/").removesuffix(".py")
        require(stem in shipped, f"{name} is neither a file nor one of {', '.join(shipped)}.")
        path = shipped[stem]
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:  # the user's own code
        raise UserError(
            f"get_config() of {path} failed with {type(error).__name__}: "
            + " ".join(str(error).split())
        ) from error
    require(isinstance(config, ConfigDict), f"get_config() of {path} must return the config.")
    return config


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys to values, with tuples for JSON's lists."""
    nested = config.to_dict() if isinstance(config, ConfigDict) else config
    flat = traverse_util.flatten_dict(dict(nested), sep=".")
    return {key: tuple(value) if isinstance(value, list) else value for key, value in flat.items()}


def without(values: Mapping[str, Any], prefixes: tuple[str, ...]) -> dict[str, Any]:
    kept = {key: value for key, value in flatten(values).items() if not key.startswith(prefixes)}
    return traverse_util.unflatten_dict(kept, sep=".")


def _require_known(key: str, known: Mapping[str, Any]) -> None:
    if key in known:
        return
    leaf = key.rpartition(".")[2]
    close = [k for k in known if k.endswith(f".{leaf}") or k.startswith(f"{key}.")]
    close = close or difflib.get_close_matches(key, known, 3)
    hint = f"Did you mean {' or '.join(close)}?" if close else "configs/base.py lists the keys."
    raise UserError(f"The config has no key {key}. {hint}")


def _parse(text: str, kind: type) -> Any:
    if kind is str:
        return text
    if kind is bool:
        return _WORDS[text.lower()]
    if kind is tuple:
        value = ast.literal_eval(text or "()")
        return tuple(
            _parse(str(x), int) for x in (value if isinstance(value, tuple | list) else [value])
        )
    number = float(text)
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise ValueError(text)
    return kind(number)


def override(config: ConfigDict, overrides: Mapping[str, str]) -> None:
    """Sets each dotted key from text, as the type that the base config gives it."""
    defaults = base.get_config()
    for key, text in overrides.items():
        _require_known(key, flatten(defaults))
        section, _, leaf = key.rpartition(".")
        kind = (defaults[section] if section else defaults).get_type(leaf)
        try:
            config.update_from_flattened_dict({key: _parse(text, kind)})
        except (ValueError, KeyError, SyntaxError) as error:
            expected = _EXPECTED.get(kind, "whole numbers, such as (1,2,2)")
            raise UserError(f"{key} must be {expected}, not {text!r}.") from error
    for key in overrides:
        if key.count(".") == 2 and key.startswith("process."):
            name = key.split(".")[1]
            require(
                name == config.process.name,
                f"{key} would do nothing, because process.name is {config.process.name}. Add "
                f"--config.process.name={name}.",
            )


def complete(values: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """The base config with these values laid over it. Keys and types are checked."""
    config, flat = base.get_config(), flatten(values)
    known = flatten(config)
    for key, value in flat.items():
        _require_known(key, known)
        try:
            config.update_from_flattened_dict({key: value})
        except TypeError as error:
            raise UserError(f"{key} cannot be {value!r}: {first_line(error)}") from error
    return config
