"""Starting a run: check what can be checked quickly, then run here or on several processes."""

import itertools

from plait.config.compose import Request
from plait.config.mixture import corpora_of
from plait.config.schema import Config
from plait.console import start_transcript
from plait.contract.encoder_spec import EncoderSpec
from plait.contract.registry import encoders, tasks
from plait.data.corpus import find_shards, reading_of, uses_sample
from plait.data.sources import source_shards
from plait.engine.folder import RunFolder, new_folder_for
from plait.engine.processes.children import run_ranks
from plait.engine.processes.world import device_numbers, joining, started_by_launcher
from plait.errors import PlaitError, require
from plait.files import read_json
from plait.model.blueprint import choose_direction
from plait.run.defaults import choose_length
from plait.run.results import Result
from plait.run.resuming import require_usable, resolve
from plait.run.scores_table import score_rows, splits_of
from plait.speed import collector_paused, tuned_memory


def start(request: Request) -> Result:
    start_transcript()
    config = resolve(request)
    require(config.sweep.name == "grid", f"sweep={config.sweep.name} needs -m on the command line.")
    check(config)
    launched, devices = started_by_launcher(), len(device_numbers(config.trainer))
    if config.run_dir and not launched:
        require_usable(RunFolder(config.run_dir), config, settled=False)
    label = f"{config.encoder['name']}-{config.task['name']}"
    if devices > 1 and not launched:
        folder = RunFolder(config.run_dir or new_folder_for(config, label))
        run_ranks(["train", *request.plus(f"run_dir={folder.path}").arguments()], devices)
    else:
        with collector_paused():  # Lightning takes seconds to import, and more with it running
            from plait.run.fit import run

        with tuned_memory(), joining(config.trainer) as world:
            named = config.run_dir or (new_folder_for(config, label) if world.rank == 0 else "")
            folder = RunFolder(world.gather(named)[0])
            run(config, folder, world)
    metrics = read_json(folder.metrics)
    return Result(folder.path, metrics, score_rows(tasks[config.task["name"]], splits_of(metrics)))


def check(config: Config) -> None:
    """Refuse an impossible config or a missing file, before anything slow has happened."""
    data, trainer = config.data, config.trainer
    if config.is_pretrained:
        require(config.encoder["path"], "encoder=pretrained needs encoder.path=MODEL.")
    else:
        encoder, options = encoders.configure(config.encoder)
        direction = choose_direction(encoder, tasks[config.task["name"]])
        size = config.tokenizer.vocab_size or 1
        encoder.validate(options, EncoderSpec(size, choose_length(config), direction))
    require(
        not config.adapter or (config.is_pretrained and not config.optim.freeze_encoder),
        f"adapter={config.adapter.get('name')} changes a pretrained encoder. It needs "
        "encoder=pretrained, and no optim.freeze_encoder.",
    )
    reading = reading_of(config)
    if uses_sample(data) and not reading.chosen():
        try:
            list(itertools.islice(find_shards(reading)["train"][0].read(reading), 20))
        except PlaitError as error:
            raise PlaitError(
                f"The embedded sample holds single texts with class names, which "
                f"task={config.task['name']} cannot use. Name your own data with data.train=FILE."
            ) from error
    if data.sources:
        source_shards(reading)
    elif data.hub is None:
        require(
            "train" in find_shards(reading), "Name the training data too, with data.train=FILE."
        )
    is_streamed = any(each.streaming for each in corpora_of(data).values())
    require(
        not is_streamed or ((trainer.max_steps or trainer.max_tokens) and not trainer.max_epochs),
        "A stream's length is not known, so data.streaming needs trainer.max_steps or "
        "trainer.max_tokens, and no trainer.max_epochs.",
    )
    device_numbers(trainer)
