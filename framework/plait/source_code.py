"""A hash of what a Python file does, by which a cache notices an edit that matters."""

import ast
import functools
import hashlib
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
