"""Fetching a published model from the Hugging Face hub."""

from pathlib import Path

from plait.console import stderr
from plait.errors import LOG_IN, PlaitError
from plait.interop.conversions import WEIGHT_FILES
from plait.interop.importing import published_blueprint
from plait.interop.sentence_transformers import RECIPE_FILES
from plait.tokenization.loading import SETTINGS_FILES, VOCABULARY_FILES

SMALL_FILES = ["config.json", *SETTINGS_FILES, *VOCABULARY_FILES, "added_tokens.json", "merges.txt"]


def download(name: str, revision: str | None, weights: bool) -> Path:
    """Fetch what Plait needs of a published model, and one copy of its weights."""
    folder = _fetch(name, revision, SMALL_FILES)
    if not weights:
        return folder
    if not any(any(folder.glob(f"{file}*")) for file in WEIGHT_FILES):
        published_blueprint(folder, name)  # refuse before the large download
    commit = folder.name  # so that all files come from the same one
    for file in WEIGHT_FILES:
        _fetch(name, commit, [*RECIPE_FILES, file, f"{file}.index.json", file.replace(".", "-*.")])
        if any(folder.glob(f"{file}*")):
            break
    return folder


def _fetch(name: str, revision: str | None, files: list[str]) -> Path:
    import huggingface_hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not stderr.is_terminal:
        disable_progress_bars()
    try:
        folder = huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=files)
    except Exception as error:  # the client passes on the errors of its HTTP library too
        raise _not_fetched(name, revision, error) from None
    return Path(folder)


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
