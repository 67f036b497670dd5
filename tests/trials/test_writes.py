"""A trial leaves every byte of the user's as it was, beside another job and however it ends."""

import contextlib
import os
import random
import signal
import sqlite3
import sys
import threading
import time
from pathlib import Path

import h5py
import machines
import psutil
import pytest
from support import TFDOCTOR

from tfdoctor.launch.trial.mirror import SMALL_FILE

ALL = [*machines.DENIED, *(f"{kind}-nobody" for kind in machines.DENIED)]
LARGE = b"x" * (SMALL_FILE + 1)  # the mirror links to these, and copies smaller files
LARGE_FILES = "weights.bin large.log table.bin predictions.bin exported.bin data/rows.bin data/labels.bin"
SMALL_FILES = (
    "results.csv log.txt keep.txt best.txt summaries/train/events ../disk/shared.txt ../disk/old/a ../home/.keras/a"
)


def furnish(machine):
    machine.write("writer.py", Path(__file__).with_name("writer.py").read_text())
    machine.write("places.txt", f"{machine.disk}\n{machine.project}")
    for name in (*LARGE_FILES.split(), "data/train.tfrecord", "../disk/big.txt"):
        machine.write(name, LARGE)
    for name in (*SMALL_FILES.split(), "archive/2025/a.txt", "../disk/checkpoints/oldest.txt", "../disk/linked.txt"):
        machine.write(name, "a")
    (machine.project / "checkpoints").symlink_to(machine.disk / "checkpoints")
    (machine.project / "linked.txt").symlink_to("../disk/linked.txt")
    os.link(machine.disk / "big.txt", machine.project / "hard-link.txt")
    with h5py.File(machine.project / "store.h5", "w") as store:
        store["first"] = memoryview(LARGE)
    with contextlib.closing(sqlite3.connect(machine.project / "runs.db")) as database, database:
        database.execute("create table runs (name)")
        database.executemany("insert into runs values (?)", [["first"], [LARGE]])
    machine.environment["MEANS"] = machine.kind


@contextlib.contextmanager
def beside_another_job(machine):
    """It saves into the folders that the trial writes. Afterwards there must be just its files and the earlier ones."""
    expected = machine.files()
    saved = {}
    done = threading.Event()

    def save():
        while not done.wait(0.02):
            for folder in (machine.project / "data", machine.disk / "checkpoints", machine.project):
                path = folder / f"other-{len(expected) + len(saved)}"
                saved[path] = os.urandom(100)
                path.write_bytes(saved[path])

    job = threading.Thread(target=save)
    job.start()
    try:
        yield
    finally:
        done.set()
        job.join()
    found = machine.files()
    assert {path: found.pop(path)[-1] for path in saved} == saved
    assert {path for path in {*found, *expected} if found.get(path) != expected.get(path)} == set()


def kill(launcher, number):
    """Waits until whatever it had started has ended too, so that a late write would be seen."""
    family = psutil.Process(launcher.pid).children(recursive=True)
    launcher.send_signal(number)
    launcher.communicate()
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            while member.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)


@pytest.mark.parametrize("machine", ALL, indirect=True)
def test_the_program_reads_back_what_it_wrote_and_that_is_kept_apart(machine):
    furnish(machine)
    with beside_another_job(machine):
        done = machine.trial("writer.py", "0", "2")
    assert (done.returncode, done.stdout) == (0, "round 0\nround 1\n"), done.stderr
    assert machine.kept(machine.project / "results.csv").read_text() == "mark1"
    assert machine.kept(machine.disk / "checkpoints/notes.txt").read_text() == "mark1"
    assert not machine.kept(machine.project / "places.txt").exists()
    assert "kept apart from yours in .tfdoctor/run-" in done.stderr and "that it deleted" in done.stderr
    assert not list(machine.project.glob(".tfdoctor/*/trial")) and not list(machine.top.glob("tmp/*"))


@pytest.mark.parametrize("machine", ALL, indirect=True)
def test_killed_at_any_moment(machine, request):
    furnish(machine)
    moments = random.Random(request.node.name)
    for seed, number in enumerate((signal.SIGKILL, signal.SIGKILL, signal.SIGTERM)):
        with beside_another_job(machine):
            launcher = machine.start(*TFDOCTOR, "run", "--max-seconds", "200", "writer.py", str(seed), "100000")
            if seed:  # the first is killed while the trial is being prepared, or soon after
                assert launcher.stdout.readline() == "round 0\n", launcher.communicate()
            time.sleep(moments.uniform(0, 0.1 if seed else 0.8))
            kill(launcher, number)


@pytest.mark.parametrize("machine", ALL, indirect=True)
@pytest.mark.tensorflow
def test_tensorflows_writers_are_held_back_too(machine, request):
    furnish(machine)
    with beside_another_job(machine):
        launcher = machine.start(*TFDOCTOR, "run", "--max-seconds", "200", "writer.py", "0", "100000", "tf")
        assert [launcher.stdout.readline() for _ in range(2)] == ["round 0\n", "round 1\n"], launcher.communicate()
        time.sleep(random.Random(request.node.name).uniform(0, 0.3))
        kill(launcher, signal.SIGKILL)


@pytest.mark.parametrize("machine", ["view", "mirror"], indirect=True)
def test_on_a_full_disk(machine):
    """The output folder is a disk with room for the trial to start, and none for a copy of a large file."""
    furnish(machine)
    mount = 'mount -t tmpfs -o size=500k tmpfs "$0" && exec "$@"'
    if os.geteuid():
        pytest.skip("only root can make a small disk")
    (machine.top / "small").mkdir()
    command = [*machines.prefix(machine.kind), *TFDOCTOR, "run", "--max-calls", "9", "--output", machine.top / "small"]
    machine.kind = "view"  # the disk is mounted before anything is denied
    with beside_another_job(machine):
        done = machine.run(
            "/usr/bin/env",
            "unshare",
            "-m",
            "sh",
            "-c",
            mount,
            machine.top / "small",
            *command,
            sys.executable,
            "writer.py",
            "0",
            "2",
        )
    assert done.returncode != 0 and "No space left on device" in done.stderr
    assert "launch/trial" not in done.stderr
