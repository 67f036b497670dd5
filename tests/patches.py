"""Programs written as diffs, and what `tfdoctor fix` proposes for them in this process.

A line that starts with `-` is only in the program before the change, and one with `+` only in the program after it.
"""

import linecache
import math
import textwrap
from dataclasses import replace

import support

from tfdoctor.fix.planning import Planner
from tfdoctor.fix.proposal import contents_with
from tfdoctor.fix.refusal import Refusal
from tfdoctor.recording.evidence import UserFiles
from tfdoctor.recording.runs import Job
from tfdoctor.recording.settings import Settings
from tfdoctor.recording.tracing import Traces


def before(diff):
    return _side(diff, without="+")


def after(diff):
    return _side(diff, without="-")


def _side(diff, without):
    lines = textwrap.dedent(diff).splitlines()
    marks_are_present = any(line.startswith(("+", "-")) for line in lines)
    return "".join(line[2 * marks_are_present :] + "\n" for line in lines if not line.startswith(without))


def observe(path, source):
    return support.observe(path, source, Settings(fixing=True), clock=support.counting_clock())


def proposals(observed, subject=None):
    """For its first retracing finding. Raises Refusal."""
    return Planner(job_of(observed), began=math.inf).proposals(_retracing(observed, subject))


def finished_proposal(observed):
    """The first, with what its review adds."""
    proposal = proposals(observed)[0]
    planner = Planner(job_of(observed), began=math.inf)
    return reviewed(planner, _retracing(observed), proposal) if proposal.review else proposal


def reviewed(planner, finding, proposal):
    """Runs the patched program in this process."""
    contents = contents_with([proposal])
    (source,) = contents
    linecache.clearcache()
    observed = observe(source.path, patched(proposal))
    source.path.write_bytes(source.content)
    return planner.reviewed(finding, proposal, job_of(observed), contents)


def _retracing(observed, subject=None):
    retraces = (finding for finding in observed.report.findings if finding.rule.startswith("retrace"))
    return next(finding for finding in retraces if subject in (None, finding.subject))


def job_of(observed):
    records = tuple(_without_tests(each, observed.namespace["__file__"]) for each in observed.recording.records)
    return Job((replace(observed.recording, records=records),))


def _without_tests(record, program):
    """To the observer, the tests that this process has loaded are the user's files too."""
    if isinstance(record, Traces):
        stack = tuple(frame for frame in record.site.stack if frame.file == program)
        return replace(record, site=replace(record.site, stack=stack))
    return UserFiles((program,)) if isinstance(record, UserFiles) else record


def patched(proposal):
    (content,) = contents_with([proposal]).values()
    return content.decode().removeprefix(support.PRELUDE)


def objection(observed):
    """Why its patch is refused or in doubt. Empty if it is neither."""
    try:
        return "; ".join(proposals(observed)[0].doubts)
    except Refusal as refusal:
        return str(refusal)
