"""In a trial, the program finds its files as it does under plain Python."""

import os
import sys

import pytest

from tfdoctor.launch.trial import mirror

LOOKING = """\
import glob, os, shutil, socket, tarfile, tempfile
from pathlib import Path

def show(folder):
    print(sum(len(names) for _, _, names in os.walk(folder)), len(list(Path(folder).rglob("*.jpg"))))

# Each write opens a part of the mirror.
for write in ("../disk/data/cats/index.txt", "../disk/data/index.txt", "many/index.txt"):
    show("../disk/data"), show("many")
    Path(write).resolve().write_text("index")
Path(__file__).resolve().with_name("beside.txt").write_text("")
Path(os.environ["LOG_FILE"]).write_text("new")

print(max(glob.glob("runs/*"), key=os.path.getmtime), max(glob.glob("runs/a/*"), key=os.path.getctime))
with open("runs/a/log", "a") as log:
    os.rename("runs/a/", "runs/done/")
    log.write("more")
print(Path("runs/done/log").read_text(), os.path.islink("latest"))

shutil.rmtree("many")
os.rename("../disk/data/", "../disk/old/")
shutil.copytree(".", "../disk/snapshot", symlinks=True)
print(sorted(set(os.listdir("../disk/snapshot")) - {".tfdoctor"}))
with tempfile.TemporaryFile() as file, tarfile.open(fileobj=file, mode="w") as archive:
    archive.add("../disk/old")
    print(sorted((member.name, member.type) for member in archive.getmembers()))
socket.socket(socket.AF_UNIX).bind("../home/socket")
"""


@pytest.mark.parametrize("machine", ["view", "mirror"], indirect=True)
def test_it_sees_what_plain_python_sees(machine):
    machine.write("../disk/code/look.py", LOOKING)
    for name in ("../disk/data/cats/1.jpg", "../disk/data/dogs/1.jpg", "runs/b/log", "runs/a/log", "runs/a/epoch-9"):
        machine.write(name, "old")
    first = machine.write("many/cats/0.jpg", "")
    for number in range(1, mirror.MOST_OPENED_ENTRIES + 1):
        os.link(first, first.with_name(f"{number}.jpg"))
    os.utime(machine.project / "runs/b", (1, 1))
    (machine.project / "latest").symlink_to("runs/b")
    machine.environment["LOG_FILE"] = str(machine.write("../home/log", "old").resolve())
    machine.write("runs/a/epoch-10", "old")

    before = machine.files()
    trial = machine.trial("../disk/code/look.py")
    assert trial.returncode == 0 and machine.files() == before, trial.stderr
    plain = machine.run(sys.executable, "../disk/code/look.py")
    assert trial.stdout == plain.stdout and "10001 10001" in plain.stdout
