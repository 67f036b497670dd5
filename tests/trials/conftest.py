import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import machines
import pytest
from support import TFDOCTOR, TIMEOUT

WHICH_MEANS = """
import pathlib, tempfile
from tfdoctor.launch.trial import Trials
with tempfile.TemporaryDirectory() as folder:
    trials = Trials(pathlib.Path(folder))
kernel = "view" if trials.has_view else "mirror"
print(kernel if trials.hears_kernel else "landlock" if trials.has_landlock else "hooks")
"""


class Machine:
    """A home folder, a project and a second disk, on a machine that gives trials one kind of means."""

    def __init__(self, top, kind, user):
        self.top, self.kind, self.user = top, kind, user
        self.project, self.home, self.disk = top / "project", top / "home", top / "disk"
        for folder in (self.project, self.home, self.disk, top / "tmp"):
            folder.mkdir()
        self.environment = {
            **os.environ,
            "HOME": str(self.home),
            "TMPDIR": str(top / "tmp"),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        }

    def write(self, name, content):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def start(self, *command, **options):
        if self.user == "other":
            subprocess.run(["chown", "-hR", f"{machines.NOBODY}:{machines.NOBODY}", self.top], check=True)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        words = [*machines.prefix(self.kind, self.user), *command]
        return subprocess.Popen(words, cwd=self.project, env=self.environment, **{**pipes, **options})

    def run(self, *command):
        with self.start(*command) as process:
            output, errors = process.communicate(timeout=TIMEOUT)
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def trial(self, *arguments):
        return self.run(*TFDOCTOR, "run", "--max-seconds", "200", *arguments)

    def files(self):
        """All that is the user's: each name, with its mode and its target, or its time and its bytes."""
        found = {}
        for top in (self.project, self.home, self.disk):
            for folder, subfolders, names in os.walk(top):
                subfolders[:] = [name for name in subfolders if name != ".tfdoctor"]
                for path in (Path(folder, name) for name in (*subfolders, *names)):
                    status = path.lstat()
                    if path.is_symlink() or path.is_dir():
                        found[path] = (status.st_mode, path.is_symlink() and os.readlink(path))
                    else:
                        found[path] = (status.st_mode, status.st_mtime_ns, path.read_bytes())
        return found

    def kept(self, path):
        (run,) = self.project.glob(".tfdoctor/run-*")
        return Path(f"{run}/files{path}")


@pytest.fixture(scope="session")
def means_given():
    return {}


@pytest.fixture
def machine(request, means_given):
    """The parameter is a kind from `machines.DENIED`, or one with "-nobody" after it."""
    kind, _, nobody = request.param.partition("-")
    # Whoever is not root runs all the other tests without privilege.
    if nobody and (os.geteuid() or subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode):
        pytest.skip("only root can become another user")
    top = Path(tempfile.mkdtemp()).resolve()  # pytest's own folders are closed to other users
    try:
        made = Machine(top, kind, "other" if nobody else "same")
        if request.param not in means_given:
            asked = made.run(sys.executable, "-c", WHICH_MEANS)
            assert asked.returncode == 0, asked.stderr
            means_given[request.param] = asked.stdout.strip()
        if means_given[request.param] != kind:
            pytest.skip(f"this machine gives trials {means_given[request.param]}, and not {kind}")
        yield made
    finally:
        shutil.rmtree(top)
