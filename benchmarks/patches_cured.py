"""Counts the labelled cases that `tfdoctor fix --apply` cures, leaves alone and gets wrong.

A case is cured if the patched program prints the result of fixed.py and no longer has the fault. A patch is wrong if
the program then prints anything else. A case that is not cured is tried again with `--unsafe-fixes`.
The speed-up is the geometric mean over the cured steady loops, as `fix` times them.
"""

import math
import re
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import labelled_cases
from labelled_cases import PROGRAM, PYTHONS, TFDOCTOR, Case

FAMILIES = {
    "Retracing": ("retrace",),
    "Eager steps": ("eager-hot",),
    "Input stalls": ("input-stall",),
    "Host overhead": ("host-overhead",),
}
CURED = "Cured"
CURED_UNSAFELY = "Cured with `--unsafe-fixes`"
LEFT_ALONE = "Left alone"
STILL_FAULTY = "Patched, still faulty"
WRONG = "Wrong"
VERDICTS = (CURED, CURED_UNSAFELY, LEFT_ALONE, STILL_FAULTY, WRONG)
# The cases print four digits, and a graph may add in another order than eager code does.
TOLERANCE = {"rel_tol": 1e-3, "abs_tol": 1e-4}


class Outcome(NamedTuple):
    verdict: str
    speed_up: float | None = None  # of a cured case's steady loop, if it has one


def result(printed: str) -> list[float]:
    _, marker, numbers = printed.rpartition("result:")
    return [float(word) for word in numbers.split()] if marker else []


def same_result(got: list[float], wanted: list[float]) -> bool:
    if not got or len(got) != len(wanted):
        return False
    return all(math.isclose(a, b, **TOLERANCE) for a, b in zip(got, wanted, strict=True))


def patch(case: Case, *flags: str) -> Outcome:
    env = case.label["envs"][0]
    with case.copy("broken.py") as folder:
        fixing = labelled_cases.run([*TFDOCTOR, "fix", "--apply", *flags, PYTHONS[env], PROGRAM], folder)
        if (folder / PROGRAM).read_bytes() == (case.folder / "broken.py").read_bytes():
            return Outcome(LEFT_ALONE)
        patched, findings = labelled_cases.diagnose("run", env, folder)
    with case.copy("fixed.py") as folder:
        reference = labelled_cases.run([PYTHONS[env], PROGRAM], folder)

    if findings is None or not same_result(result(patched.stdout), result(reference.stdout)):
        return Outcome(WRONG)
    if any(finding["rule"] == case.rule for finding in findings):
        return Outcome(STILL_FAULTY)
    ratio = re.search(r"its steady loop .*?\(([\d.]+)x\)", fixing.stderr)
    return Outcome(CURED, float(ratio[1]) if ratio else None)


def judge(case: Case) -> Outcome:
    outcome = patch(case)
    if outcome.verdict in (LEFT_ALONE, STILL_FAULTY):
        outcome = patch(case, "--unsafe-fixes")
        if outcome.verdict == CURED:
            outcome = outcome._replace(verdict=CURED_UNSAFELY)
    gain = f", {outcome.speed_up}x" if outcome.speed_up else ""
    print(f"{case.name}: {outcome.verdict}{gain}", file=sys.stderr, flush=True)
    return outcome


def row(title: str, outcomes: list[Outcome]) -> list[object]:
    verdicts = [outcome.verdict for outcome in outcomes]
    ratios = [outcome.speed_up for outcome in outcomes if outcome.speed_up]
    speed_up = f"{statistics.geometric_mean(ratios):.1f}x" if ratios else ""
    return [title, len(outcomes), *map(verdicts.count, VERDICTS), speed_up]


def main() -> None:
    cases, jobs = labelled_cases.parse_command_line(__doc__)
    cases = [case for case in cases if any(map(case.rule.startswith, FAMILIES.values()))]
    with ThreadPoolExecutor(jobs) as pool:
        outcomes = list(pool.map(judge, cases))

    rows = []
    for title, prefixes in FAMILIES.items():
        family = [each for case, each in zip(cases, outcomes, strict=True) if case.rule.startswith(prefixes)]
        if family:
            rows.append(row(title, family))
    labelled_cases.print_table(["Fault", "Cases", *VERDICTS, "Speed-up"], [*rows, row("All", outcomes)])


if __name__ == "__main__":
    main()
