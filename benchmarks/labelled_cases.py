"""Reads the labelled cases in cases/, and runs their programs. cases/README.md explains the labels."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TFDOCTOR = [sys.executable, "-m", "tfdoctor"]
PYTHONS = {"current": sys.executable, "tf215": str(ROOT / ".venv-oldest/bin/python")}
PROGRAM = "train.py"  # every program runs under this name, so that "broken" gives nothing away
TIMEOUT_SECONDS = 900  # many times what the slowest proof takes

Finding = dict[str, Any]


@dataclass(frozen=True)
class Case:
    folder: Path
    label: dict[str, Any]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def rule(self) -> str:
        return self.label["rule"] or "healthy"

    @contextmanager
    def copy(self, program: str) -> Iterator[Path]:
        """A scratch folder with one of the case's two programs, and the modules that it imports."""
        with tempfile.TemporaryDirectory() as scratch:
            unwanted = shutil.ignore_patterns("case.json", "broken.py", "fixed.py")
            shutil.copytree(self.folder, scratch, dirs_exist_ok=True, ignore=unwanted)
            shutil.copyfile(self.folder / program, Path(scratch, PROGRAM))
            yield Path(scratch)


def load(prefixes: Sequence[str] = ()) -> list[Case]:
    """The cases whose name or rule starts with one of the prefixes; all of them if there is none."""
    wanted = tuple(prefixes) or ("",)
    labels = sorted(ROOT.glob("cases/*/case.json"))
    cases = [Case(path.parent, json.loads(path.read_text())) for path in labels]
    return [case for case in cases if case.name.startswith(wanted) or case.rule.startswith(wanted)]


def parse_command_line(description: str | None) -> tuple[list[Case], int]:
    """The chosen cases, and how many to run at once."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("prefixes", nargs="*", help="of case names or rules, such as leak or healthy")
    parser.add_argument("--jobs", type=int, default=2, help="how many cases run at once")
    arguments = parser.parse_args()
    cases = load(arguments.prefixes)
    if not cases:
        parser.error(f"no case or rule starts with {' or '.join(arguments.prefixes)}")
    return cases, arguments.jobs


def run(command: Sequence[str], folder: Path, **variables: str) -> subprocess.CompletedProcess[str]:
    quiet = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", **variables}
    return subprocess.run(command, cwd=folder, env=quiet, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def diagnose(
    verb: str, env: str, folder: Path, **variables: str
) -> tuple[subprocess.CompletedProcess[str], list[Finding] | None]:
    """Runs a command of tfdoctor on the folder's program. The findings are None if it wrote no report."""
    report = folder / "report.json"
    report.unlink(missing_ok=True)
    done = run([*TFDOCTOR, verb, "--json", report.name, PYTHONS[env], PROGRAM], folder, **variables)
    if not report.exists():
        return done, None
    return done, json.loads(report.read_text())["findings"]


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """In Markdown, as docs/evidence.md has it."""
    print()
    for row in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
