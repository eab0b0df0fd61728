import subprocess
import sys

import pytest
import torch

import plait
from helpers import SEARCH_TASKS, SMALL, TASKS, assert_same_weights, train
from meddlers import meddle
from plait.errors import RunFailed
from replays import gradients_with_dropout

pytestmark = pytest.mark.gpu
GPU = "trainer.accelerator=cuda"
LEARN = "trainer.max_steps=60", "optim.lr=1e-2", "encoder.dropout=0"


def test_a_process_for_each_gpu_trains_over_nccl_and_exits_cleanly(corpora, trained):
    common = "encoder.dropout=0", "optim.eps=1e-4"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=gpu"]
    settings = [*SMALL, "encoder=bert", *corpora["mlm"], *common, GPU, "trainer.precision=32"]
    settings.append("trainer.max_steps=12")
    subprocess.run([*launcher, "-m", "plait", "train", *settings, "run_dir=run"], check=True)
    assert_same_weights("run", trained("bert", "mlm", *common).run_dir, 1e-3)


def test_a_gpu_skips_a_step_whose_gradient_is_not_finite(corpora):
    common = *corpora["mlm"], "encoder.dropout=0", "optim.eps=1e-4"
    spoil = meddle("SpoilGradient", steps="[1,4]")
    run = train(*common, *spoil, GPU, "trainer.precision=32")
    assert run.metrics["train"]["skipped_steps"] == 2
    assert_same_weights(run.run_dir, train(*common, *spoil).run_dir, 1e-3)


@pytest.mark.parametrize("task", ["mlm", "rtd"])
def test_a_gpu_trains_on_packed_texts_as_a_cpu_does(task, corpora, trained):
    common = "encoder.dropout=0", "optim.eps=1e-4", "task.pack=true"
    run = train("encoder=bert", *corpora[task], *common, GPU, "trainer.precision=32")
    assert_same_weights(run.run_dir, trained("bert", task, *common).run_dir, 1e-3)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("encoder", ["basic_rnn", "lstm", "bert", "modernbert", "mpnet"])
def test_a_gpu_trains_the_model_that_a_cpu_does(encoder, task, corpora, trained, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    common = "encoder.dropout=0", "optim.eps=1e-4"
    on_cpu = trained(encoder, task, *common)
    assert_same_weights(
        train(f"encoder={encoder}", *corpora[task], *common, GPU, "trainer.precision=32").run_dir,
        on_cpu.run_dir,
        1e-3,
    )
    for precision in ("bf16", "16"):
        run = train(
            f"encoder={encoder}", *corpora[task], *common, GPU, f"trainer.precision={precision}"
        )
        # fp16 skips its first steps while it finds its scale.
        assert run.metrics["validation_last"]["loss"] == pytest.approx(
            on_cpu.metrics["validation_last"]["loss"], rel=0.02 if precision == "bf16" else 0.25
        )
    inputs = [("a [MASK]", "cat") if task in ("regression", "question_answering") else "a [MASK]"]
    half, full = (plait.load(run.run_dir, precision=each) for each in (None, "32"))
    assert half.predict(inputs)
    vectors = half.encode(inputs).pooled_output, full.encode(inputs).pooled_output
    torch.testing.assert_close(*vectors, atol=0.05, rtol=0.05)


@pytest.mark.parametrize("task", SEARCH_TASKS)
def test_a_gpu_trains_the_search_model_that_a_cpu_does(task, corpora, trained):
    common = "encoder.dropout=0", "optim.eps=1e-4", "micro_batch_size=3"
    run = train("encoder=bert", *corpora[task], *common, GPU, "trainer.precision=32")
    assert_same_weights(run.run_dir, trained("bert", task, *common).run_dir, 1e-3)


def test_a_replay_on_a_gpu_has_the_same_dropout():
    replayed, plain = gradients_with_dropout("bert", "cuda")
    torch.testing.assert_close(replayed, plain, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("optim", ["adamw", "muon", "sgd"])
def test_fp16_learns_with_every_optimiser(optim, corpora):
    run = train(
        "encoder=modernbert",
        *corpora["classification"],
        *LEARN,
        GPU,
        "trainer.precision=16",
        f"optim={optim}",
        *["optim.lr=0.1"] * (optim == "sgd"),
    )
    assert run.metrics["validation"]["accuracy"] == 1


@pytest.mark.parametrize(("encoder", "task"), [("bert", "mlm"), ("lstm", "lm")])
@pytest.mark.parametrize("precision", ["bf16", "16"])
def test_a_deterministic_resume_is_bit_exact(encoder, task, precision, corpora):
    settings = [
        f"encoder={encoder}",
        *corpora[task],
        GPU,
        "trainer.deterministic=true",
        f"trainer.precision={precision}",
    ]
    try:
        with pytest.raises(RunFailed):
            train(*settings, "run_dir=run", *meddle("Terminate", step=5))
        assert_same_weights(plait.train(["resume=run"]).run_dir, train(*settings).run_dir)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("encoder", "task"), [("bert", "mlm"), ("modernbert", "classification"), ("lstm", "lm")]
)
def test_no_step_waits_for_the_device(encoder, task, corpora):
    assert (
        train(f"encoder={encoder}", *corpora[task], GPU, *meddle("ForbidWaiting")).metrics["step"]
        == 12
    )


def test_compiling_serves_every_batch_shape_and_changes_nothing(corpora):
    settings = ["encoder=bert", *corpora["mlm"], GPU, "encoder.dropout=0", "trainer.max_steps=40"]
    counters = torch._dynamo.utils.counters
    counters.clear()
    compiled = train(*settings, "compile=true")
    assert 0 < counters["stats"]["unique_graphs"] <= 12  # training and evaluation, not 40 shapes
    assert compiled.metrics["validation"]["loss"] == pytest.approx(
        train(*settings).metrics["validation"]["loss"], rel=0.02
    )
