import os
import runpy
from pathlib import Path

from helpers import ROOT


def test_the_report_grows_part_by_part_and_outlasts_failures_and_hangs():
    script = runpy.run_path(ROOT / "benchmarks/gpu_report.py")
    path = Path("report.md").absolute()
    report = script["Report"](path, 600, dict(os.environ))
    parts = {
        "fails": ("1 / 0", 60),
        "hangs": ("import time; print('so far', flush=True); time.sleep(600)", 2),
        "looks back": (f"print(open({str(path)!r}).read().count('## '), 'headings')", 60),
        "comes too late": ("print('unseen')", 0),
    }
    for title, (code, seconds) in parts.items():
        report.run(script["Part"](title, ["-c", code], seconds))
    expected = ["ZeroDivisionError", "FAILED", "so far", "CUT OFF", "3 headings", "Done", "Not run"]
    places = [path.read_text().index(each) for each in expected]
    assert (places, report.passed) == (sorted(places), False)
