"""Reads the files in `training/programs/`, each of which holds many small programs.

A program starts with `### what it shows: outcome [conditions]`. A faulty one marks its line with `# here`, which may be
followed by words that the finding must hold. Whatever `train` or `in_this_mode` is given runs once eagerly and once
under `tf.function`, unless a condition names one of the two.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "training" / "programs"
HEADING = re.compile(r"^### (.*): ([\w ]+?)(?: \[(.*)\])?\n", re.MULTILINE)


@dataclass
class Program:
    rule: str
    outcome: str
    conditions: list
    source: str

    def check(self, finding):
        """That the finding holds the words after `# here`."""
        words = self.source.partition("# here")[2].partition("\n")[0].strip()
        assert words in f"{finding.message} {finding.fix}", finding


def programs(*rules):
    found = []
    for rule in rules:
        parts = HEADING.split((FOLDER / f"{rule}.txt").read_text())
        for name, outcome, listed, body in zip(*(parts[start::4] for start in range(1, 5)), strict=True):
            conditions = (listed or "").split(", ")
            modes = [mode for mode in ("eager", "compiled") if mode in conditions] or ["eager", "compiled"]
            for mode in modes if "train(" in body or "in_this_mode(" in body else ["own"]:
                prelude = (FOLDER / "prelude.txt").read_text().replace("COMPILED", str(mode == "compiled"))
                found.append(pytest.param(Program(rule, outcome, conditions, prelude + body), id=f"{name}-{mode}"))
    return found
