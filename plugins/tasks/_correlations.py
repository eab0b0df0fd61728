"""How well predicted numbers follow the true ones."""

from torch import Tensor


def correlations(guesses: Tensor, targets: Tensor) -> dict[str, float | None]:
    from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef  # slow to import

    if len(guesses.unique()) < 2 or len(targets.unique()) < 2:
        return {"pearson": None, "spearman": None}
    standard = [(each - each.mean()) / each.std() for each in (guesses, targets)]
    return {
        "pearson": pearson_corrcoef(*standard).item(),
        "spearman": spearman_corrcoef(guesses, targets).item(),
    }
