import pytest

from tfdoctor.observe.probe_table import PROBES
from tfdoctor.observe.probes.time import sampler
from tfdoctor.observe.probes.time.probe import TimeProbe


class SamplingAtOnce(TimeProbe):
    """The `observe` fixture has no thread that ticks, and the first tick is what starts the sampler."""

    def install(self):
        super().install()
        self.tick()


@pytest.fixture
def sampled(observe, monkeypatch):
    # The sampler waits longer when its samples cost more, and could then miss a short sleep on a slow machine.
    monkeypatch.setattr(sampler, "LONGEST_WAIT", sampler.SHORTEST_WAIT)
    probes = [SamplingAtOnce if make is TimeProbe else make for make in PROBES]
    return lambda source: observe(source, probes=probes)
