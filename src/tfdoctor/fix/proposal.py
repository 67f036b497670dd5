"""What a rewrite offers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..recording.transcript import Argument
from . import edits
from .case import Case
from .edits import Edit
from .reading.project import Code
from .reading.source import SourceFile

_WATCHING = "__import__('sys').modules['_tfdoctor.observe.commands.fix.watching']"


@dataclass(frozen=True)
class WatchedResults:
    """Results that must stay the same, where the patch changes which compiled calls there are."""

    label: str
    edits: tuple[Edit, ...] = ()  # these make the original program record them
    function: str = ""  # the name of the function that the patch compiles
    is_whole_loop: bool = False  # one call of that is all the passes of a loop
    stride: int = 1  # the batches that `fit` runs in each call, with the patch


@dataclass(frozen=True)
class Review:
    """What a run with the patch has shown. Code that only ever ran eagerly has no trace to judge before that."""

    doubts: Sequence[str]
    description: str = ""
    edits: tuple[Edit, ...] = ()  # of the patched source, to stop it from retracing


@dataclass(frozen=True)
class Proposal:
    description: str
    edits: tuple[Edit, ...]
    doubts: Sequence[str] = ()  # why a longer run might differ; each names a value and its line
    watch: WatchedResults | None = None
    races: bool = False  # even if it is verified, try the other proposals, and keep the fastest
    review: Callable[[Case], Review] | None = None  # it is given the patched run and source, and may refuse
    amendments: tuple[Edit, ...] = ()  # the edits of its review
    # Gives the proposal as it must be for what the watched code was really given. It may refuse.
    adapt: Callable[[Sequence[Argument]], Proposal] | None = None


def watch_function(code: Code) -> WatchedResults:
    label = f"{code.source.path}:{code.node.lineno}"
    return WatchedResults(label, (edits.decorate(*code, f"{_WATCHING}.watched({label!r})"),), code.name)


def watch_statements(
    source: SourceFile,
    edges: tuple[ast.stmt, ast.stmt],
    name: str,
    result: str,
    arguments: tuple[Mapping[str, str], Mapping[str, str]],
    ending: str = "",
) -> WatchedResults:
    """For the statements between two `edges` that become a function of that name, which returns `result`.

    `arguments` give the code for each parameter: those that exist at the first edge, and those that are made later.
    If the function takes only a part of the last statement, `ending` is a line that computes this part ahead of it.
    """
    first, last = edges
    label = f"{source.path}:{first.lineno}"
    early, late = map(_as_variables, arguments)
    begin = Edit(source, first, before=f"{_WATCHING}.begin({label!r}, {early})\n")
    line = f"{_WATCHING}.end({name!r}, ({result or None}), {late})\n"
    end = Edit(source, last, before=ending + line) if ending else Edit(source, last, after=line)
    return WatchedResults(label, (begin, end), name)


def _as_variables(arguments: Mapping[str, str]) -> str:
    items = ", ".join(f"{name!r}: {code}" for name, code in arguments.items())
    return f"{{{items}}}, {list(arguments)}"


def contents_with(proposals: Iterable[Proposal]) -> dict[SourceFile, bytes]:
    """The new content of each file."""
    proposals = list(proposals)
    contents = edits.apply(edit for proposal in proposals for edit in proposal.edits)
    for proposal in proposals:
        for patched, amended in edits.apply(proposal.amendments).items():
            source = next((each for each in contents if each.path == patched.path), patched)
            contents[source] = edits.replay(patched.content, amended, contents.get(source, patched.content))
    return contents
