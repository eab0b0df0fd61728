"""Callbacks that disturb or watch a run from inside. Tests name them in the config."""

import multiprocessing
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytorch_lightning as pl
import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook


def meddle(kind, **options):
    settings = {"_target_": f"meddlers.{kind}", **options}
    return [f"callbacks.meddler.{key}={value}" for key, value in settings.items()]


class AtStep(pl.Callback):
    def __init__(self, step, rank=0, validating=False):
        self.step, self.rank, self.validating = step, rank, validating

    def _maybe(self, trainer, module):
        if trainer.global_step == self.step and trainer.global_rank == self.rank:
            self.act(module)

    def on_train_batch_end(self, trainer, module, *_):
        if not self.validating:
            self._maybe(trainer, module)

    def on_validation_batch_start(self, trainer, module, *_):
        if self.validating:
            self._maybe(trainer, module)


class Terminate(AtStep):
    def act(self, module):
        os.kill(os.getpid(), signal.SIGTERM)


class Requeue(AtStep):
    def act(self, module):
        os.kill(os.getpid(), signal.SIGUSR1)


class Die(AtStep):
    def act(self, module):
        os.kill(os.getpid(), signal.SIGKILL)


class Poison(AtStep):
    def act(self, module):
        module.model.encoder.embedding.weight.data.fill_(torch.nan)


class FillDisk(AtStep):
    def act(self, module):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))


class Exhaust(AtStep):
    def act(self, module):
        torch.empty(2**50)


class Dawdle(pl.Callback):
    """Waits in mid-run for as long as a file is there, and says so with another."""

    def on_train_batch_end(self, trainer, module, *_):
        hold = Path(f"hold-{Path(trainer.default_root_dir).name}")
        while trainer.global_step == 5 and hold.exists():
            Path("waiting").touch()
            time.sleep(0.05)


class CountSyncs(pl.Callback):
    def on_train_start(self, trainer, module):
        self.count = 0

        def hook(group, bucket):
            self.count += bucket.is_last()
            return allreduce_hook(group, bucket)

        trainer.strategy.model.register_comm_hook(None, hook)

    def on_train_end(self, trainer, module):
        Path(trainer.default_root_dir, f"syncs-{trainer.global_rank}").write_text(str(self.count))


class ForbidWaiting(pl.Callback):
    def on_train_batch_start(self, trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if trainer.global_step > 1 else "default")

    def on_train_batch_end(self, *_):
        torch.cuda.set_sync_debug_mode("default")

    on_exception = on_train_batch_end


class HangUp(AtStep):
    def act(self, module):
        os.kill(os.getpid(), signal.SIGHUP)


class KillWorker(AtStep):
    def act(self, module):
        multiprocessing.active_children()[0].kill()


class Spoil(AtStep):
    """Makes the model worse from here on, but no worse than one that knows nothing."""

    def act(self, module):
        for parameter in module.model.encoder.parameters():
            parameter.data.zero_()


class BlockCheckpoint(AtStep):
    def act(self, module):
        write_over = Path(module.trainer.default_root_dir, "checkpoints", ".last.ckpt.partial")
        write_over.parent.mkdir(exist_ok=True)
        write_over.symlink_to(write_over.parent)


class CopyLogs(AtStep):
    """Keeps what a kill at this point would leave."""

    def act(self, module):
        shutil.copytree(module.trainer.default_root_dir, "left")


class CountOpenFiles(AtStep):
    def act(self, module):
        Path("open-files").write_text(str(psutil.Process().num_fds()))


class SetRate(pl.Callback):
    def __init__(self, hook):
        def set_rate(trainer, *_):
            for group in trainer.optimizers[0].param_groups:
                group["lr"] = 0.0

        setattr(self, hook, set_rate)


class KeepPath(pl.Callback):
    def state_dict(self):
        return {"where": Path("somewhere")}


class AskToStop(AtStep):
    def act(self, module):
        module.trainer.should_stop = True


class RecordTexts(pl.Callback):
    """Writes a line for each step, with this process's rows."""

    def on_train_batch_start(self, trainer, module, step, _):
        tokenizer = module.model.tokenizer
        rows = [
            tokenizer.decode(ids[1:length].tolist())
            for batch in ([] if step.idle else step.batches)
            for ids, length in zip(batch.tokens.ids, batch.tokens.lengths, strict=True)
        ]
        with Path(trainer.default_root_dir, "texts").open("a") as file:
            print("|".join(rows), file=file)


class SpoilGradient(pl.Callback):
    def __init__(self, steps):
        self.steps = steps

    def on_before_optimizer_step(self, trainer, module, _):
        if module.state.step + 1 in self.steps:
            module.model.encoder.embedding.weight.grad[0, 0] = torch.inf
