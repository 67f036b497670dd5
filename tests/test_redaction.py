"""What is taken out of records, by default and with `--no-values`."""

import dataclasses
import linecache
import typing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import RATE, SITE, STEP, line, recording, retracing

from tfdoctor.diagnose import findings_in
from tfdoctor.recording import files
from tfdoctor.recording.common import Gap, Process, Recording, Site
from tfdoctor.recording.kinds import KINDS
from tfdoctor.recording.memory import Holder, Series
from tfdoctor.recording.redaction import Redactor, declarations, redacted
from tfdoctor.recording.settings import Settings
from tfdoctor.recording.xla import Readiness


def dataclasses_in(hint):
    inner = typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        yield hint
        inner = typing.get_type_hints(hint).values()
    for each in inner:
        yield from dataclasses_in(each)


def test_every_text_field_is_declared():
    kinds = {kind for record in KINDS.values() for kind in dataclasses_in(record)}
    undeclared = [(kind.__name__, name) for kind in kinds for name, text in declarations(kind).items() if text is str]
    assert undeclared == [], "declare each as one of the kinds of text in recording/text.py"


def test_an_undeclared_field_is_hidden():
    careless = dataclasses.make_dataclass("Careless", [("note", str), ("notes", tuple[str, ...])])
    assert Redactor().redact(careless("secret", ("secret",))) == careless("<hidden>", ("<hidden>",))


def hidden_expression(expression, source):
    holder = Holder(expression, "", "list", Series(), fed=line(3, source))
    return redacted(recording(holder), no_values=True).records[0].expression


def test_what_the_source_spells_stays():
    assert hidden_expression('log.history["loss"]', 'log.history["loss"].append(x)') == 'log.history["loss"]'


@given(st.text("\"'[]().\\\n a_é", max_size=4), st.sampled_from(['store["{}"]', "store['{}']", "store.{}"]))
def test_no_key_or_attribute_from_the_data_stays_however_it_is_written(noise, form):
    expression = form.format(f"{noise}SECRET{noise}")
    assert "SECRET" not in hidden_expression(expression, "store[key].append(x)")


@pytest.mark.tensorflow
def test_a_key_that_changes_now_and_then_is_a_value(observe):
    observed = observe(
        """
        total = tf.function(lambda batch: tf.add_n([tf.reduce_sum(rows) for rows in batch.values()]))
        for step in range(25):
            total({"SEC" + f"RET_customer{step // 9}": tf.ones(step + 1)})
        """,
        settings=Settings(no_values=True),
    )
    assert observed.loud
    assert b"SECRET" not in files.encode(observed.recording)


def default_expression(expression, source="store[key].append(x)"):
    holder = Holder(expression, "", "list", Series(), fed=line(3, source))
    return redacted(recording(holder)).records[0].expression


@pytest.mark.parametrize(
    "expression",
    ["inputs[12].observation", "dense_1/kernel:0", 'model.get_layer("dense_1").log', "the dataset's elements"],
)
def test_by_default_names_and_numbers_stay(expression):
    assert default_expression(expression) == expression


@pytest.mark.parametrize(
    ("source", "is_key"),
    [
        ('x = batch["image"]', True),
        ("x = batch.get('image')", True),
        ('step({"label": y,  # a comment\n "image": x})', True),
        ("step(dict(image=x))", True),
        ('password = "image"', False),
        ('connect({"password": "image"})', False),
        ('if user in ["image"]:', False),
        ('for user in "other", "image":', False),
        ("image = 1", False),
    ],
)
def test_a_key_stays_only_if_the_source_spells_it_as_a_key(source, is_key):
    expected = 'batch["image"][12]' if is_key else 'batch["<str of length 5>"][12]'
    assert default_expression('batch["image"][12]', source) == expected


def test_hidden_keys_stay_apart_and_keep_their_stand_ins():
    holders = [Holder(f'log["{key}"]', "", "list", Series()) for key in ("alice", "carol", "alice")]
    first, second, third = (holder.expression for holder in redacted(recording(*holders)).records)
    assert first == third == 'log["<str of length 5>"]'
    assert second == 'log["<str of length 5, no. 2>"]'


NOISE = st.text("\"'[](),.\\\n a_é", max_size=5)


@given(NOISE, NOISE, st.sampled_from(['store["{}"]', "store['{}']", "store['{}...]['SECRET']", "store[(1, b'{}')]"]))
def test_by_default_no_key_from_the_data_stays_however_it_is_written(before, after, form):
    assert "SECRET" not in default_expression(form.format(f"{before}SECRET{after}"))


def default_samples(*samples):
    change = dataclasses.replace(RATE, samples=samples)
    return redacted(recording(*retracing(40, 41, change=change))).records[0].changes[0].samples


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("0.25", "0.25"),
        ("[1, <Tensor>]", "[1, <Tensor>]"),
        (r"'it\'s\x00'", "<str of length 5>"),
        ("b'abc'", "<bytes of length 3>"),
        ("'SECRET...", "<hidden>"),
        ("[7, 'aaa..., 'SECRET']", "[7, <hidden>]"),
        ("keys ['aaa..., ', step']", "keys [<hidden>]"),
        ("keys ['SECRET']", 'keys ["<str of length 6>"]'),
    ],
)
def test_the_samples_of_an_older_recording(stored, shown):
    assert default_samples(stored) == (shown,)


def test_strings_of_one_length_from_two_lines_still_count_as_different():
    records = []
    for number, samples in ((20, ("'aa'", "'bb'")), (21, ("'bb'", "'cc'"))):
        change = dataclasses.replace(RATE, detail="str", samples=samples)
        records += retracing(20, 21, change=change, site=Site((line(number),)))
    (finding,) = findings_in(redacted(recording(*records)))
    assert finding.cause.count("<str of length 2>") == 3


def test_the_arguments_and_messages_of_an_older_recording_go():
    remark = "it could not be copied for a trial compile (SECRET)"
    records = Gap("x", "y", quote="SECRET"), Readiness(STEP, SITE, "undecided", (remark,), "SECRET")
    stored = Recording(Process(command=("train.py", "--token", "SECRET")), records)
    assert b"SECRET" not in files.encode(redacted(stored))


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.rglob(f"*{files.SUFFIX}")), ids=lambda path: path.name)
def test_a_stored_recording_gives_the_same_findings_without_its_strings(path):
    stored = files.read(path)
    before, after = (
        [(finding.rule, finding.severity, finding.location, finding.subject) for finding in findings_in(version)]
        for version in (stored, redacted(stored))
    )
    assert before == after


def test_a_notebooks_cell_spells_keys_too(monkeypatch):
    cell = line(3)
    monkeypatch.setitem(linecache.cache, cell.file, (0, None, ['x = batch["image"]\n'], cell.file))
    assert default_expression('batch["image"]') == 'batch["image"]'
