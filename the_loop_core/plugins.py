"""Loading plugins one at a time, and calling each on its own."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar
from urllib.parse import quote

import pluggy

from . import hookspecs
from .errors import LoopError
from .files import open_private
from .secret import describe
from .state import StateRoot

T = TypeVar("T")

CORE = "core"
FAULTS_FADE_AFTER = 24 * 3600


class Isolated:
    """``with Isolated() as attempt:`` runs foreign code, and leaves its failure in `error`."""

    error: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        self.error = error
        return not isinstance(error, KeyboardInterrupt)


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
        self._faults: dict[str, str | None] = {}
        self._registries: dict[str, dict[str, tuple[str, Any]]] = {}
        self.recall_faults()
        self.add(CORE, lambda: import_module("the_loop_core.builtin"))
        for entry in installed():
            if enabled is None or entry.name in enabled:
                taken = self.has(entry.name) or entry.name in self.broken
                self.add(
                    f"{entry.name} ({entry.value})" if taken else entry.name, entry.load, taken
                )

    def recall_faults(self) -> None:
        """Learn which faults other processes have kept. Each is read only when asked for."""
        if self._root:
            with suppress(OSError):
                self._faults = dict.fromkeys(os.listdir(self._root / "faults")) | self._faults

    def add(self, name: str, load: Callable[[], object], name_is_taken: bool = False) -> None:
        """Load and register one plugin, or note why it is broken."""
        with Isolated() as attempt:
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
        return bool(getattr(self._manager.hook, hook).get_hookimpls())

    def call(
        self, hook: str, check: Callable[[Any], T], /, *, hide: str = "", **arguments: object
    ) -> tuple[dict[str, T], dict[str, str]]:
        """Call each implementation. Return the results, passed through `check`, and the errors.

        Both are keyed by plugin. Results of None are left out, and no error quotes `hide`.
        """
        results, errors = {}, {}
        for each in getattr(self._manager.hook, hook).get_hookimpls():
            name = each.plugin_name
            with Isolated() as attempt:
                result = each.function(*[arguments[argument] for argument in each.argnames])
                if result is not None:
                    results[name] = check(result)
            if attempt.error:
                errors[name] = self.blame(name, hook, attempt.error, hide)
            elif self._faults:
                self._absolve(name, hook)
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
        with Isolated() as attempt:
            return make(resolve(thing))
        assert attempt.error
        if isinstance(attempt.error, LoopError):
            raise attempt.error
        raise LoopError(f"the plugin {plugin} is broken: {self.blame(plugin, hook, attempt.error)}")

    def blame(self, plugin: str, hook: str, error: BaseException, hide: str = "") -> str:
        """Keep a fault until that hook next succeeds. It is logged when it is new."""
        reason, key = describe(error, hide), _fault_name(plugin, hook)
        if self._root:
            if self._faults.get(key) != reason:
                self._root.log.error("plugin.failed", plugin=plugin, hook=hook, error=reason)
            flags = os.O_WRONLY | os.O_TRUNC
            with suppress(OSError), open(open_private(self._fault(key), flags), "wb") as file:
                file.write(reason.encode())
        self._faults[key] = reason
        return reason

    def _absolve(self, plugin: str, hook: str) -> None:
        key = _fault_name(plugin, hook)
        if self._faults.pop(key, False) is not False and self._root:
            with suppress(OSError):
                self._fault(key).unlink()

    def _fault(self, key: str) -> Path:
        assert self._root
        return self._root / "faults" / key

    def may_lack(self, hook: str) -> bool:
        """Whether a broken plugin could be why a registry does not have some name."""
        failed = (key for key, reason in self._faults.items() if reason)
        return bool(self.broken) or any(key.endswith(f".{hook}") for key in failed)

    def problems(self) -> dict[str, str]:
        """What is wrong with each enabled plugin, as seen by any process in the last day."""
        found = dict(self.broken)
        for name, plugin in self._manager.list_name_plugin() if self._faults else ():
            for hook in self._manager.get_hookcallers(plugin) or ():
                if reason := self._reason(_fault_name(name, hook.name)):
                    fault = f"{hook.name} failed: {reason}"
                    found[name] = f"{found[name]}; {fault}" if name in found else fault
        return found

    def _reason(self, key: str) -> str | None:
        if self._faults.get(key, "") is None:
            with suppress(OSError):
                if time.time() - self._fault(key).stat().st_mtime < FAULTS_FADE_AFTER:
                    return self._fault(key).read_text("utf-8", "replace")
        return self._faults.get(key)


def _fault_name(plugin: str, hook: str) -> str:
    return f"{quote(plugin, safe='')}.{hook}"


def expect(kind: type[T]) -> Callable[[object], T]:
    """A check for `Plugins.call`: the result is a `kind`."""

    def check(result: object) -> T:
        if not isinstance(result, kind):
            raise TypeError(f"it gave a {type(result).__name__}, not a {kind.__name__}")
        return result

    return check


def expect_many(kind: type[T]) -> Callable[[Iterable[object]], list[T]]:
    return lambda results: list(map(expect(kind), results))
