"""Figures in which users' text stays text, and Chinese is legible if a font for it is installed."""

import functools
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from plait.console import printable, say
from plait.files import replacing


@functools.cache
def _chinese_font() -> list[str]:
    """Looks at the system's files, since matplotlib's own list misses newly installed fonts."""
    from matplotlib import font_manager, ft2font

    for path in sorted(
        font_manager.findSystemFonts(), key=lambda path: ("Regular" not in path, path)
    ):
        with suppress(RuntimeError, OSError):  # a font that FreeType cannot open
            font = ft2font.FT2Font(path)
            if all(font.get_char_index(ord(character)) for character in "这评论"):
                font_manager.fontManager.addfont(path)
                return [font.family_name]
    return []


def short(text: str, most: int = 24) -> str:
    """`text` on one line, cut to fit a label."""
    line = printable(" ".join(text.split()))
    return line if len(line) <= most else line[: most - 1] + "…"


@contextmanager
def figure(path: Path | BinaryIO, width: float, height: float, text: str = "") -> Iterator[Any]:
    """A figure that is saved on leaving, as PNG at a path or as SVG in an open file.

    `text` is whatever of the user's it will show.
    """
    import matplotlib  # slow to import, and most commands draw nothing
    from matplotlib.figure import Figure

    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    if re.search("[\u4e00-\u9fff]", text) and not _chinese_font():
        name = path.name if isinstance(path, Path) else "A chart"
        say(f"{name} shows boxes for Chinese. Install a font for it, such as Noto Sans CJK.")
    style = {
        "text.parse_math": False,
        "text.usetex": False,
        "font.family": ["DejaVu Sans", *([] if text.isascii() else _chinese_font())],
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type,unused-ignore]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing = Figure((width, height), dpi=110, layout="constrained")
        yield drawing
        if not isinstance(path, Path):
            drawing.savefig(path, format="svg")
            return
        with replacing(path) as file:
            drawing.savefig(file, format="png")
