"""Output folders are for their owner alone."""

import os
import stat
import sys

import pytest

from tfdoctor.recording import runs

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(params=[0o000, 0o022, 0o277])
def umask(request, tmp_path):
    previous = os.umask(request.param)
    yield
    os.umask(previous)


def test_new_folders_are_private_whatever_the_umask(tmp_path, umask):
    folder = runs.create(tmp_path / "output")
    assert mode_of(folder) == mode_of(folder.parent) == 0o700


@pytest.mark.parametrize(("name", "mode"), [(runs.DEFAULT_OUTPUT, 0o700), (runs.DEFAULT_OUTPUT.with_name("my"), 0o755)])
def test_of_the_folders_that_exist_only_the_default_one_is_tightened(tmp_path, monkeypatch, name, mode):
    monkeypatch.chdir(tmp_path)
    name.mkdir()
    name.chmod(0o755)
    assert mode_of(runs.create(name)) == 0o700
    assert mode_of(name) == mode


def test_a_folder_behind_a_link_of_the_default_name_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(0o755)
    runs.DEFAULT_OUTPUT.symlink_to(shared)
    runs.create(runs.DEFAULT_OUTPUT)
    assert mode_of(shared) == 0o755


def test_folders_that_the_program_deleted_come_back_private(project):
    project.tfdoctor("run", "sh", "-c", "umask 022; rm -r .tfdoctor; python -c pass")
    (folder,) = (project.folder / ".tfdoctor").iterdir()
    assert mode_of(folder) == mode_of(folder.parent) == 0o700
