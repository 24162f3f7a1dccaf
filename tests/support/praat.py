"""Run Praat as an independent reader and writer of TextGrids."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

LIST_TIERS = """
tier_count = Get number of tiers
for tier to tier_count
    name$ = Get tier name: tier
    appendInfoLine: "tier", tab$, name$
    is_interval_tier = Is interval tier: tier
    if is_interval_tier
        interval_count = Get number of intervals: tier
        for interval to interval_count
            start_s = Get start time of interval: tier, interval
            end_s = Get end time of interval: tier, interval
            label$ = Get label of interval: tier, interval
            appendInfoLine: start_s, tab$, end_s, tab$, backslashTrigraphsToUnicode$(label$)
        endfor
    endif
endfor
"""


def quote_string(value):
    """Return a Praat expression for the string `value`."""
    return '"' + str(value).replace('"', '""').replace("\n", '" + newline$ + "') + '"'


def run_praat(*lines):
    """Run `lines` as a script and return its output. Skip the test if Praat is not installed."""
    program = shutil.which("praat_nogui") or shutil.which("praat")
    if program is None:
        pytest.skip("the praat program is not installed")
    with TemporaryDirectory() as directory:
        script = Path(directory, "script.praat")
        script.write_text("\n".join(lines), "utf-8")
        command = [program, "--run", "--utf8", "--no-pref-files", f"--pref-dir={directory}", script]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def read_textgrid(path):
    """Return the labeled intervals of each tier, as `(start_s, end_s, label)`, by tier name."""
    output = run_praat(f"Read from file: {quote_string(Path(path).absolute())}", LIST_TIERS)
    tiers = {}
    for line in output.splitlines():
        match line.split("\t"):
            case ["tier", name]:
                intervals = tiers[name] = []
            case [start_s, end_s, label] if label:
                intervals.append((float(start_s), float(end_s), label))
    return tiers
