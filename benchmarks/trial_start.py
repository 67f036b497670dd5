"""How long a trial takes to start and to end, beside 100,000 data files. It needs Linux."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILES = 100_000
ROUNDS = 5
MACHINES = Path(__file__).parents[1] / "tests/machines.py"
LAYOUTS = {
    "in one folder": lambda number: f"data/{number}.jpg",
    "in 1,000 folders": lambda number: f"data/{number % 1000}/{number}.jpg",
    "beside the script": lambda number: f"{number}.jpg",
}


def seconds(project, means, *options):
    command = [sys.executable, MACHINES, means, "same", sys.executable, "-m", "tfdoctor", "run", *options]
    began = time.time()
    done = subprocess.run([*command, sys.executable, "train.py"], cwd=project, capture_output=True, check=True)
    return float(done.stdout) - began, time.time() - began


def main():
    print("| Files | Means | Until the program starts | Until tfdoctor has ended |\n| --- | --- | --- | --- |")
    for layout, name_of in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            project = Path(folder)
            (project / "train.py").write_text("import time; print(time.time())")
            for number in range(FILES):
                path = project / name_of(number)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            forms = {"no trial": ("view",), "view": ("view", "--max-calls=1"), "mirror": ("mirror", "--max-calls=1")}
            rounds = [{name: seconds(project, *form) for name, form in forms.items()} for _ in range(ROUNDS)]
            for name in forms:
                start, end = (statistics.median(times[name][part] for times in rounds) for part in (0, 1))
                print(f"| {layout} | {name} | {start:.2f} s | {end:.2f} s |")


if __name__ == "__main__":
    main()
