"""The other examples that a task wants beside each training example, such as hard negatives."""

from torch import Tensor

from plait.config.schema import Config
from plait.contract.batch import Records
from plait.data.examples import Examples
from plait.engine.processes.world import World
from plait.engine.scoring import evaluated
from plait.errors import require
from plait.model.model import Model
from plait.model.precision import choose_precision, inference


def find_companions(
    model: Model, train: Examples, config: Config, world: World, is_stream: bool
) -> Tensor | None:
    """The same on every process, since each has all the records."""

    def require_whole() -> None:
        require(
            not is_stream,
            f"Here task={model.task.name} pairs each row with others from all of the training "
            "data, so that cannot be a stream. Turn data.streaming off.",
        )

    def records() -> Records:
        require_whole()
        precision = choose_precision(config.trainer.precision, world.device, training=True)
        with inference(precision, world.device):
            _, found = evaluated(model, train, world, config).gather(train.split)
        model.cpu().train()
        return found

    companions = model.task.companions(train.sample(whole=True), records)
    if companions is not None:
        require_whole()
    return companions
