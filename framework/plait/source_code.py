"""A hash of what a Python file does, by which a cache notices an edit that matters."""

import ast
import functools
import hashlib
import inspect
import marshal
import sys
from pathlib import Path


def code_hash(path: Path) -> str:
    """Comments, docstrings and layout do not count."""
    return _hash(path.read_bytes())


@functools.lru_cache(256)
def _hash(source: bytes) -> str:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # it cannot have been imported
        return ""
    documented = (ast.Module, ast.ClassDef, ast.FunctionDef)
    for node in ast.walk(tree):
        if isinstance(node, documented) and ast.get_docstring(node):
            del node.body[0]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()


def origin(plugin: type) -> str:
    return getattr(sys.modules.get(plugin.__module__), "__file__", None) or plugin.__module__


def source_of(plugin: type) -> list[str]:
    """The code of a plugin, its bases and its helpers, by which a cache notices an edit."""
    bases = [each for each in inspect.getmro(plugin) if each.__module__ not in ("abc", "typing")]
    files = [Path(origin(each)) for each in bases if Path(origin(each)).is_file()]
    files += [each for file in files for each in sorted(file.parent.glob("_*.py"))]
    pipelines = {file.parent.with_name("pipelines") for file in files}  # tasks build on these
    files += [each for folder in sorted(pipelines) for each in sorted(folder.glob("*.py"))]
    # A class in a notebook has no file, so its compiled methods stand in.
    typed = [each for each in bases if not Path(origin(each)).is_file()]
    methods = [each for base in typed for each in vars(base).values() if inspect.isfunction(each)]
    return [
        plugin.__qualname__,
        *map(code_hash, dict.fromkeys(files)),
        *(hashlib.sha256(marshal.dumps(each.__code__, 2)).hexdigest() for each in methods),
    ]
