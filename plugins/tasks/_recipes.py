"""The settings that the supervised tasks choose from their data."""

import math

from plait import Defaults, Survey

FEW_ROWS = 2500  # up to which a tenth of them is missed, and a second run is cheap
MANY_ROWS = 20_000  # above which the usual epochs are steps enough for anything
MANY_CHOICES = 16


def recipe_for(usual: Defaults, survey: Survey, choices: int) -> Defaults:
    """`choices` is how many answers a target picks from.

    The more it tells, the less noise its gradient has, and the more there is to learn. So both
    the rate and the length grow with its bits.
    """
    bits = math.log2(max(2, choices))
    recipe = usual._replace(refits=survey.rows <= FEW_ROWS, repools=True)
    if recipe.refits:  # both runs together take about as long as two short ones
        recipe = recipe._replace(least_steps=200, most_epochs=14)
    elif choices >= MANY_CHOICES and survey.rows <= MANY_ROWS:
        recipe = recipe._replace(epochs=4)
    return recipe._replace(rate_factor=usual.rate_factor * min(max(1, bits / 2), 3.3))


def search_recipe(usual: Defaults, survey: Survey) -> Defaults:
    """A model that ranks well already has little to learn, and much to forget."""
    if survey.continues:
        return usual._replace(epochs=1, least_steps=100, most_epochs=10, rate_factor=0.3)
    return usual
