"""Where TensorFlow draws from the streams that `tf.random.set_seed` starts."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator

from ..core.patching import AnyFunction, Patches

_Wrapping = Callable[[AnyFunction], AnyFunction]


def wrap_seeding(patches: Patches, make_wrapper: _Wrapping) -> None:
    """The function that turns an operation's own seed, or None, into the pair that its kernel gets."""
    from tensorflow.python.framework import random_seed

    patches.wrap(random_seed, "get_seed", make_wrapper)


def wrap_draws(patches: Patches, make_wrapper: _Wrapping) -> None:
    """Each operation that takes such a pair."""
    from tensorflow.python.ops import gen_candidate_sampling_ops, gen_random_ops

    for module in (gen_random_ops, gen_candidate_sampling_ops):
        for name, function in inspect.getmembers(module, inspect.isfunction):
            is_operation = name.islower() and not name.endswith("_eager_fallback")
            if is_operation and "seed2" in inspect.signature(function).parameters:
                patches.wrap(module, name, make_wrapper)


def names_being_traced() -> Iterator[str]:
    """From the innermost graph outwards. There are none in eager code."""
    from tensorflow.python.eager import context
    from tensorflow.python.framework import func_graph, ops

    graph = None if context.executing_eagerly() else ops.get_default_graph()
    while isinstance(graph, func_graph.FuncGraph):
        yield graph.name
        graph = graph.outer_graph


def rewind() -> None:
    """Each eager kernel is made anew, and so starts its stream again."""
    from tensorflow.python.eager import context

    context.context().clear_kernel_cache()
