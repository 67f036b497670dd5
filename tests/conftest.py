import functools
import itertools
import os

import hypothesis
import pytest
import support
from replica_host import Host

from tfdoctor.observe.probe_table import TRACING

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
hypothesis.settings.load_profile("seeded")

# These weigh the heap of the test process itself, in which TensorFlow frees what earlier tests left at any moment.
WEIGHING = ("tests/memory/test_programs.py", "tests/memory/test_cures.py", "tests/integrations/test_python_api.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """So they run first, in one fresh process."""
    items.sort(key=lambda item: not item.nodeid.startswith(WEIGHING))
    for item in items:
        if item.nodeid.startswith(WEIGHING):
            item.add_marker(pytest.mark.xdist_group("heap"))


@pytest.fixture
def project(tmp_path):
    """A scratch folder in which to write programs and run the real command line."""
    return support.Project(tmp_path)


@pytest.fixture
def observe(tmp_path):
    """Runs a program's source in this process under real probes, which saves importing TensorFlow for each test."""
    # Source is cached by its path, so each further program of a test gets a folder of its own.
    folders = itertools.chain([tmp_path], (tmp_path / str(number) for number in itertools.count(2)))

    def run(source, **options):
        folder = next(folders)
        folder.mkdir(exist_ok=True)
        return support.observe(folder / "program.py", source, **options)

    return run


@pytest.fixture
def observe_tracing(observe):
    """With the tracing probes alone, on a clock that no pause moves."""
    return functools.partial(observe, probes=TRACING, clock=support.counting_clock())


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    """Like `observe`, in a process that has two devices."""
    host = Host(tmp_path_factory.mktemp("replicas"))
    yield host
    host.close()
