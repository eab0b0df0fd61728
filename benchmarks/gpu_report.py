"""Run the GPU tests and the GPU benchmark, offline and in under 9 minutes, and write a report.

The most important parts come first, and the report is written again after each, so a run that is
cut off still tells something. With no GPU, the same commands rehearse on a tiny model.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SECONDS = 510
GRACE = 5  # for an interrupted part to print what it has found
FIRST_LINES, LAST_LINES = 10, 20  # of a part's output, if it is long
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
MACHINE = """
import platform, torch, transformers
from plait.engine.processes.children import cores
name = torch.cuda.get_device_name() if torch.cuda.is_available() else "none"
print(f"GPU: {name}. {cores()} cores, Python {platform.python_version()}, ", end="")
print(f"torch {torch.__version__}, transformers {transformers.__version__}.")
"""


class Part(NamedTuple):
    title: str
    arguments: list[str]  # of Python
    seconds: float  # at most, so that it cannot starve those after it


class Report:
    def __init__(self, path: Path, seconds: float, environment: dict[str, str]) -> None:
        self.path, self.environment = path, environment
        self.deadline = time.monotonic() + seconds
        self.text, self.passed = "", True
        path.parent.mkdir(parents=True, exist_ok=True)
        self.add("# GPU report\n")

    def add(self, text: str) -> None:
        print(text, flush=True)
        self.text += text + "\n"
        self.path.write_text(self.text, encoding="utf-8")

    def run(self, part: Part) -> str:
        """Run a part for as long as it may take, and add its output."""
        self.add(f"## {part.title}\n")
        started = time.monotonic()
        allowed = min(part.seconds, self.deadline - started - GRACE)
        outcome, output = ("Not run: out of time", "") if allowed < 1 else self._call(part, allowed)
        self.passed &= outcome == "Done"
        lines = [line[:200] for line in output.splitlines() if line.strip()]
        if len(lines) > FIRST_LINES + LAST_LINES:
            lines[FIRST_LINES:-LAST_LINES] = ["..."]
        shown = "\n".join(lines)
        if shown and not all(line.startswith("|") for line in lines):
            shown = f"```text\n{shown}\n```"
        self.add(f"{shown}\n\n{outcome}, after {time.monotonic() - started:.0f} s.\n".lstrip())
        return output

    def _call(self, part: Part, seconds: float) -> tuple[str, str]:
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            process = subprocess.Popen(
                [sys.executable, *part.arguments],
                cwd=ROOT,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # so that all that it starts can be ended with it
            )
            try:
                outcome = "FAILED" if process.wait(seconds) else "Done"
            except subprocess.TimeoutExpired:
                outcome = "CUT OFF"
                process.send_signal(signal.SIGINT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(GRACE)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            output.seek(0)
            return outcome, output.read()


def measurements(corpus: Path, text: str | None, on_gpu: bool) -> list[Part]:
    tests = ["-m", "pytest", "-m", "gpu", "-q", "-rfE", "--tb=no", "-p", "no:cacheprovider"]
    tests += ["--disable-warnings", f"-n={min(8, max(1, (os.cpu_count() or 1) // 2))}"]
    tests += [f"--basetemp={corpus.with_name('tests')}"]  # or it stops to clear older runs' files
    bench = ["benchmarks/throughput.py", "--device=cuda" if on_gpu else "--rehearse"]
    bench += [f"--tokenizer={corpus}", f"--text={text or corpus / 'text.txt'}"]
    natural, full, eager = "--only=natural", "--only=full", "--without=compiled"
    return [
        Part("The GPU tests", tests, 140),
        Part("The benchmark's data", ["benchmarks/offline_corpus.py", str(corpus)], 30),
        Part("Natural lines", [*bench, natural, eager], 100),
        Part("Full rows (target: 45% of the peak)", [*bench, full, eager], 100),
        Part("Natural lines, compiled (target: 1.5× the compiled peer)", [*bench, natural], 240),
        Part("Full rows, compiled", [*bench, full], 240),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "runs" / "gpu-report.md")
    parser.add_argument("--text", help="a corpus to time, in place of the embedded sample")
    parser.add_argument("--wheels", type=Path, help="a folder of packages that this Python lacks")
    parser.add_argument("--seconds", type=float, default=SECONDS)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # which ends the running part too
    with tempfile.TemporaryDirectory() as folder:
        site, corpus, cache = (Path(folder, name) for name in ("site", "corpus", "cache"))
        paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        environment = os.environ | OFFLINE | {"PYTHONPATH": paths, "PLAIT_CACHE": str(cache)}
        report = Report(options.output, options.seconds, environment)
        if options.wheels or not importlib.util.find_spec("plait"):
            wheels = options.wheels.resolve().glob("*.whl") if options.wheels else []
            pip = ["-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation"]
            report.run(Part("Installing", [*pip, f"--target={site}", ".", *map(str, wheels)], 60))
        on_gpu = "GPU: none" not in report.run(Part("The machine", ["-c", MACHINE], 40))
        if not report.passed:
            sys.exit("This Python lacks something that Plait needs. Supply it with --wheels.")
        if not on_gpu:
            report.add("**No GPU was found. What follows is a rehearsal, and measures nothing.**\n")
        text = options.text and str(Path(options.text).resolve())
        for part in measurements(corpus, text, on_gpu):
            report.run(part)
    print(f"The report is in {options.output}")
    sys.exit(0 if report.passed else 1)


if __name__ == "__main__":
    main()
