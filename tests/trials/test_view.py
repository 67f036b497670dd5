"""A view is laid over folders that other programs make and remove meanwhile."""

import os
import sys

import pytest

from tfdoctor.launch.trial import Trials, view


@pytest.mark.parametrize("is_removed_late", [False, True])
def test_a_folder_that_vanishes_does_not_stop_the_trial(tmp_path, monkeypatch, is_removed_late):
    run, passing = tmp_path / "run", tmp_path / "passing"
    run.mkdir()
    monkeypatch.chdir(tmp_path)
    trials = Trials(run)
    if not trials.has_view:
        pytest.skip("this machine has no view")
    coverable = view._coverable

    def with_passing_folder(folder, mounts):
        yield from coverable(folder, mounts)
        if folder == "/":
            yield str(passing)

    monkeypatch.setattr(view, "_coverable", with_passing_folder)
    if is_removed_late:
        passing.mkdir()
    with trials.trial(run) as trial:
        if is_removed_late:
            passing.rmdir()
        assert trial.start([sys.executable, "-c", "open('result', 'w')"], os.environ).wait() == 0
    assert not (tmp_path / "result").exists()
