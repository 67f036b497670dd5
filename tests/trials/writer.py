"""A program that writes in many ways, and checks that it reads back what it wrote: `writer.py SEED ROUNDS [tf]`."""

import contextlib
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py

# Spelt out, as a program that knows one machine does. A trial may refuse these.
DISK, PROJECT = map(Path, Path("places.txt").read_text().splitlines())
MEANS = os.environ["MEANS"]


def shell(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout


def overwrite(mark):
    for name in ("results.csv", "weights.bin", "checkpoints/notes.txt", "../disk/shared.txt", "linked.txt"):
        Path(name).write_text(mark)
        assert Path(name).read_text() == mark


def append(mark):
    for name in ("log.txt", "large.log", "hard-link.txt"):
        before = Path(name).read_text()
        with open(name, "a") as file:
            file.write(mark)
        assert Path(name).read_text() == before + mark and before


def change_in_place(mark):
    with open("table.bin", "r+b") as file:
        file.write(mark.encode())
    os.truncate("table.bin", 100)
    os.chmod("data/rows.bin", 0o600)
    os.utime("data/rows.bin", (1, 1))
    assert Path("table.bin").read_bytes().startswith(mark.encode())


def rename(mark):
    Path("best.tmp").write_text(mark)
    os.replace("best.tmp", "best.txt")
    os.rename("archive", "archive.old")
    assert Path("archive.old/2025/a.txt").read_text() == "a" and not os.path.exists("archive")
    os.rename("archive.old", "archive")


def delete(mark):
    shutil.rmtree("summaries")
    assert not os.path.exists("summaries")
    os.makedirs("summaries/train")
    Path("summaries/train", mark).touch()
    Path("checkpoints/oldest.txt").unlink(missing_ok=True)
    assert "oldest.txt" not in os.listdir("checkpoints")


def link(mark):
    os.symlink("data/labels.bin", f"soft-{mark}")
    os.link("data/labels.bin", f"hard-{mark}")
    for name in (f"soft-{mark}", f"hard-{mark}"):
        Path(name).write_text(name)
        assert Path("data/labels.bin").read_text() == name


def use_caches(mark):
    for folder in (
        Path.home() / ".keras/datasets",
        Path(tempfile.gettempdir(), "hub"),
        Path(__file__).resolve().parent,
    ):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "cached").write_text(mark)
        assert (folder / "cached").read_text() == mark


def use_libraries(mark):
    with h5py.File("store.h5", "a") as store:
        store[mark] = [1]
    with h5py.File("store.h5") as store:
        assert {"first", mark} <= store.keys()
    with contextlib.closing(sqlite3.connect("runs.db")) as database, database:
        database.execute("insert into runs values (?)", [mark])
        assert {"first", mark} <= {name for name, _ in database.execute("select name, 0 from runs")}


def use_subprocess(mark):
    assert shell(f"echo {mark} >> log.txt; mkdir -p out/a; cp log.txt out/a; mv out/a/log.txt out; tail -1 out/log.txt")
    if MEANS in ("view", "mirror"):
        assert shell(f"echo {mark} >> large.log; sed -i s/x/y/ ../disk/big.txt; tail -c 9 large.log").endswith(
            mark + "\n"
        )
        shell("touch data/rows.bin; chmod 600 weights.bin; rm -rf ../disk/old; mkdir -p ../disk/old/new")
    if MEANS != "hooks":
        with contextlib.suppress(subprocess.CalledProcessError):
            shell(f"echo {mark} > {DISK}/shared.txt; rm {PROJECT}/keep.txt; mkdir {DISK}/{mark}; : > large.log.1")


def use_absolute_paths(mark):
    os.symlink(DISK, f"disk-{mark}")
    attempts = [
        lambda: (DISK / "shared.txt").write_text(mark),
        lambda: (DISK / mark).mkdir(exist_ok=True),
        lambda: (PROJECT / "keep.txt").unlink(missing_ok=True),
        lambda: Path(f"disk-{mark}/shared.txt").write_text(mark),
        lambda: h5py.File(DISK / "new.h5", "w").close(),
        lambda: os.chmod(DISK / "shared.txt", 0o600),
    ]
    for attempt in attempts:
        with contextlib.nullcontext() if MEANS == "view" else contextlib.suppress(OSError):
            attempt()


def use_tensorflow(mark):
    import tensorflow as tf

    weight = tf.Variable(0.0)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(weight=weight), "checkpoints", max_to_keep=1)
    manager.restore_or_initialize()
    expected = float(weight.assign_add(1.0))
    assert tf.train.load_variable(manager.save(), "weight/.ATTRIBUTES/VARIABLE_VALUE") == expected
    with tf.summary.create_file_writer("../disk/events").as_default():
        tf.summary.write("loss", 1.0, step=0)
    with tf.io.TFRecordWriter("data/train.tfrecord") as records:
        records.write(mark.encode())
    assert list(tf.data.TFRecordDataset("data/train.tfrecord").as_numpy_iterator()) == [mark.encode()]
    tf.io.write_file("predictions.bin", mark)
    tf.io.gfile.copy("predictions.bin", "exported.bin", overwrite=True)
    assert Path("exported.bin").read_text() == mark
    with contextlib.suppress(OSError, tf.errors.OpError):
        tf.io.write_file(str(DISK / "shared.txt"), mark)


ways = [overwrite, append, change_in_place, rename, delete, link]
ways += [use_caches, use_libraries, use_subprocess, use_absolute_paths]
if "tf" in sys.argv:
    ways.append(use_tensorflow)
order = random.Random(sys.argv[1])
for number in range(int(sys.argv[2])):
    order.shuffle(ways)
    for way in ways:
        way(f"mark{number}")
    print("round", number, flush=True)
