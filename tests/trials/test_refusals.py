"""What a trial cannot divert is refused and named, and can be allowed."""

import errno
import os
import socket
import sys
import uuid
from pathlib import Path

import pytest

from tfdoctor.launch.trial.place import LARGEST_COPY

MIRRORS = ["mirror", "landlock", "hooks"]

# No file system has this scheme, so nothing is sent anywhere even if a write gets through.
TO_A_BUCKET = """
import tensorflow as tf

url = "madeup://key:madeUpSecret@bucket/run"
checkpoint = tf.train.Checkpoint(weight=tf.Variable(1.0))

@tf.function
def write_in_graph(name):
    tf.io.write_file(name + ".png", "text")

for write in (
    lambda: checkpoint.write(url),
    lambda: tf.saved_model.save(checkpoint, url),
    lambda: tf.summary.create_file_writer(url),
    lambda: tf.io.write_file(tf.constant(url), "text"),
    tf.function(lambda: tf.io.write_file(url, "text")),
    lambda: write_in_graph(tf.constant(url)),
    lambda: tf.io.TFRecordWriter(url),
    lambda: tf.io.gfile.GFile(url, "w").write("text"),
    lambda: tf.io.gfile.copy(__file__, url),
    lambda: tf.io.gfile.rmtree(url),
    lambda: tf.data.Dataset.range(2).save(url),
    lambda: tf.data.Dataset.range(2).cache(url),
    lambda: tf.io.gfile.makedirs("madeup://allowed/run"),
    lambda: tf.io.gfile.GFile(url).read(),
):
    try:
        write()
    except Exception as error:
        print("refused" if "tfdoctor refused" in str(error) else "tried")
write_in_graph(tf.constant("ram://memory/file"))
checkpoint.save(url)
"""


@pytest.mark.parametrize("machine", MIRRORS, indirect=True)
def test_a_write_by_absolute_path_is_named_and_is_not_the_programs_failure(machine):
    model = machine.write("../disk/model.bin", "trained").resolve()
    machine.write("train.py", f"open({str(model)!r}, 'w').write('new')")
    done = machine.trial("train.py")
    assert done.returncode == 2 and model.read_text() == "trained"
    assert f"--allow-writes {model}" in done.stderr
    assert "it ended after tfdoctor had refused a write" in " ".join(done.stderr.split())
    assert "exited with status" not in done.stderr
    assert machine.trial("--allow-writes", str(model), "train.py").returncode == 0 and model.read_text() == "new"


@pytest.mark.parametrize("machine", ["mirror"], indirect=True)
def test_the_kernel_names_what_another_program_writes(machine):
    machine.write("train.sh", f"echo new > {machine.disk}/events.$$")
    done = machine.trial("sh", "train.sh")
    assert done.returncode == 2 and f"write {machine.disk}/events." in done.stderr
    assert not list(machine.disk.iterdir())
    advice = done.stderr.split()[-2:]
    assert machine.trial(*advice, "sh", "train.sh").returncode == 0 and len(list(machine.disk.iterdir())) == 1


@pytest.mark.parametrize("machine", ["view", "view-nobody", *MIRRORS], indirect=True)
def test_allowed_paths_are_really_written_and_no_others(machine):
    machine.write("logs/old.txt", "old")
    source = "import os, sys\nos.makedirs('new/deep')\nfor name in sys.argv[1:]: open(name, 'a').write('!')"
    machine.write("train.py", source)
    names = ["logs/old.txt", "logs/added.txt", "new/deep/file.txt", "single.txt"]
    options = ["--allow-writes", "logs", "--allow-writes", "new", "--allow-writes", "single.txt"]
    done = machine.trial(*options, "train.py", *names, "other.txt")
    assert done.returncode == 0, done.stderr
    assert [(machine.project / name).read_text() for name in names] == ["old!", "!", "!", "!"]
    assert not (machine.project / "other.txt").exists()


@pytest.mark.parametrize("machine", ["view", *MIRRORS], indirect=True)
def test_a_path_in_an_argument_or_a_variable_is_diverted(machine):
    source = """
import os, sys
for folder in (sys.argv[1], sys.argv[2].partition("=")[2], os.environ["OUTPUT_DIR"]):
    os.makedirs(folder, exist_ok=True)
    open(os.path.join(folder, "model"), "w").close()
print(sys.argv[3])
"""
    machine.write("train.py", source)
    machine.environment["OUTPUT_DIR"] = str(machine.disk)
    done = machine.trial("train.py", f"{machine.disk}/a/b", f"--out={machine.project}/c", "/gpu:0")
    assert (done.returncode, done.stdout) == (0, "/gpu:0\n"), done.stderr
    assert machine.kept(machine.disk / "a/b/model").exists() and not list(machine.disk.iterdir())


