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
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")),
    *(TEMPLATES.parent, Path(__file__).parents[1]),
    Path(site.getusersitepackages()),
]


class Place(NamedTuple):
    file: Path
    line: int

    def __str__(self) -> str:
        code = linecache.getline(str(self.file), self.line).strip()
        return printable(f"{self.file.name}:{self.line}: {code}")


class Use(NamedTuple):
    name: str
    place: Place


def is_users(function: object) -> bool:
    """freqtrade's example strategies are, too."""
    module = getattr(function, "__module__", None) or ""
    ours = module.startswith(("freqtrade.", "freqai_ppo."))
    return not ours or module.startswith("freqtrade.templates.")


def is_users_file(file: Path) -> bool:
    library = any(map(file.is_relative_to, _LIBRARIES))
    return file.is_file() and (file.parent == TEMPLATES or not library)


@dataclass(frozen=True)
class Code:
    """One function of a strategy's."""

    function: FunctionType
    strategy: object

    @cached_property
    def tree(self) -> ast.AST:
        """Empty, where there is no source."""
        first = self.function.__code__.co_firstlineno
        linecache.checkcache(file := str(_file(self.function)))
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
                if isinstance(node, ast.FunctionDef | ast.Lambda):
                    decorators = getattr(node, "decorator_list", [])
                    if min(each.lineno for each in (node, *decorators)) == first:
                        return node
        return ast.Pass()

    def place(self, node: Any) -> Place:
        return Place(_file(self.function), node.lineno)

    def texts(self, node: ast.AST) -> list[str]:
        """What an expression comes to, where that is a text, a constant's, or a list of them."""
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
        return [text for key in self._written(tree) for text in self.texts(key)]

    def reads(self, tree: ast.AST | None = None) -> Iterator[Use]:
        """Names that it looks up. A label counts wherever it stands, since it is never prose."""
        parts = {id(node) for key in self._written(tree) for node in ast.walk(key)}
        for node in ast.walk(tree or self.tree):  # each before its parts
            if id(node) in parts:
                continue
            if isinstance(node, ast.JoinedStr | ast.BinOp) and self.texts(node):
                parts.update(map(id, ast.walk(node)))
            names = [text for text in self.texts(node) if text.startswith("&")]
            match node:
                case (
                    ast.Subscript(ctx=ast.Load(), slice=key)
                    | ast.Call(func=ast.Attribute(attr="get"), args=[key, *_])
                ):
                    names = self.texts(key)
                case ast.Attribute(ctx=ast.Load()) if not _is_self(node.value):
                    names = [node.attr]
            yield from (Use(name, self.place(node)) for name in names)

    def calls(self) -> Iterator[FunctionType]:
        """The methods and plain functions of the user's that it names."""
        for node in ast.walk(self.tree):
            found: list[object] = []
            if isinstance(node, ast.Name | ast.Attribute):
                found = [self._named(node)]
            match node:
                case ast.Attribute(value=ast.Call(func=ast.Name(id="super"))):
                    found = self._inherited(node.attr)
            for function in filter(None, map(_function, found)):
                if is_users_file(_file(function)) or _file(function) == _file(self.function):
                    yield function

    def _written(self, tree: ast.AST | None) -> list[ast.AST]:
        """The keys of `frame[key] = ` and `frame.loc[rows, key] = `."""
        return [
            node.slice.elts[-1] if isinstance(node.slice, ast.Tuple) else node.slice
            for node in ast.walk(tree or self.tree)
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        ]

    def _part(self, node: ast.AST) -> str:
        texts = self.texts(node.value if isinstance(node, ast.FormattedValue) else node)
        return texts[0] if len(texts) == 1 else UNKNOWN

    def _named(self, node: ast.Name | ast.Attribute) -> object:
        """It runs none of the user's code."""
        if isinstance(node, ast.Name):
            local = node.id in self.function.__code__.co_varnames
            return None if local else self.function.__globals__.get(node.id)
        owner = self.strategy if _is_self(node.value) else None
        if isinstance(node.value, ast.Name):
            owner = owner or self._named(node.value)
        return inspect.getattr_static(owner, node.attr, None) if owner is not None else None

    def _inherited(self, name: str) -> list[object]:
        bases = [vars(base) for base in type(self.strategy).__mro__]
        holders = (
            n for n, base in enumerate(bases) if self.function in map(_function, base.values())
        )
        return [base[name] for base in bases[next(holders, 0) + 1 :] if name in base][:1]


def code_of(strategy: object, *methods: str) -> list[Code]:
    """These methods where they are the user's own, and all of the user's that they call."""
    own = (_function(inspect.getattr_static(strategy, name, None)) for name in methods)
    queue, found = [function for function in own if function and is_users(function)], {}
    for function in queue:
        if function not in found:
            found[function] = Code(function, strategy)
            queue += found[function].calls()
    return list(found.values())


def place_of_member(strategy: object, name: str) -> Place | None:
    found = [code for code in code_of(strategy, name)[:1] if hasattr(code.tree, "lineno")]
    return found[0].place(found[0].tree) if found else None


def _function(member: Any) -> FunctionType | None:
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
