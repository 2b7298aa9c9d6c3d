"""Settings in a start-up packet's `options`."""

from __future__ import annotations

import re
from collections.abc import Mapping

_WORD = r"(?:\\.|[^\s\\])+"
_SETTING = re.compile(rf"(?:^|(?<=\s))(?:-c\s*|--)([\w.-]+)=({_WORD})?|{_WORD}", re.DOTALL)


def as_options(settings: Mapping[str, str]) -> str:
    return " ".join("-c " + re.sub(r"([\s\\])", r"\\\1", f"{name}={value}") for name, value in settings.items())


def split_options(options: str) -> tuple[dict[str, str], str]:
    """Splits `options` into its settings and the rest, such as the words by which a proxy routes."""
    settings, rest = {}, []
    for found in _SETTING.finditer(options):
        if found[1]:
            settings[found[1].replace("-", "_")] = re.sub(r"\\(.)", r"\1", found[2] or "", flags=re.DOTALL)
        else:
            rest.append(found[0])
    return settings, " ".join(rest)