@pytest.mark.parametrize("machine", ["view", "mirror", "hooks"], indirect=True)
def test_a_spelt_out_temporary_folder_and_shared_memory_work(machine):
    folder = Path("/tmp", f"logs-{uuid.uuid4().hex}")
    source = f"""
import multiprocessing, os
os.makedirs("{folder}/partial")
open("{folder}/partial/events", "w").close()
os.rename("{folder}/partial", "{folder}/whole")
with multiprocessing.Pool(1) as pool, multiprocessing.Manager() as manager:
    print(pool.apply(abs, [-1]), manager.list())
"""
    machine.write("train.py", source)
    done = machine.trial("train.py")
    assert (done.returncode, done.stdout) == (0, "1 []\n"), done.stderr
    assert machine.kept(folder / "whole/events").exists() and not folder.exists()


@pytest.mark.parametrize("machine", ["view", "mirror", "hooks"], indirect=True)
def test_a_large_file_is_read_and_replaced_but_never_copied(machine):
    data = machine.write("data.bin", "rows")
    os.truncate(data, LARGEST_COPY + 1)
    source = """
print(open("data.bin").read(4))
try:
    open("data.bin", "a")
except OSError:
    open("data.bin", "w").write("new")
"""
    machine.write("train.py", source)
    done = machine.trial("train.py")
    assert (done.returncode, done.stdout) == (0, "rows\n") and "data.bin (it is too large to copy)" in done.stderr
    assert machine.kept(data).read_text() == "new" and data.stat().st_size == LARGEST_COPY + 1


@pytest.mark.parametrize("machine", ["view", "mirror", "hooks"], indirect=True)
def test_no_move_is_half_real(machine):
    source = """
import os, shutil
open("new.tmp", "w").close()
for attempt in (
    lambda: os.rename("out", "out.old"),
    lambda: os.rename("out/model", "model.bak"),
    lambda: os.replace("new.tmp", "out/model"),
    lambda: os.rename("log", "log.1"),
    lambda: os.replace("new.tmp", "log"),
):
    try:
        attempt()
    except OSError as error:
        print(error.errno)
"""
    for name, content in {"train.py": source, "out/model": "trained", "log": "old"}.items():
        machine.write(name, content)
    before = machine.files()
    done = machine.trial("--allow-writes", "out", "--allow-writes", "log", "train.py")
    assert done.stdout.split() == [str(errno.EROFS)] * 5 and machine.files() == before
    assert done.stderr.endswith(f"--allow-writes {machine.project}\n")


@pytest.mark.parametrize("machine", ["view", "mirror"], indirect=True)
def test_a_local_server_can_be_reached(machine):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(machine.disk / "db"))
        server.listen()
        machine.write("train.py", "import socket; socket.socket(socket.AF_UNIX).connect('../disk/db')")
        done = machine.trial("train.py")
    assert done.returncode == 0, done.stderr


@pytest.mark.tensorflow
@pytest.mark.parametrize("machine", ["view"], indirect=True)
def test_a_url_is_refused_and_named_without_its_password(machine):
    machine.write("train.py", TO_A_BUCKET)
    done = machine.trial("--allow-writes", "madeup://allowed/", "--no-live", "train.py")
    assert done.stdout.split() == ["refused"] * 12 + ["tried"] * 2, done.stderr
    own_words = done.stderr[done.stderr.index("\ntfdoctor: ", done.stderr.rindex("Traceback")) :]
    assert done.returncode == 2 and "--allow-writes madeup://bucket" in own_words
    assert "madeUpSecret" not in own_words and "the program failed" not in own_words


@pytest.mark.parametrize("machine", ["view", *MIRRORS], indirect=True)
def test_one_line_says_beforehand_what_is_not_held_back(machine):
    first, second, *_ = machine.trial(sys.executable, "-c", "import sys; print('began', file=sys.stderr)").stderr.split(
        "\n"
    )
    assert "database" in first and second == "began"
    assert ("other programs" in first) == (machine.kind == "hooks")
