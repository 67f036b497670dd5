"""No patch that is free of doubts changes what a longer run computes.

Each program is made of some state, a way to get at it, and a way to change it once the proving run is over.
"""

import itertools
import random
import textwrap

import patches
import pytest
import slow_programs

from tfdoctor.fix.refusal import Refusal

pytestmark = pytest.mark.tensorflow

# What sets it up, what the traced code reads, and ways to change it that have it as `it`.
STATES = [
    ("state = [2.0, 3.0]", "state[0]", ["heapq.heappush(it, 1.0)", "bisect.insort(it, 1.0)", "it *= 0; it += [7.0]"]),
    ("state = [2.0, 3.0]", "sum(state)", ["list.append(it, 1.0)", "push = it.append; push(1.0)", "it.__imul__(2)"]),
    ("state = {'a': 2.0}", "state['a']", ["operator.setitem(it, 'a', 3.0)", "it |= {'a': 3.0}"]),
    ("state = {'a': [2.0]}", "state['a'][0]", ["heapq.heappush(dict(it)['a'], 1.0)", "[*it.values()][0][0] = 3.0"]),
    (
        "state = ([2.0], 1)",
        "state[0][0]",
        ["first, _ = it; first[0] = 3.0", "list(map(list.reverse, it[:1])); it[0][0] = 1."],
    ),
    ("state = np.ones(1, 'f')", "state", ["np.add.at(it, 0, 1)", "np.add(it, 1, it)", "it.T[:] = 3", "it[:1].fill(3)"]),
    ("state = np.ones(2, 'f'); view = state[:1]", "view", ["it += 1", "np.asarray(it).flat[0] = 3"]),
    ("state = collections.deque([2.0, 3.0])", "state[0]", ["it.rotate()"]),
    ("state = collections.Counter(a=2)", "state['a']", ["it.subtract('a')"]),
    ("state = io.StringIO('a')", "len(state.getvalue())", ["it.write('abc')"]),
    (
        "state = configparser.ConfigParser({'a': '2'})",
        "state.getfloat('DEFAULT', 'a')",
        ["it.set('DEFAULT', 'a', '3')"],
    ),
    (
        "state = argparse.Namespace(gain=2.0); parser = argparse.ArgumentParser()\n"
        "parser.add_argument('--gain', type=float)",
        "state.gain",
        ["parser.parse_args(['--gain', '3'], it)", "it.__init__(gain=3.0)", "it.__dict__['gain'] = 3.0"],
    ),
    (
        "class Box:\n def __init__(self, gain): self.gain = gain\nstate = Box(2.0)",
        "state.gain",
        ["it.__init__(3.0)", "mock.patch.object(it, 'gain', 3.0).start()", "object.__setattr__(it, 'gain', 3.0)"],
    ),
    (
        "def make(items): return (lambda: items[0]), items\nread, state = make([2.0])",
        "read()",
        ["heapq.heappush(it, 1.0)"],
    ),
    ("state = keras.layers.Rescaling(2.0)", "state(x)", ["it.scale = 3.0", "vars(it).update(scale=3.0)"]),
    (
        "state = keras.Sequential([keras.Input([]), keras.layers.Rescaling(2.0)])",
        "state(x)",
        ["it.add(keras.layers.Rescaling(3.0))", "it.get_layer(index=0).scale = 3.0"],
    ),
    ("state = [2.0]; layer = keras.layers.Lambda(lambda x: x * state[0])", "layer(x)", ["heapq.heappush(it, 1.0)"]),
    (
        "state = 2.0",
        "state",
        ["globals()['state'] = 3.0", "exec('global state; state = 3.0', scale.python_function.__globals__)"],
    ),
    ("def state(): return 2.0", "state()", ["it.__code__ = (lambda: 3.0).__code__"]),
    ("def state(gain=[2.0]): return gain[0]", "state()", ["it.__defaults__[0][0] = 3.0"]),
    ("state = contextvars.ContextVar('gain', default=2.0)", "state.get()", ["it.set(3.0)"]),
    ("state = None", "decimal.getcontext().prec", ["stack.enter_context(decimal.localcontext()).prec = 3"]),
    (
        "state = None",
        "len(os.environ.get('LATE', 'a'))",
        ["stack.enter_context(mock.patch.dict(os.environ, LATE='abc'))"],
    ),
    (
        "state = keras.losses.BinaryCrossentropy()",
        "state(x, x * 0)",
        ["stack.callback(keras.backend.set_epsilon, 1e-7); keras.backend.set_epsilon(0.1)"],
    ),
]
# What comes before the loop, and the late statement, which runs `change` with the state as `it`.
ROUTES = [
    ("", "it = state; {change}"),
    ("def alter(it): {change}", "alter(state)"),
    ("def alter(*all): it = all[0]; {change}", "alter(state)"),
    ("holder = {{'key': [state]}}", "it = holder['key'][0]; {change}"),
    ("holder = []; holder.append(state)", "for it in holder: {change}"),
    ("def get(): return state", "it = get(); {change}"),
    ("def later(it):\n def alter(it=it): {change}\n return alter\nhooks = [later(state)]", "hooks[0]()"),
    (
        "class Owner:\n def __init__(self, held): self.held = held\n def alter(self): it = self.held; {change}\n"
        "owner = Owner(state)",
        "owner.alter()",
    ),
    ("@contextlib.contextmanager\ndef altered(it):\n {change}\n yield", "stack.enter_context(altered(state))"),
    ("def phases(it):\n yield\n {change}\n yield\nphase = phases(state); next(phase)", "next(phase)"),
    ("def alter(it): {change}\nbound = functools.partial(alter, state)", "bound()"),
]
MODULES = "argparse bisect collections configparser contextlib contextvars decimal functools heapq io operator os"
PROGRAM = """\
import {modules}
from unittest import mock
{start}

@tf.function
def scale(x, rate):
    return x * {read} * rate

{route}
def run(step, stack=None):
    if step == 50:
{late}
    return scale(tf.ones([1]), 1 / (1 + step))

result = [run(step) for step in range(9)]
"""
# The same for code that runs eagerly: a step to decorate, and the body of a loop to lift out.
EAGER_PROGRAMS = [
    PROGRAM.replace("@tf.function\ndef scale(x, rate):", "def scale(x, rate):  # slow"),
    """\
import {modules}
from unittest import mock
{start}

{route}
result, stack = [], None
for step in range(9):  # slow
    if step == 50:
{late}
    x = tf.constant([1.0][:step + 1])
    y = tf.identity(x * {read})
    result.append(y)
""",
]


