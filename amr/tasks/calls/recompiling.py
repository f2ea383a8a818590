"""Compiles a changed copy of a function, provided that its source is still that function's.

The whole file is compiled, as it was on import, and must give the very code that is running. So an
edited file, an import hook or a missing source can only mean that there is no copy.
"""

import ast
import linecache
import warnings
from collections.abc import Callable
from types import CodeType


def recompiled(code: CodeType, rewrite: Callable[[ast.FunctionDef], bool]) -> CodeType | None:
    """Return the code as `rewrite` changes its definition, or None if that declines."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(linecache.getlines(code.co_filename)))
            definition = _definition(tree, code)
            if definition and _compiled(tree, code) == code and rewrite(definition):
                return _compiled(ast.fix_missing_locations(tree), code)
    except (SyntaxError, ValueError, RecursionError):
        pass
    return None


def _definition(tree: ast.Module, code: CodeType) -> ast.FunctionDef | None:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = node.decorator_list[0] if node.decorator_list else node
            if first.lineno == code.co_firstlineno:
                return node
    return None


def _compiled(tree: ast.Module, like: CodeType) -> CodeType | None:
    waiting = [compile(tree, like.co_filename, "exec", dont_inherit=True)]
    while waiting:
        code = waiting.pop()
        if (code.co_name, code.co_firstlineno) == (like.co_name, like.co_firstlineno):
            return code
        waiting += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return None
