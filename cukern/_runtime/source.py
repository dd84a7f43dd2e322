"""Turns a file under raw_kernels into one self-contained source."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from .signature import Signature

KERNEL_ROOT = Path(__file__).parent.parent / "raw_kernels"
_INCLUDE = re.compile(r'#include "(.+)"')


@dataclass(frozen=True)
class Program:
    """One specialization of one kernel."""

    source: str
    expression: str
    signature: Signature


@functools.cache
def inlined(path: Path) -> str:
    """Return a file's text with our headers pasted in, each once.

    The disk cache goes by this text, so it would serve stale binaries otherwise.
    """
    seen = {path}

    def paste(file: Path) -> list[str]:
        lines = [f'#line 1 "{file.name}"']
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), start=1):
            include = _INCLUDE.fullmatch(line)
            if include and (header := KERNEL_ROOT / include[1]) not in seen:
                seen.add(header)
                lines += [*paste(header), f'#line {number + 1} "{file.name}"']
            else:
                lines.append("" if include or line == "#pragma once" else line)
        return lines

    return "\n".join(paste(path)) + "\n"


def load_program(path: Path, name: str, arguments: tuple[str, ...]) -> Program:
    source = inlined(path)
    signature = Signature(source, name, arguments)
    expression = f"{name}<{', '.join(arguments)}>" if arguments else name
    return Program(source + signature.size_checks, expression, signature)
