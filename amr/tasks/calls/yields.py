"""Rewrites each `yield key, value` of a function as appends to two lists.

The user's statements keep their order and their line numbers. A loop pauses now and then, with a
bare `yield`, so that a record with endless pairs still takes bounded memory. A function with any
other kind of `yield` is declined.

The added code is in the templates below. It lets go of the user's objects as soon as the generator
would: a `memoryview` that lived on in an added variable would keep its `mmap` from closing.
"""

import ast

from amr.tasks.calls.snapshots import SHORT_TEXT

_ADDED = (".out", ".type", ".len")
"""The added parameters. A user's name may shadow a built-in, but cannot be spelled with a dot."""
_SEES_LOCALS = frozenset({"locals", "vars", "dir", "eval", "exec", "breakpoint"})
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

# Names in capitals stand for the user's code. All others get a dot.
_START = "left = out.stride"
_KEY = "out.keys.append(KEY)"
_COPIED_KEY = """
key = KEY
out.keys.append({key})
del key
"""
_PAIR = """
key = KEY
value = VALUE
if {is_light}:
    out.values.append(value)
else:
    out.values.append(out.take(value))
    if not out.room:
        left = 1
out.keys.append({key})
del key, value
"""
_IS_ATOM = "type({0}) in out.atoms"
_IS_LIGHT = (  # The two commonest types come first, since `is` costs a fifth of `in`.
    "((kind := type({0})) is out.integer "
    f"or (len({{0}}) < {SHORT_TEXT} if kind is out.text else kind in out.scalars))"
)
_PAUSE = """
left -= 1
if not left:
    left = out.stride
    yield
"""
_EACH_A_KEY = """
items = ITEMS
try:
    if type(items) is out.list and len(items) < out.wanted:
        out.keys += items
finally:
    del items
"""
_EACH_WORD = """
text = TEXT
if type(text) is out.str:
    out.keys.append(text)
    out.room -= len(text) >> 7
else:
    try:
        words = text.split()
        if type(words) is out.list and len(words) < out.room:
            out.keys.append({words})
            out.room -= len(words)
        else:
            for word in words:
                out.keys.append([{word}])
                yield
    finally:
        text = words = word = None
"""
"""A text waits in `keys` to be split later. It has many words, so it takes more of the room."""


class Appending(ast.NodeTransformer):
    """Call `rewrite` once. The function then needs defaults for `out`, `type` and `len`."""

    def __init__(self, copies_keys: bool) -> None:
        self._copies_keys = copies_keys
        self.constant: ast.Constant | None = None
        """The value of every pair, if it is one literal. Then only keys are appended."""
        self.defers_split = False
        """Whether texts are appended in place of their words, which are the keys."""
        self._yields = 0
        self._names: list[str] = []
        self._loops = 0

    def rewrite(self, definition: ast.FunctionDef) -> bool:
        """Change the definition in place, or return False."""
        nodes = [node for statement in definition.body for node in ast.walk(statement)]
        pairs = list(filter(None, map(_yielded_pair, nodes)))
        self._names = [node.id for node in nodes if isinstance(node, ast.Name)]
        for node in nodes:
            self._names += node.names if isinstance(node, ast.Global | ast.Nonlocal) else ()
        if (
            len(pairs) != sum(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
            or any(isinstance(node, _SCOPES) for node in nodes)
            or _SEES_LOCALS.intersection(self._names)
            or definition.args.vararg
        ):
            return False
        self._yields, values = len(pairs), [value for _, value in pairs]
        if len(set(map(ast.dump, values))) == 1 and isinstance(values[0], ast.Constant):
            self.constant = values[0]
        self.generic_visit(definition)
        if any(isinstance(node, ast.Yield) for node in ast.walk(definition)):
            definition.body[:0] = _filled(_START, definition.body[0])
        definition.args.args += map(ast.arg, _ADDED)
        return True

    def visit_Expr(self, node: ast.Expr) -> ast.Expr | list[ast.stmt]:
        if not (pair := _yielded_pair(node)):
            return node
        key, value = pair
        template = _PAIR if not self.constant else _COPIED_KEY if self._copies_keys else _KEY
        template = template.format(
            key=f"key if {_each_part(_IS_ATOM, 'key', key)} else out.copy(key)"
            if self._copies_keys
            else "key",
            is_light=_each_part(_IS_LIGHT, "value", value),
        )
        return _filled(template + "\n" + _PAUSE * bool(self._loops), node, KEY=key, VALUE=value)

    def visit_While(self, node: ast.While | ast.For) -> ast.stmt:
        self._loops += 1
        self.generic_visit(node)
        self._loops -= 1
        return node

    def visit_For(self, node: ast.For) -> ast.stmt | list[ast.stmt]:
        if not self._yields_each_item(node):
            return self.visit_While(node)
        match node.iter:
            case ast.Call(ast.Attribute(text, "split"), [], []) if self._yields == 1:
                self.defers_split = True
                copy = "out.copy({})" if self._copies_keys else "{}"
                template = _EACH_WORD.format(
                    word=copy.format("word"), words=copy.format("words[:]")
                )
                return _filled(template, node, TEXT=text)
        if self._copies_keys:
            return self.visit_While(node)
        statements = _filled(_EACH_A_KEY, node, ITEMS=node.iter)
        node.iter = ast.Name(".items", ast.Load())
        choice = next(inner for inner in ast.walk(statements[1]) if isinstance(inner, ast.If))
        choice.orelse = [self.visit_While(node)]
        return statements

    def _yields_each_item(self, loop: ast.For) -> bool:
        """Whether this is `for word in words: yield word, 1`, with no other use of `word`."""
        match loop, _yielded_pair(loop.body[0]):
            case ast.For(target=ast.Name(name), body=[_], orelse=[]), (ast.Name(key), _):
                is_alone = name == key and self._names.count(name) == 2
                return is_alone and bool(self.constant) and not self._loops
        return False


def _yielded_pair(node: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    match node:
        case ast.Expr(ast.Yield(ast.Tuple([key, value] as both))) if _are_plain(both):
            return key, value
    return None


def _are_plain(items: list[ast.expr]) -> bool:
    return not any(isinstance(item, ast.Starred) for item in items)


def _each_part(test: str, name: str, source: ast.expr) -> str:
    """Return code that tests whether the variable `name`, which holds `source`, can be kept as is.

    Nobody else holds a tuple, list or dict that was made on the spot, so only its items matter.
    """
    return " and ".join(map(test.format, _parts(name, source) or [name]))


def _parts(name: str, source: ast.expr) -> list[str]:
    match source:
        case ast.Tuple(items) | ast.List(items) if _are_plain(items):
            places = list(map(str, range(len(items))))
        case ast.Dict(keys, items) if all(map(_is_text, keys)):
            places = [ast.unparse(key) for key in keys if key]
        case ast.Constant(None | int() | float()):
            return []
        case _:
            return [name]
    # Of a key that is written twice, the last item counts.
    last = dict(zip(places, items, strict=True))
    return [part for place, item in last.items() for part in _parts(f"{name}[{place}]", item)]


def _is_text(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _filled(template: str, place: ast.AST, **parts: ast.expr) -> list[ast.stmt]:
    """Return a template's statements, with the user's code in them, on the line of `place`."""

    class Filling(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            node.id = f".{node.id}"
            return parts.get(node.id[1:], node)

    tree = ast.parse(template)
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    return list(Filling().visit(tree).body)
