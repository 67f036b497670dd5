"""Counts the faults that tfdoctor finds in the labelled cases, and its false alarms.

A trial is one case under one TensorFlow. Its fault is found if broken.py gets the right rule at a right line, with the
subject named and a fix. A false alarm is any other warning or error on broken.py, or any at all on fixed.py.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import labelled_cases
from labelled_cases import PROGRAM, Case, Finding

from tfdoctor.policy import TIME_RULES

FAMILIES = {
    "Time": TIME_RULES,
    "Tracing": ("retrace", "frozen-value", "dispatch-loop", "unrolled-loop", "nested-function"),
    "Memory": ("leak",),
    "Learning": ("train",),
    "XLA": ("xla",),
    "Replicas": ("reduce",),
    "Healthy": ("healthy",),
}


@dataclass
class Trial:
    case: Case
    env: str
    misses: list[str] = field(default_factory=list)
    false_alarms: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # the program or tfdoctor did not end as it should


def why_missed(case: Case, findings: list[Finding]) -> str | None:
    """None if the findings of broken.py name its fault."""
    label = case.label
    rules = {case.rule, *label.get("or", [])}
    hits = [finding for finding in findings if finding["rule"] in rules]
    if not label.get("note_is_enough"):
        hits = [finding for finding in hits if finding["severity"] != "note"]
    if not hits:
        return "not found"

    placed = [hit for hit in hits if Path(hit["file"] or "").name == PROGRAM and hit["line"] in label["lines"]]
    if not placed:
        return f"found at lines {[hit['line'] for hit in hits]}, and not at one of {label['lines']}"
    subject = (label["subject"] or "").lower()
    if not any(subject in f"{hit['subject']} {hit['message']}".lower() for hit in placed):
        return f"does not name {label['subject']}"
    if not all(hit["fix"] for hit in placed):
        return "offers no fix"
    return None


def false_alarms(case: Case, program: str, findings: list[Finding]) -> list[str]:
    allowed = set() if case.label.get("timed") else set(TIME_RULES)
    if program == "broken.py":
        allowed |= {case.rule, *case.label.get("or", []), *case.label.get("also", [])}
    raised = {finding["rule"] for finding in findings if finding["severity"] != "note"}
    return [f"{rule} on {program}" for rule in sorted(raised - allowed)]


def try_program(trial: Trial, verb: str, program: str) -> None:
    case = trial.case
    with case.copy(program) as folder:
        done, findings = labelled_cases.diagnose(verb, trial.env, folder, **case.label.get("variables", {}))

    must_crash = program == "broken.py" and trial.env in case.label.get("crashes_in", [])
    ran_through = done.returncode == 0 and "result:" in done.stdout
    if findings is None or (verb == "run" and ran_through == must_crash):
        trial.failures.append(f"`{verb}` on {program} gave status {done.returncode}: {done.stderr.strip()[-200:]}")
    if program == "broken.py" and (miss := why_missed(case, findings or [])):
        trial.misses.append(miss)
    trial.false_alarms += false_alarms(case, program, findings or [])


def carry_out(trial: Trial) -> None:
    programs = ["broken.py", "fixed.py"] if trial.case.label["rule"] else ["fixed.py"]
    for verb in trial.case.label.get("verbs", ["run"]):
        for program in programs:
            try_program(trial, verb, program)
    outcome = "; ".join([*trial.failures, *trial.misses, *trial.false_alarms]) or "ok"
    print(f"{trial.case.name} [{trial.env}]: {outcome}", file=sys.stderr, flush=True)


def row(title: str, trials: list[Trial]) -> list[object]:
    faulty = [trial for trial in trials if trial.case.label["rule"]]
    found = sum(not trial.misses for trial in faulty)
    return [
        title,
        len({trial.case.name for trial in trials}),
        len(trials),
        f"{found} of {len(faulty)}" if faulty else "",
        sum(len(trial.false_alarms) for trial in trials),
        sum(len(trial.failures) for trial in trials),
    ]


def main() -> None:
    cases, jobs = labelled_cases.parse_command_line(__doc__)
    trials = [Trial(case, env) for case in cases for env in case.label["envs"]]
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(carry_out, trials))

    rows = []
    for title, prefixes in FAMILIES.items():
        family = [trial for trial in trials if trial.case.rule.startswith(prefixes)]
        if family:
            rows.append(row(title, family))
    headings = ["Family", "Cases", "Tries", "Faults found", "False alarms", "Failed runs"]
    labelled_cases.print_table(headings, [*rows, row("All", trials)])


if __name__ == "__main__":
    main()
