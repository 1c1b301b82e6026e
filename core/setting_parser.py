"""Parsing of setting values from text, for command-line options and spreadsheet cells. Standard library only."""

import math
import re
from dataclasses import fields
from typing import Any

from .settings import Settings

SETTING_FIELDS = {field.name: field for field in fields(Settings)}
SETTING_ALIASES = {"blend": "blend_amount"}
"""The external names of settings in batches and Blender commands, where `blend` means a .blend file."""

_TRUE_WORDS = ("true", "yes", "y", "on", "x", "1")
_FALSE_WORDS = ("false", "no", "n", "off", "0")


def parse_setting_value_from_text(name: str, text: str) -> Any:
    """Convert `text` to the type of the `Settings` field `name`. Raises ValueError outside its range or choices."""
    field = SETTING_FIELDS[name]
    if choices := _TRUE_WORDS + _FALSE_WORDS if field.type is bool else field.metadata.get("choices"):
        if text.lower() not in choices:
            raise ValueError(f"'{text}' is not one of {', '.join(choices)}")
        return text.lower() in _TRUE_WORDS if field.type is bool else text.lower()
    if field.type is str:
        return text
    return parse_number_in_range(text, field.metadata["min"], field.metadata["max"], integer=field.type is int)


def parse_number_in_range(text: str, minimum: float, maximum: float, integer: bool = False) -> float:
    """Parse a number with a decimal point or comma, or a percentage. Raises ValueError outside the closed range.

    With `integer`, the result is an int, and text that may have a thousands separator or lost digits is rejected.
    """
    if integer and (re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) or "E+" in text.upper()):
        raise ValueError(f"'{text}' can be read in two ways; write it as plain digits")
    try:
        value = float(re.sub(r"[\s%']", "", text).replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    value /= 100 if text.endswith("%") else 1
    if not minimum <= value <= maximum or (integer and not value.is_integer()):
        raise ValueError(f"'{text}' is not a {'whole ' if integer else ''}number from {minimum:.10g} to {maximum:.10g}")
    return int(value) if integer else value
