"""Compiles a changed copy of a function, provided that its source is still that function's.

Only the function's own lines are parsed, so the size of its file costs nothing. What the compiler
took from the rest of the file is read off the running code and rebuilt around them: the enclosing
classes and functions, and the imports. Compiled unchanged, that must give the very code that is
running. So an edited file, an import hook or a missing source can only mean that there is no copy.
"""

import __future__

import ast
import dis
import inspect
import linecache
import tokenize
import warnings
from bisect import bisect
from collections.abc import Callable
from itertools import accumulate
from types import CodeType

from amr.caller.code_names import with_nested

_MOST_LINES = 2000
_MOST_CHARACTERS = 100_000


def recompiled(code: CodeType, rewrite: Callable[[ast.FunctionDef], bool]) -> CodeType | None:
    """Return the code as `rewrite` changes its definition, or None if that declines."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if (definition := _definition(code)) is None:
                return None
            tree = ast.Module([*_imports(definition, code), _enclosed(definition, code)], [])
            if _compiled(tree, code) == code and rewrite(definition):
                return _compiled(tree, code)
    except (SyntaxError, ValueError, RecursionError, tokenize.TokenError):
        pass
    return None


def _definition(code: CodeType) -> ast.FunctionDef | None:
    """Parse the function where it stands, so that lines and columns keep their numbers."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :][:_MOST_LINES]
    lines = lines[: bisect(list(accumulate(map(len, lines))), _MOST_CHARACTERS)]
    source = "".join(inspect.getblock(lines))
    tree = ast.parse(("if True:\n" if source[:1].isspace() else "\n") + source)
    ast.increment_lineno(tree, code.co_firstlineno - 2)
    return next((node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)), None)


def _enclosed(definition: ast.stmt, code: CodeType) -> ast.stmt:
    """Put the definition in empty classes and functions, as its qualified name lists them."""
    closure = ", ".join(code.co_freevars)
    for scope in reversed(code.co_qualname.replace(".<locals>", "()").split(".")[:-1]):
        head = f"def {scope[:-2]}({closure})" if scope.endswith("()") else f"class {scope}"
        (outer,) = ast.parse(f"{head}: pass").body
        assert isinstance(outer, ast.FunctionDef | ast.ClassDef)
        outer.body, definition = [definition], outer
    return definition


def _imports(definition: ast.FunctionDef, code: CodeType) -> list[ast.stmt]:
    """Python compiles `name.f()` as a method call unless the file imports `name`."""
    method_ends = {
        (step.positions.end_lineno, step.positions.end_col_offset)
        for inner in with_nested(code)
        for step in dis.get_instructions(inner)
        if step.positions and (step.opname == "LOAD_METHOD" or "NULL|self" in step.argrepr)
    }
    has_methods: dict[str, bool] = {}
    for node in ast.walk(definition):
        match node:
            case ast.Call(ast.Attribute(ast.Name(name)) as called):
                is_method = (called.end_lineno, called.end_col_offset) in method_ends
                has_methods[name] = has_methods.get(name) or is_method
    return [ast.Import([ast.alias(name)]) for name in has_methods if not has_methods[name]]


def _compiled(tree: ast.Module, like: CodeType) -> CodeType | None:
    flags = like.co_flags & __future__.annotations.compiler_flag
    module = compile(ast.fix_missing_locations(tree), like.co_filename, "exec", flags, True)
    place = like.co_qualname, like.co_firstlineno
    return next(
        (c for c in with_nested(module) if (c.co_qualname, c.co_firstlineno) == place), None
    )
