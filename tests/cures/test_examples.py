import re
from pathlib import Path

import pytest

from tfdoctor.policy import TIME_RULES

pytestmark = pytest.mark.tensorflow

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_without_warnings(project, name, *arguments):
    gate = ["--fail-on", "warning", "--ignore", ",".join(TIME_RULES)]  # those depend on the machine's load
    result = project.tfdoctor("xla", "--device", "gpu", *gate, str(EXAMPLES / name), *arguments)
    assert result.returncode == 0, result.stderr
    return result


def test_standard_errors(project):
    output = run_without_warnings(project, "standard_errors.py").stdout
    estimate, error = map(float, re.search(r"intercept: (\S+) \+/- \[(\S+)\]", output).groups())
    assert error == pytest.approx(0.7 / 500**0.5, rel=0.15)
    assert abs(estimate - 3) < 3 * error


def test_pettingzoo(project):
    pytest.importorskip("mpe2", reason="mpe2 is not installed; `make test-agents` runs this")
    assert run_without_warnings(project, "pettingzoo_tag.py", "--episodes", "3").stdout.count("prey") == 3


def test_dqn_solves_the_cart_pole_and_draws_its_curve(project):
    pytest.importorskip("tf_agents", reason="TF-Agents is not installed; `make test-oldest test-agents` runs this")
    result = run_without_warnings(project, "dqn_cartpole.py")
    assert float(re.search(r"Mean return (\S+)", result.stdout)[1]) >= 195
    assert "compiled  TrainingLoop." in result.stderr
    assert (project.folder / "dqn_cartpole.png").read_bytes().startswith(b"\x89PNG")
