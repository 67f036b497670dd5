"""Gives eager code and the functions that a patch concerns one stream of random numbers, so that they can be compared.

TensorFlow keeps a stream in each random kernel. Eager code makes a new kernel for each draw, and each trace has kernels
of its own, so no two forms of a step draw the same numbers. Here every eager draw gets the same seed, and so goes on in
the one cached kernel of its kind. In the chosen graphs, each draw calls back into Python and is made eagerly.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

from ...core.patching import AnyFunction, Patches
from ...internals import random_operations

OPERATION_SEED = 1  # any will do


class SharedStream:
    def __init__(self, functions: Collection[str]) -> None:
        """`functions` are the names of the compiled functions that take part."""
        self.has_slowed_a_graph = False
        self._functions = functions
        self._patches = Patches()  # never undone, since the odd batches come after every probe has ended

    def install(self) -> None:
        random_operations.wrap_seeding(self._patches, self._with_one_seed)
        random_operations.wrap_draws(self._patches, self._drawing_eagerly)

    def _is_chosen_graph(self) -> bool:
        return any(name in self._functions for name in random_operations.names_being_traced())

    def _with_one_seed(self, get_seed: AnyFunction) -> AnyFunction:
        def wrapper(op_seed: Any) -> Any:
            import tensorflow as tf

            return get_seed(OPERATION_SEED if tf.executing_eagerly() or self._is_chosen_graph() else op_seed)

        return wrapper

    def _drawing_eagerly(self, draw: AnyFunction) -> AnyFunction:
        signature = inspect.signature(draw)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            drawn = draw(*args, **kwargs)  # in a graph, this tells the shapes, and is then pruned
            if not self._is_chosen_graph():
                return drawn
            self.has_slowed_a_graph = True
            return _called_back(draw, signature.bind(*args, **kwargs).arguments, drawn)

        return wrapper


def _called_back(draw: Callable[..., Any], arguments: dict[str, Any], drawn: Any) -> Any:
    import tensorflow as tf

    outputs = tf.nest.flatten(drawn)
    # The operation's inputs are its first arguments.
    names = list(arguments)[: len(outputs[0].op.inputs)]
    draw_with = functools.partial(draw, **{name: value for name, value in arguments.items() if name not in names})

    def draw_now(*inputs: Any) -> list[Any]:
        return [tensor.numpy() for tensor in tf.nest.flatten(draw_with(**dict(zip(names, inputs, strict=True))))]

    replacements = tf.numpy_function(draw_now, list(outputs[0].op.inputs), [output.dtype for output in outputs])
    replacements = tf.nest.flatten(replacements)
    for replacement, output in zip(replacements, outputs, strict=True):
        replacement.set_shape(output.shape)
    return tf.nest.pack_sequence_as(drawn, [tf.stop_gradient(replacement) for replacement in replacements])
