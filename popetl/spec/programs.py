"""The commands and scripts that a pipeline runs."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from popetl.spec import checking
from popetl.spec.document import Object

INPUT, OUTPUT = "INPUT1_STAGING_DIR", "OUTPUT1_STAGING_DIR"
_EITHER = f"({INPUT}|{OUTPUT})"
_IN_ARGUMENT = re.compile(rf"\$\{{{_EITHER}\}}|\$?(?:\b|(?<=^-\w)){_EITHER}\b")
# The shell expands a name that has its $. One that is assigned, or looked up as by environ["NAME"], stays too.
_IN_COMMAND = re.compile(
    rf"""\$(?:\{{\W?)?{_EITHER}|(?:\.|[\[({{]\\?["']?){_EITHER}(?!/)|\b(?P<bare>{_EITHER})\b(?!=)"""
)
_FIRST_WORD = re.compile(r"\s*([\w./+-]+)(?:;|\s+(?![\s(])|\Z)")
_SHEBANG_BYTES = 1000


@dataclass(frozen=True)
class Program:
    # As messages call it.
    label: str
    # For the shell. Without one, the script runs.
    command: str = ""
    script: Path | None = None
    # What runs the script, if anything must. None: the Python that runs popetl.
    interpreter: tuple[str, ...] | None = ()
    arguments: tuple[str, ...] = ()

    def words(self, folders: Mapping[str, str]) -> list[str]:
        """`folders` are by the names of their variables."""
        arguments = [_IN_ARGUMENT.sub(lambda m: folders.get(m[1] or m[2], m[0]), word) for word in self.arguments]
        if self.script:
            return [*([sys.executable] if self.interpreter is None else self.interpreter), str(self.script), *arguments]
        return [_shell(), "-c", _IN_COMMAND.sub(lambda m: folders.get(m["bare"], m[0]), self.command), "sh", *arguments]

    def problem(self, folder: Path) -> str | None:
        """Why it cannot run on this machine."""
        if os.name != "posix":
            return "a pipeline's programs need a POSIX system"
        first = _FIRST_WORD.match(self.command)
        needed = [first[1]] if first and not re.search(_EITHER, first[1]) else list(self.interpreter or ())[:2]
        is_behind_env = len(needed) == 2 and Path(needed[0]).name == "env" and needed[1][0] != "-"
        for name in needed[: 1 + is_behind_env]:
            if not (shutil.which(folder / name if "/" in name else name) or _is_built_in(name)):
                return f"{self.label} needs the program {name}; install it, make it executable, or give its path"
        return None


def _shell() -> str:
    return shutil.which("bash") or "/bin/sh"


def _is_built_in(word: str) -> bool:
    import subprocess

    asked = [_shell(), "-c", 'command -v -- "$1"', "sh", word]
    return subprocess.run(asked, env={}, capture_output=True, text=True).stdout.strip() == word and "/" not in word


def read_command(written: Any, label: str, arguments: tuple[str, ...] = ()) -> Program:
    return Program(label, command=_passable(checking.text(written, label), label), arguments=arguments)


def read_script(written: Any, folder: Path, arguments: tuple[str, ...] = ()) -> Program:
    name = checking.text(written, '"script"')
    path = folder / os.path.expanduser(name)
    if not os.path.isfile(path):
        raise ValueError(f"there is no script {name} in {folder}")
    return Program(name, script=path, interpreter=_interpreter(path, name), arguments=arguments)


def read_filter(written: Any, role: str, folder: Path) -> Program:
    """A mapper or a reducer: a script, which may be followed by arguments, or else a command."""
    line = checking.text(written, f'"{role}"')
    words = [line]
    if not os.path.isfile(folder / line) and not re.search(r"[|;&<>$`\n]", line):
        with suppress(ValueError):  # the shell will say what is wrong with its quotes
            words = shlex.split(line)
    if os.path.isfile(folder / words[0]) or re.fullmatch(r"[^\s|;&<>$`]+\.(py|sh)", words[0]):
        return read_script(words[0], folder, tuple(_passable(word, f'"{role}"') for word in words[1:]))
    return read_command(line, f"the {role}")


def _interpreter(path: Path, name: str) -> tuple[str, ...] | None:
    """A checkout or an archive often loses the permission to execute, so that is the last resort."""
    if path.suffix.lower() == ".py":
        return None
    try:
        with path.open("rb") as script:
            first = script.readline(_SHEBANG_BYTES).decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}") from None
    words = first[2:].split() if first.startswith("#!") else []
    words = words or [_shell()] * (path.suffix.lower() == ".sh")
    if first.endswith("\r\n") and any(word.endswith("sh") for word in words):
        raise ValueError(f"{name} ends its lines with CRLF, which a shell takes for a part of them; save it with LF")
    if not words and not os.access(path, os.X_OK):
        raise ValueError(f"nothing says what runs {name}; start it with a line such as #!/bin/sh")
    return tuple(words)


def read_arguments(written: Any) -> Iterator[str]:
    """An object's members become --key=value."""
    for item in checking.listed(written):
        if isinstance(item, Object):
            yield from (_word(f"--{member.key}=") + _word(member.value) for member in item.members)
        else:
            yield _word(item)


def _word(value: Any) -> str:
    if isinstance(value, list | Object | None):
        raise ValueError('each of "script_arguments" must be text or a number; put it in quotes')
    return _passable(str(value).lower() if isinstance(value, bool) else str(value), '"script_arguments"')


def _passable(text: str, what: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError(f"{what} holds a character that no program can be given")
    return text
