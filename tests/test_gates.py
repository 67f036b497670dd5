"""No gate passes on what was not seen. An empty module stands in for TensorFlow, since it starts the observer too."""

import dataclasses
import sys
import types

import pytest
from click.testing import CliRunner
from records import recording, retracing

from tfdoctor.cli import main
from tfdoctor.diagnose import diagnose
from tfdoctor.observe.probes.keras_backend import KERAS_SETTINGS, KerasBackendProbe
from tfdoctor.observe.session import Session
from tfdoctor.recording import files, runs
from tfdoctor.recording.common import Recording
from tfdoctor.recording.memory import Heap, Resident, Series
from tfdoctor.recording.settings import Settings

ENDINGS = {
    "full disk": (
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\nresource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))",
        "its recording could not be written",
        2,
    ),
    "removed folder": ("shutil.rmtree('.tfdoctor')", "was removed or emptied during the run", 2),
    "removed recording": (
        "if not os.fork():\n    os._exit(0)\nos.wait()\n[os.remove(path) for path in glob.glob('.tfdoctor/*/*.jsonl')]",
        "its recording was removed",
        2,
    ),
    "exec": ("os.execvp('true', ['true'])", "exec replaced the program", 0),
    "killed worker": (
        "subprocess.run([sys.executable, '-c', 'import os, tensorflow; os.kill(os.getpid(), 9)'])",
        "it did not end normally",
        0,
    ),
}


def run_with_stand_in(project, code, version="2.20.0"):
    project.write("tensorflow.py", f"__version__ = {version!r}")
    project.write("main.py", f"import glob, os, resource, shutil, signal, subprocess, sys, tensorflow\n{code}")
    done = project.tfdoctor("run", "--fail-on", "error", "--json", "report.json", "main.py")
    return done.returncode, project.json()["not_observed"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_lost_recording_fails_the_gate_and_an_unfinished_one_is_listed(project, ending):
    code, reason, expected_status = ENDINGS[ending]
    status, gaps = run_with_stand_in(project, code)
    assert status == expected_status
    assert [gap for gap in gaps if reason in gap], gaps


@pytest.mark.parametrize("command", ["run", "profile", "xla"])
def test_a_gate_that_observed_no_process_does_not_pass(project, command):
    project.write("tensorflow.py", "__version__ = '2.20.0'")
    project.write("train.sh", "PYTHONPATH=src python -c 'import tensorflow'")
    done = project.tfdoctor(command, "--fail-on", "error", "sh", "train.sh")
    assert done.returncode == 2
    assert "nothing observed" in done.stderr
    assert project.tfdoctor("report", "--fail-on", "error").returncode == 2
    assert project.tfdoctor("report").returncode == 0


def test_a_failed_exec_leaves_the_recording_whole(project):
    status, gaps = run_with_stand_in(project, "try:\n    os.execv('absent', ['absent'])\nexcept OSError:\n    pass")
    assert status == 0
    assert not [gap for gap in gaps if "the end of" in gap]


def test_an_old_tensorflow_is_named_in_place_of_its_symptoms(project):
    _, gaps = run_with_stand_in(project, "", version="2.10.1")
    assert gaps == ["traces and compiled calls: TensorFlow 2.10.1 is too old: tfdoctor needs 2.15 or later"]


def saved_at(occasion, *records):
    whole = recording(*records)
    return files.encode(Recording(dataclasses.replace(whole.process, saved=occasion), whole.records))


@pytest.fixture
def status_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, arguments).exit_code


@pytest.mark.parametrize(("occasion", "strict_status"), [("exit", 0), ("exec", 2), ("running", 2)])
def test_strict_fails_on_any_gap(tmp_path, status_of, occasion, strict_status):
    (tmp_path / f"a{files.SUFFIX}").write_bytes(saved_at(occasion))
    assert status_of("report", "--fail-on", "note", ".") == 0
    assert status_of("report", "--strict", ".") == strict_status
    (tmp_path / "pyproject.toml").write_text("[tool.tfdoctor]\nstrict = true")
    assert status_of("report", ".") == strict_status


def test_strict_check_fails_on_a_file_that_cannot_be_parsed(tmp_path, status_of):
    (tmp_path / "good.py").write_text("x = 1")
    assert status_of("check", "--strict") == 0
    (tmp_path / "bad.py").write_text("def (")
    assert (status_of("check"), status_of("check", "--strict")) == (0, 2)


def test_a_recording_that_is_cut_at_any_line_is_lost(tmp_path, status_of):
    lines = saved_at("exit", *retracing(40, 41)).splitlines(keepends=True)
    for kept in range(1, len(lines) + 1):
        (tmp_path / f"a{files.SUFFIX}").write_bytes(b"".join(lines[:kept]))
        assert status_of("report", "--fail-on", "error", ".") == (0 if kept == len(lines) else 2)
        assert status_of("report", ".") == 0


def test_an_unknown_kind_of_record_is_from_a_newer_tfdoctor(tmp_path):
    (tmp_path / f"a{files.SUFFIX}").write_bytes(files.encode(recording(), b'{"kind": "weather"}\n'))
    (gap,) = diagnose(runs.load([tmp_path])).not_observed
    assert gap.startswith("1 kind of record from a newer tfdoctor: skipped weather")


@pytest.mark.parametrize(("backend", "name"), [("jax", "JAX"), ("torch", "PyTorch"), ("tensorflow", None)])
def test_another_backend_of_keras_is_a_gap(monkeypatch, backend, name):
    module = types.ModuleType(KERAS_SETTINGS)
    module._BACKEND = backend
    monkeypatch.setitem(sys.modules, KERAS_SETTINGS, module)
    gaps = diagnose(runs.Job((Session(Settings(), [KerasBackendProbe]).snapshot(),))).not_observed
    assert list(gaps) == (
        [f"Keras's models: Keras runs on {name} here, and tfdoctor sees only TensorFlow"] if name else []
    )


def test_memory_that_could_not_be_measured_is_a_gap():
    zeros = Series((0.0, 5.0), (0, 0))
    heap = Heap(False, zeros, zeros, zeros, zeros, zeros)
    (gap,) = diagnose(runs.Job((recording(heap),))).not_observed
    assert gap.startswith("memory growth: the process's memory could not be measured")
    resident = Resident(Series((0.0, 5.0), (1e8, 1e8)), 10**9)
    assert not diagnose(runs.Job((recording(heap, resident),))).not_observed
