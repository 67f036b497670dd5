"""Where TensorFlow's Python hands native code a path to write."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from ...recording.trials import WriteKind
from ..core.patching import AnyFunction, Patches


class _Writer(NamedTuple):
    module: str  # below `tensorflow`
    name: str  # of a function, or of a class and its method
    position: int  # of the path among the arguments
    keyword: str
    kind: WriteKind
    suffix: str = ""  # makes the name of a written file out of a prefix or a folder


_FILES = "python.lib.io._pywrap_file_io"
_IN_FOLDER = "/file"
_WRITERS = (
    _Writer(_FILES, "CopyFile", 1, "", "overwrite"),
    _Writer(_FILES, "CreateDir", 0, "", "make"),
    _Writer(_FILES, "DeleteFile", 0, "", "remove"),
    _Writer(_FILES, "DeleteRecursively", 0, "", "remove"),
    _Writer(_FILES, "RecursivelyCreateDir", 0, "", "make"),
    _Writer(_FILES, "RenameFile", 0, "", "move"),
    _Writer(_FILES, "RenameFile", 1, "", "replace"),
    _Writer("python.lib.io.tf_record", "TFRecordWriter.__init__", 1, "path", "overwrite"),
    _Writer("python.ops.gen_io_ops", "save_v2", 0, "prefix", "replace", ".index"),
    _Writer("python.checkpoint.checkpoint", "TrackableSaver.save", 1, "file_prefix", "replace", ".index"),
    _Writer("python.training.saver", "Saver.save", 2, "save_path", "replace", ".index"),
    _Writer("python.ops.gen_summary_ops", "create_summary_file_writer", 1, "logdir", "replace", _IN_FOLDER),
    _Writer("python.summary.writer.event_file_writer", "EventFileWriter.__init__", 1, "logdir", "replace", _IN_FOLDER),
    _Writer("python.profiler.profiler_v2", "start", 0, "logdir", "replace", _IN_FOLDER),
    _Writer("python.data.ops.dataset_ops", "DatasetV2.cache", 1, "filename", "replace", ".index"),
    _Writer("python.data.ops.dataset_ops", "DatasetV2.save", 1, "path", "replace", _IN_FOLDER),
    _Writer("python.data.ops.dataset_ops", "DatasetV2.snapshot", 1, "path", "replace", _IN_FOLDER),
)


def before_write(patches: Patches, listener: Callable[[WriteKind, str], None]) -> None:
    """What `listener` raises reaches the program."""
    import tensorflow as tf

    def hook(writer: _Writer) -> None:
        def on_call(*args: Any, **kwargs: Any) -> None:
            path = _text_of(args[writer.position] if writer.position < len(args) else kwargs.get(writer.keyword))
            if path:
                listener(writer.kind, path + writer.suffix if "://" not in path else path)

        owner: Any = importlib.import_module(f"tensorflow.{writer.module}")
        *classes, name = writer.name.split(".")
        patches.before(getattr(owner, classes[0]) if classes else owner, name, on_call)

    def on_open(path: Any, mode: Any) -> None:
        listener("append" if "a" in os.fsdecode(mode) else "overwrite", os.fsdecode(path))

    def checked(path: Any) -> Any:
        listener("overwrite", os.fsdecode(path))
        return path

    def checking(original: AnyFunction) -> AnyFunction:
        def write_file(filename: Any, *args: Any, **kwargs: Any) -> Any:
            if known := _text_of(filename):
                checked(known)
            elif tf.is_tensor(filename):  # a graph computes the name as it runs, as one for each example may be
                filename = tf.reshape(tf.numpy_function(checked, [filename], tf.string), [])
            return original(filename, *args, **kwargs)

        return write_file

    patches.wrap(tf.io, "write_file", checking)
    patches.wrap(tf.compat.v1.io, "write_file", checking)
    patches.before(importlib.import_module(f"tensorflow.{_FILES}"), "WritableFile", on_open)
    for writer in _WRITERS:
        hook(writer)


def _text_of(path: Any) -> str:
    import tensorflow as tf

    if isinstance(path, tf.Tensor):
        value = tf.get_static_value(path)
        path = value.item() if getattr(value, "shape", None) == () else value
    return os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
