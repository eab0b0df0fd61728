"""Kill a run with SIGKILL again and again, and compare its end with an unbroken run's.

Every second kill waits for a file to be half written. The others fall at random moments.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

SAMPLE = Path(__file__).parent.parent / "framework" / "plait" / "sample"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--devices", type=int, default=1)
    options = parser.parse_args()
    generator = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        whole, broken, data = (Path(scratch, name) for name in ("whole", "broken", "data.tsv"))
        data.write_text("\n".join((SAMPLE / "test.tsv").read_text().splitlines()[:200]))
        command = [sys.executable, "-m", "plait", "train", "encoder=basic_rnn", "task=lm"]
        command += [f"data.train={data}", "data.max_length=16", "batch_size=8"]
        command += [f"trainer.max_steps={30 * options.kills}", "trainer.val_check_interval=7"]
        command += ["checkpoint.every_n_steps=2", f"trainer.devices={options.devices}"]
        command += ["trainer.accelerator=cpu"]
        subprocess.run([*command, f"run_dir={whole}"], check=True, capture_output=True)

        for kill in range(options.kills):
            run = subprocess.Popen(
                [*command, f"run_dir={broken}"], stderr=subprocess.PIPE, text=True
            )
            next(line for line in run.stderr if line.startswith(("Writing to", "Resuming")))
            time.sleep(generator.uniform(0, 0.25))
            started = time.time_ns()
            while kill % 2 and not being_written(broken, started) and run.poll() is None:
                pass
            run.kill()
            if run.wait() != -9:
                sys.exit(f"The run ended before kill {kill + 1}.")
            print(
                f"kill {kill + 1}: "
                f"{'while saving' if being_written(broken, started) else 'between saves'}"
            )

        subprocess.run([*command, f"run_dir={broken}"], check=True, capture_output=True)
        last = [
            torch.load(each / "checkpoints/last.ckpt", weights_only=True)
            for each in (whole, broken)
        ]
        torch.testing.assert_close(last[0]["weights"], last[1]["weights"], atol=0, rtol=0)
        if len({(each / "model/model.safetensors").read_bytes() for each in (whole, broken)}) > 1:
            sys.exit("The best models differ.")
        print(f"After {options.kills} kills, the last weights and the best model are identical.")


def being_written(folder: Path, since: int) -> bool:
    try:
        return any(each.stat().st_mtime_ns >= since for each in folder.glob("*/.*.partial"))
    except FileNotFoundError:
        return False


if __name__ == "__main__":
    main()