def program(start, read, route, change, template=PROGRAM):
    before, late = (part.format(change=change) for part in route)
    modules = ", ".join(MODULES.split())
    return template.format(modules=modules, start=start, read=read, route=before, late=textwrap.indent(late, " " * 8))


def later(observed):
    with observed.namespace["contextlib"].ExitStack() as stack:
        return observed.namespace["run"](50, stack).numpy()


def generated(seed):
    """Every change of every state, each by a route of its own."""
    choose = random.Random(seed).choice
    for start, read, changes in STATES:
        for change in changes:
            yield start, read, ROUTES[0] if "stack" in change else choose(ROUTES), change


@pytest.mark.parametrize(("start", "read", "route", "change"), list(generated(seed=0)), ids=itertools.count())
def test_state_that_changes_after_the_run_is_never_called_safe(tmp_path, start, read, route, change):
    original = patches.observe(tmp_path / "original.py", program(start, read, route, change))
    assert patches.objection(original)
    frozen = original.namespace["result"][0].numpy() / 51
    assert later(original) != pytest.approx(frozen), "the change has no effect, so this case shows nothing"


@pytest.mark.parametrize(("number", "parts"), list(enumerate(generated(seed=1))), ids=itertools.count())
def test_nor_is_it_for_eager_code_that_is_compiled(tmp_path, number, parts):
    source = program(*parts, template=EAGER_PROGRAMS[number % 2]).replace("1 / (1 + step)", "0.5")
    try:
        proposal = slow_programs.reviewed(tmp_path, source)
    except Refusal:
        return
    compiled = patches.patched(proposal).partition("@tf.function")[2].partition("\n\n")[0]
    assert proposal.doubts or parts[1] not in compiled


@pytest.mark.parametrize("template", EAGER_PROGRAMS, ids=["decorated", "lifted"])
@pytest.mark.parametrize("number", [0, 3, 5])
def test_eager_code_that_only_reads_state_has_no_doubt(tmp_path, number, template):
    start, read, _ = STATES[number]
    proposal = slow_programs.reviewed(tmp_path, program(start, read, ROUTES[number], "repr(it)", template))
    assert not proposal.doubts and read in patches.patched(proposal).partition("@tf.function")[2].partition("\n\n")[0]


@pytest.mark.parametrize("number", range(len(ROUTES) - 3))
def test_state_that_is_only_read_has_no_doubt(tmp_path, number):
    start, read, _ = STATES[[0, 2, 3, 4, 5, 12, 13, 15][number]]
    original = patches.observe(tmp_path / "original.py", program(start, read, ROUTES[number], "repr(it)"))
    (proposal,) = patches.proposals(original)
    assert not proposal.doubts
    patched = patches.observe(tmp_path / "patched.py", patches.patched(proposal))
    assert later(patched) == pytest.approx(later(original))
