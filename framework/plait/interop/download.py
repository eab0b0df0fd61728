"""Fetching a published model from the Hugging Face hub."""

from pathlib import Path

from plait.console import stderr
from plait.errors import LOG_IN, PlaitError
from plait.files import read_json
from plait.interop.huggingface import WEIGHT_FILES, encoder_for
from plait.interop.sentence_transformers import RECIPE_FILES

SMALL_FILES = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.txt",
]


def download(name: str, revision: str | None, weights: bool) -> Path:
    """Fetch what Plait needs of a published model, and one copy of its weights."""
    import huggingface_hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    def fetch(files: list[str]) -> Path:
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=files)
        )

    if not stderr.is_terminal:
        disable_progress_bars()
    try:
        folder = fetch(SMALL_FILES)
        if not weights:
            return folder
        encoder_for(read_json(folder / "config.json"), name)  # refuse before the large download
        revision = folder.name  # the commit, so that all files come from the same one
        for file in WEIGHT_FILES:
            fetch([*RECIPE_FILES, file, f"{file}.index.json", file.replace(".", "-*.")])
            if any(folder.glob(f"{file}*")):
                break
    except PlaitError:
        raise
    except Exception as error:  # the client passes on the errors of its HTTP library too
        raise _not_fetched(name, revision, error) from None
    return folder


def _not_fetched(name: str, revision: str | None, error: Exception) -> PlaitError:
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    answers = [getattr(each, "response", None) for each in (error, error.__cause__)]
    denied = any(getattr(each, "status_code", None) in (401, 403) for each in answers)
    advice = "Check the name and the network."
    if isinstance(error, RevisionNotFoundError):
        advice = f"It has no branch, tag or commit {revision}."
    elif denied or isinstance(error, RepositoryNotFoundError):  # a private one is "not found"
        advice = f"Check the name. {LOG_IN}"
    cause = str(error).partition("\n")[0]
    return PlaitError(
        f"{name} is not a folder here, and could not be fetched from Hugging Face ({cause}). "
        f"{advice}"
    )
