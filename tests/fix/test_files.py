"""How the files of trials are compared. No TensorFlow."""

from pathlib import Path

import pytest

from tfdoctor.fix.proof import files


def written(folder, contents):
    folder.mkdir()
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return {Path("/project", name): folder / name for name in contents}


@pytest.mark.parametrize(
    ("original", "again", "patched", "expected"),
    [
        ({"a": b"loss 0.5 in 3.1 s"}, {"a": b"loss 0.5 in 3.2 s"}, {"a": b"loss 0.5 in 0.1 s"}, ""),
        ({"a": b"loss 0.5"}, {"a": b"loss 0.5"}, {"a": b"loss 0.7"}, "something else"),
        ({"a": b"\0one"}, {"a": b"\0one"}, {"a": b"\0two"}, "something else"),
        ({"events.11": b"\0one"}, {"events.12": b"\0two"}, {"events.13": b"\0six"}, ""),
        ({"events.11": b"\0one"}, {"events.12": b"\0two"}, {"events.13": b"\0"}, "something else"),
        ({"best-3": b""}, {"best-3": b""}, {"best-4": b""}, "no longer writes"),
        ({}, {}, {"a": b""}, "now writes"),
        ({"tmpab": b""}, {"tmpcd": b""}, {"tmpef": b""}, ""),
    ],
)
def test_files_are_compared(tmp_path, original, again, patched, expected):
    runs = [written(tmp_path / str(number), contents) for number, contents in enumerate((original, again, patched))]
    found = files.difference(*runs, rounding=0.0, is_cut_short=False)
    assert expected in found and bool(found) == bool(expected)
