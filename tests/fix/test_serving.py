"""Patched source reaches the program however it is started, and the files stay as they are."""

import sys

import pytest

from tfdoctor.fix.proof.program_run import ProgramRun, serve
from tfdoctor.launch.captured import run_captured
from tfdoctor.launch.trial import Trials
from tfdoctor.recording.settings import Settings

MAIN = """
import inspect, multiprocessing, sys
import helper

def word():
    return "old"

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(word(), helper.WORD, pool.apply(word), inspect.getsource(word).split()[-1], sys.argv[1:])
    sys.exit(3)
"""


def run_program(command, folder, contents):
    serve(folder, contents)
    captured = run_captured(command, folder, Settings(), Trials(folder), errors_apart=True)
    return ProgramRun(captured, captured.job(), Settings())


@pytest.mark.parametrize("start", [["main.py"], ["-m", "main"]])
def test_a_script_its_modules_and_its_workers_get_the_patch(project, monkeypatch, start):
    monkeypatch.chdir(project.folder)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    paths = [project.write("main.py", MAIN), project.write("helper.py", 'WORD = "old"\n')]
    command = [sys.executable, *start, "x"]
    original = project.run(*command).stdout  # leaves bytecode behind
    served = {path: path.read_bytes().replace(b"old", b"new") for path in paths}
    run = run_program(command, project.folder / "run", served)
    assert run.printed == original.replace("old", "new") == "new new new \"new\" ['x']\n"
    assert (run.captured.status, run.unserved) == (3, [])
    assert project.run(*command).stdout == original


@pytest.mark.tensorflow
def test_autograph_compiles_the_patched_text(project):
    source = "import tensorflow as tf\n@tf.function\ndef word():\n    return 'old'\nprint(word().numpy())\n"
    path = project.write("main.py", source)
    patched = source.replace("old", "new").replace("@tf", "def moved_it():\n    pass\n@tf")
    run = run_program([sys.executable, str(path)], project.folder / "run", {path: patched.encode()})
    assert run.printed == "b'new'\n"


def test_source_that_the_program_reads_itself_is_known_to_be_unserved(project):
    path = project.write("plugin.py", "print('old')")
    command = [sys.executable, "-c", f"exec(open({str(path)!r}).read())"]
    run = run_program(command, project.folder / "run", {path: b"print('new')"})
    assert run.unserved == [path]
