"""Loading plugins one at a time, and calling each on its own."""

import threading
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from types import TracebackType
from typing import Any, Self, TypeVar

import pluggy

from . import hookspecs
from .errors import LoopError
from .faults import Faults
from .secret import describe
from .state import StateRoot

T = TypeVar("T")

CORE = "core"


class Isolated:
    """``with Isolated() as attempt:`` runs foreign code, and leaves its failure in `error`.

    Ctrl-C passes through. So does an exit on the main thread, which is how a program answers a
    signal, unless `exits` says that the foreign code is the likelier cause.
    """

    error: BaseException | None = None

    def __init__(self, *, exits: bool = False) -> None:
        self._exits = exits

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        self.error = error
        if isinstance(error, SystemExit) and not self._exits:
            return threading.current_thread() is not threading.main_thread()
        return not isinstance(error, KeyboardInterrupt)

    @property
    def failure(self) -> BaseException:
        """`error`, after a block that returns when it succeeds."""
        assert self.error
        return self.error


@cache
def installed() -> list[EntryPoint]:
    return sorted(entry_points(group="the_loop"), key=lambda entry: (entry.name, entry.value))


def resolve(target: T | str) -> T:
    """The object itself, or the one that a ``"module:name"`` string stands for."""
    if not isinstance(target, str):
        return target
    module, _, name = target.partition(":")
    found: T = getattr(import_module(module), name)
    return found


class Plugins:
    """The enabled plugins. With a `root`, their faults are logged and kept for other processes."""

    def __init__(self, enabled: Iterable[str] | None = None, root: StateRoot | None = None) -> None:
        self.broken: dict[str, str] = {}
        """Why each plugin that did not load failed."""
        self._root = root
        self._manager = pluggy.PluginManager("the_loop")
        self._manager.add_hookspecs(hookspecs)
        self.faults = Faults(root)
        self._registries: dict[str, dict[str, tuple[str, Any]]] = {}
        self.add(CORE, lambda: import_module("the_loop_core.builtin"))
        for entry in installed():
            if enabled is None or entry.name in enabled:
                taken = self.has(entry.name) or entry.name in self.broken
                self.add(
                    f"{entry.name} ({entry.value})" if taken else entry.name, entry.load, taken
                )

    def add(self, name: str, load: Callable[[], object], name_is_taken: bool = False) -> None:
        """Load and register one plugin, or note why it is broken."""
        with Isolated(exits=True) as attempt:
            if name_is_taken:
                raise LoopError("another installed plugin has the same name: uninstall one")
            self._register(name, load())
        self._registries.clear()
        if attempt.error:
            if self.has(name):
                self._manager.unregister(name=name)
            self.broken[name] = describe(attempt.error)
            if self._root:
                self._root.log.error("plugin.failed", plugin=name, error=self.broken[name])

    def _register(self, name: str, plugin: object) -> None:
        self._manager.register(plugin, name)
        for hook in self._manager.get_hookcallers(plugin) or ():
            for each in hook.get_hookimpls():
                if each.plugin is not plugin:
                    continue
                if not (hook.has_spec() or each.optionalhook):
                    raise LoopError(f"there is no hook called {hook.name}")
                if each.wrapper or each.hookwrapper:
                    raise LoopError(f"{hook.name} is a wrapper, and hooks are called one by one")

    def has(self, name: str) -> bool:
        return self._manager.has_plugin(name)

    def implement(self, hook: str) -> bool:
        return bool(self._implementations(hook))

    def call(
        self, hook: str, check: Callable[[Any], T], /, *, hide: str = "", **arguments: object
    ) -> tuple[dict[str, T], dict[str, str]]:
        """Call each implementation. Return the results, passed through `check`, and the errors.

        Both are keyed by plugin. Results of None are left out, and no error quotes `hide`.
        """
        results, errors = {}, {}
        for each in self._implementations(hook):
            name = each.plugin_name
            with Isolated(exits=True) as attempt:
                result = each.function(*[arguments[argument] for argument in each.argnames])
                if result is not None:
                    results[name] = check(result)
            if attempt.error:
                errors[name] = self.blame(name, hook, attempt.error, hide)
            else:
                self.faults.clear(f"{name}.{hook}")
        return results, errors

    def notify(self, hook: str, /, *, hide: str = "", **arguments: object) -> dict[str, str]:
        """Call a hook that returns nothing, and return the errors by plugin."""
        return self.call(hook, bool, hide=hide, **arguments)[1]

    def registry(self, hook: str) -> dict[str, tuple[str, Any]]:
        """What a registering hook brings: for each name, the plugin and the thing."""
        if hook not in self._registries:
            merged: dict[str, tuple[str, Any]] = {}
            for plugin, things in self.call(hook, dict)[0].items():
                for name, thing in things.items():
                    first = merged.setdefault(str(name), (plugin, thing))[0]
                    if first != plugin and hook != "generated_paths":
                        self.blame(plugin, hook, LoopError(f"{first} already provides {name!r}"))
            self._registries[hook] = merged
        return self._registries[hook]

    def build(self, hook: str, name: str, make: Callable[[Any], T]) -> T:
        """Import what a plugin registered and `make` something of it, or raise a `LoopError`."""
        plugin, thing = self.registry(hook)[name]
        with Isolated(exits=True) as attempt:
            return make(resolve(thing))
        if isinstance(error := attempt.failure, LoopError):
            raise error
        raise LoopError(f"the plugin {plugin} is broken: {self.blame(plugin, hook, error)}")

    def blame(self, plugin: str, hook: str, error: BaseException, hide: str = "") -> str:
        """Keep a fault until that hook next succeeds. It is logged when it is new."""
        reason = describe(error, hide)
        if self.faults.note(f"{plugin}.{hook}", reason) and self._root:
            self._root.log.error("plugin.failed", plugin=plugin, hook=hook, error=reason)
        return reason

    def may_lack(self, hook: str) -> bool:
        """Whether a broken plugin could be why a registry does not have some name."""
        return bool(self.broken) or any(key.endswith(f".{hook}") for key in [*self.faults.own])

    def problems(self) -> dict[str, str]:
        """What is wrong with each enabled plugin, as seen by any process in the last day."""
        found = dict(self.broken)
        for key, reason in self.faults.current().items():
            name, _, hook = key.rpartition(".")
            if any(each.plugin_name == name for each in self._implementations(hook)):
                fault = f"{hook} failed: {reason}"
                found[name] = f"{found[name]}; {fault}" if name in found else fault
        return found

    def _implementations(self, hook: str) -> list[pluggy.HookImpl]:
        caller = getattr(self._manager.hook, hook, None)
        return caller.get_hookimpls() if caller else []


def expect(kind: type[T]) -> Callable[[object], T]:
    """A check for `Plugins.call`: the result is a `kind`."""

    def check(result: object) -> T:
        if not isinstance(result, kind):
            raise TypeError(f"it gave a {type(result).__name__}, not a {kind.__name__}")
        return result

    return check


def expect_many(kind: type[T]) -> Callable[[Iterable[object]], list[T]]:
    return lambda results: list(map(expect(kind), results))
