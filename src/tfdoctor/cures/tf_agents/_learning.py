"""One update of an agent, which is undone if it fails a check."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ._program import CompiledProgram, TracedStep

WEIGHTS_NOT_FINITE = "An update made the weights NaN or infinite, from a finite loss"
WEIGHTS_KEPT = "The agent's weights and optimizer are as the last good update left them."


def guarded_update(
    program: CompiledProgram, train: Callable[..., Any], *specs: Any
) -> tuple[Callable[..., Any], TracedStep]:
    """`train`, which returns a LossInfo, as a function for the body of `program`; and its trace."""

    def train_and_check(*arguments: Any) -> Any:
        info = train(*arguments)
        for loss in tf.nest.flatten(info.loss):  # PPO, for one, does not check its own
            tf.debugging.check_numerics(loss, "The loss is not finite")
        return info

    training = TracedStep(train_and_check, *specs)
    weights = [variable for variable in training.variables if variable.trainable and variable.dtype.is_floating]

    def check_weights() -> None:
        """A finite loss can have a gradient that is not.

        Zero times a value is NaN unless the value is finite. Each weight is summed on its own, and the sums share one
        check, since every XLA kernel costs time to compile and to run. Joining the weights first would take fewer
        kernels still, but makes a DQN iteration 14% slower on TensorFlow 2.15.
        """
        for dtype in dict.fromkeys(weight.dtype for weight in weights):
            sums = [tf.reduce_sum(weight * 0) for weight in weights if weight.dtype == dtype]
            tf.debugging.check_numerics(tf.add_n(sums), WEIGHTS_NOT_FINITE)

    update, check = program.add(training), program.add(TracedStep(check_weights))

    def update_and_check(arguments: Any) -> Any:
        info = update(*arguments)
        check()
        return info

    def guarded(*arguments: Any) -> Any:
        return program.undone_on_failure(training.variables, lambda: update_and_check(arguments))

    return guarded, training
