"""Time each public call at a small and a large size, against its peers on the same data.

A time is the minimum over the runs that fit in half a second. A ratio is the peer's
or the baseline's time over splinenet's, so that above 1 splinenet is faster. mgcv is
bam(discrete=TRUE) at the faster of one thread and all threads.
"""

import argparse
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path

from benchmarks.common import format_seconds, print_table
from benchmarks.speed.baseline import BaselineComparison
from benchmarks.speed.groups import GROUPS
from benchmarks.speed.timers import Job

PEERS = ["mgcv", "grpreg", "mgcv-rust", "gamfit", "pyGAM", "glum", "statsmodels"]
HEADER = ["call", "rows", "splinenet"]
BASELINE_HEADER = ["baseline", "baseline ratio"]
PEER_HEADER = ["fastest peer", "its time", "ratio", "others"]


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--cases", nargs="+", default=[""], help="substrings of the call's name")
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=PEERS, help="with no value, run no peer"
    )
    parser.add_argument("--size", choices=["small", "large"], help="time one size only")
    parser.add_argument(
        "--limit", dest="timeout", type=float, default=20, help="a Python peer's timeout in seconds"
    )
    parser.add_argument(
        "--baseline", type=Path, metavar="DIRECTORY", help="another splinenet checkout to time"
    )
    parser.add_argument(
        "--rounds", type=int, default=3, help="timings of each checkout with --baseline"
    )
    options = parser.parse_args()
    if options.baseline and not (options.baseline / "splinenet" / "__init__.py").is_file():
        parser.error(f"--baseline {options.baseline} does not contain splinenet/__init__.py")
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {options.rounds}")
    return options


def format_ratio(ratio):
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x"


def format_baseline(baseline, seconds):
    """Return the fields of BASELINE_HEADER, for the baseline's time or its exception."""
    if isinstance(baseline, BaseException):
        return [f"raised {type(baseline).__name__}", ""]
    return [format_seconds(baseline), f"{baseline / seconds:.2f}x"]


def measure_peers(case, job, seconds, peer_names):
    """Return the fields of PEER_HEADER, with ratios to splinenet's time `seconds`."""
    peers = case.peers + (case.small_peers if len(job.data) == case.sizes[0] else ())
    times, notes = {}, []
    for peer in (peer for peer in peers if peer.is_reference or peer.name in peer_names):
        try:
            times[peer] = peer.measure_time(job)
        except FileNotFoundError, ModuleNotFoundError:
            notes.append(f"{peer.name} is not installed")
        except subprocess.TimeoutExpired:
            notes.append(f"{peer.name} stopped at {job.timeout:g} s")
        except subprocess.CalledProcessError:
            notes.append(f"{peer.name} failed")

    fields = {
        peer: [peer.name, format_seconds(times[peer]), format_ratio(times[peer] / seconds)]
        for peer in sorted(times, key=times.get)
    }
    comparable = [peer for peer in fields if not peer.is_reference]
    fastest = fields.pop(comparable[0]) if comparable else ["", "", ""]
    others = ["{} {} ({})".format(*peer_fields) for peer_fields in fields.values()] + notes
    return [*fastest, "; ".join(others)]


def measure_case(case, row_count, options, comparison):
    """Return one row of the table. `comparison` is None without --baseline."""
    with tempfile.TemporaryDirectory() as directory:
        job = Job(case.model, case.model.simulate_data(row_count), Path(directory), options.timeout)
        if comparison:
            seconds, baseline = comparison.measure_times(case.name, row_count)
            fields = format_baseline(baseline, seconds)
        else:
            seconds, fields = case.timer.measure_time(job), []
        if options.peers:
            fields += measure_peers(case, job, seconds, options.peers)
    return [case.name, f"{row_count:,}", format_seconds(seconds), *fields]


def main():
    options = parse_options()
    sizes = {None: slice(None), "small": slice(1), "large": slice(-1, None)}[options.size]
    header, context = HEADER, nullcontext()
    if options.baseline:
        header = header + BASELINE_HEADER
        context = BaselineComparison(options.baseline, options.rounds)
    if options.peers:
        header = header + PEER_HEADER
    with context as comparison:
        rows = (
            measure_case(case, row_count, options, comparison)
            for group in options.groups
            for case in GROUPS[group]
            if any(text in case.name for text in options.cases)
            for row_count in case.sizes[sizes]
        )
        print_table(header, rows)


if __name__ == "__main__":
    main()
