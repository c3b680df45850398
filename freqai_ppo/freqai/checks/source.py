"""Reading a strategy's source: which columns each of its methods reads and writes, and where."""

import ast
import inspect
import linecache
import site
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import freqtrade

from freqai_ppo.text import printable

UNKNOWN = "{}"  # in a name, a part that is known only once the code runs
TEMPLATES = Path(freqtrade.__file__).parent / "templates"
_LIBRARIES = [
    Path(sysconfig.get_path("stdlib")),
    Path(sysconfig.get_path("purelib")),
    TEMPLATES.parent,  # freqtrade
    Path(__file__).parents[2],  # this package
    Path(site.getusersitepackages()),
]


class Place(NamedTuple):
    """A line of source. It prints with its file's name and its code."""

    file: Path
    line: int

    def __str__(self) -> str:
        code = linecache.getline(str(self.file), self.line).strip()
        return printable(f"{self.file.name}:{self.line}: {code}")


class Use(NamedTuple):
    """A column's or a tag's name, and a line that reads it."""

    name: str
    place: Place


def is_users(function: object) -> bool:
    """Say whether the user defined this function. freqtrade's templates count as the user's."""
    module = getattr(function, "__module__", None) or ""
    is_library = module.startswith(("freqtrade.", "freqai_ppo."))
    return not is_library or module.startswith("freqtrade.templates.")


def is_users_file(file: Path) -> bool:
    """Say whether a file is the user's or one of freqtrade's templates, and no library's."""
    is_library = any(file.is_relative_to(folder) for folder in _LIBRARIES)
    return file.is_file() and (file.parent == TEMPLATES or not is_library)


@dataclass(frozen=True)
class Code:
    """The source of one function of a strategy, which is read and never run."""

    function: FunctionType
    strategy: object

    @cached_property
    def tree(self) -> ast.AST:
        """The function's syntax tree, or a bare `pass` where there is no source."""
        first_line = self.function.__code__.co_firstlineno  # that of its first decorator, if any
        file = str(_file(self.function))
        linecache.checkcache(file)
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
                if isinstance(node, ast.FunctionDef | ast.Lambda):
                    decorators = getattr(node, "decorator_list", [])
                    if min(each.lineno for each in (node, *decorators)) == first_line:
                        return node
        return ast.Pass()

    def place(self, node: Any) -> Place:
        """Return where a node of the tree stands."""
        return Place(_file(self.function), node.lineno)

    def texts(self, node: ast.AST) -> list[str]:
        """Return the strings that an expression comes to, as far as the source shows them."""
        value: object = None
        match node:
            case ast.Constant():
                value = node.value
            case ast.List() | ast.Tuple() | ast.Set():
                return [text for each in node.elts for text in self.texts(each)]
            case ast.JoinedStr():
                value = "".join(map(self._part, node.values))
            case ast.BinOp(op=ast.Add()) if self.texts(node.left):
                value = self._part(node.left) + self._part(node.right)
            case ast.Name() | ast.Attribute():
                value = self._named(node)
        values = value if isinstance(value, list | tuple) else [value]
        return [each for each in values if isinstance(each, str)]

    def writes(self, tree: ast.AST | None = None) -> list[str]:
        """Return the columns that the function, or this part of it, assigns to."""
        return [text for key in self._written(tree) for text in self.texts(key)]

    def reads(self, tree: ast.AST | None = None) -> Iterator[Use]:
        """Yield each name that the function, or this part of it, looks up in a frame or a row.

        A label counts wherever it stands, since a string that begins with `&` is never prose.
        """
        skipped = {node for key in self._written(tree) for node in ast.walk(key)}
        for node in ast.walk(tree or self.tree):  # each node comes before its parts
            if node in skipped:
                continue
            if isinstance(node, ast.JoinedStr | ast.BinOp) and self.texts(node):
                skipped.update(ast.walk(node))  # the pieces of a name are no names
            names = [text for text in self.texts(node) if text.startswith("&")]
            match node:
                case (
                    ast.Subscript(ctx=ast.Load(), slice=key)
                    | ast.Call(func=ast.Attribute(attr="get"), args=[key, *_])
                ):
                    names = self.texts(key)
                case ast.Attribute(ctx=ast.Load()) if not _is_self(node.value):
                    names = [node.attr]
            for name in names:
                yield Use(name, self.place(node))

    def calls(self) -> Iterator[FunctionType]:
        """Yield the user's methods and plain functions that this function names."""
        for node in ast.walk(self.tree):
            match node:
                case ast.Attribute(value=ast.Call(func=ast.Name(id="super"))):
                    function = _function(self._inherited(node.attr))
                case ast.Name() | ast.Attribute():
                    function = _function(self._named(node))
                case _:
                    function = None
            if function is None:
                continue
            if is_users_file(_file(function)) or _file(function) == _file(self.function):
                yield function

    def _written(self, tree: ast.AST | None) -> list[ast.AST]:
        """Return each `key` of `frame[key] = ` and of `frame.loc[rows, key] = `."""
        return [
            node.slice.elts[-1] if isinstance(node.slice, ast.Tuple) else node.slice
            for node in ast.walk(tree or self.tree)
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        ]

    def _part(self, node: ast.AST) -> str:
        """Return one piece of an f-string or a sum of strings, or `UNKNOWN`."""
        texts = self.texts(node.value if isinstance(node, ast.FormattedValue) else node)
        return texts[0] if len(texts) == 1 else UNKNOWN

    def _named(self, node: ast.Name | ast.Attribute) -> object:
        """Return the global or the attribute that a name stands for, and run no property."""
        if isinstance(node, ast.Name):
            is_local = node.id in self.function.__code__.co_varnames
            return None if is_local else self.function.__globals__.get(node.id)
        owner = self.strategy if _is_self(node.value) else None
        if isinstance(node.value, ast.Name):
            owner = owner or self._named(node.value)
        return inspect.getattr_static(owner, node.attr, None) if owner is not None else None

    def _inherited(self, name: str) -> object:
        """Return what `super().<name>` stands for within this function, or None."""
        classes = [vars(base) for base in type(self.strategy).__mro__]
        defined_in = 0
        for index, members in enumerate(classes):
            if self.function in map(_function, members.values()):
                defined_in = index
                break
        for members in classes[defined_in + 1 :]:
            if name in members:
                return members[name]
        return None


def code_of(strategy: object, *methods: str) -> list[Code]:
    """Return those of these methods that the user wrote, and all the user's code that they call."""
    functions = (_function(inspect.getattr_static(strategy, name, None)) for name in methods)
    queue = [function for function in functions if function and is_users(function)]
    visited: dict[FunctionType, Code] = {}
    while queue:
        function = queue.pop(0)
        if function not in visited:
            visited[function] = Code(function, strategy)
            queue += visited[function].calls()
    return list(visited.values())


def place_of_member(strategy: object, name: str) -> Place | None:
    """Return where the user defined a method or a property, if they did and it has a source."""
    codes = code_of(strategy, name)
    if not codes or isinstance(codes[0].tree, ast.Pass):
        return None
    return codes[0].place(codes[0].tree)


def _function(member: Any) -> FunctionType | None:
    """Return the plain function behind a method, a property or a decorated function."""
    if isinstance(member, property | cached_property):
        member = member.fget if isinstance(member, property) else member.func
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    if isinstance(member, FunctionType):
        member = inspect.unwrap(member)
    return member if isinstance(member, FunctionType) else None


def _file(function: Callable[..., Any]) -> Path:
    return Path(function.__code__.co_filename)


def _is_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id in ("self", "cls")
