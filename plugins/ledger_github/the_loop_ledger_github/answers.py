"""Which questions a comment answers, and with what words. When in doubt, none."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from string import punctuation
from typing import Literal, NamedTuple

from the_loop_core import Event

from .record import ENVELOPE, HEADING, LAST_WORDS, render

Kind = Literal["quote", "code", "prose"]

_SHORTEST_QUOTE = 12
_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,})")
_QUOTE_MARK = re.compile(r"^ {0,3}> ?", re.M)
_MAIL_ATTRIBUTION = re.compile(r"^On [^\n]{1,200}\n?[^\n]{0,200}wrote:\n+(?=>)", re.M)


class Answer(NamedTuple):
    question_ids: tuple[str, ...]
    text: str


class _Part(NamedTuple):
    """What stands under one quote or label. An ambiguous quote's has no ids."""

    ids: tuple[str, ...]
    pieces: list[tuple[Kind, str]]


def read_answers(body: str, questions: Sequence[Event]) -> list[Answer]:
    """The answers in a comment to a ticket's questions. No question is in two of them."""
    names, records = _Names(body, questions), _Records(questions)
    parts = [_Part((), [])]
    for kind, text in _blocks(_tidy(body)):
        quoted = records.quoted_in(_QUOTE_MARK.sub("", text)) if kind == "quote" else None
        if quoted is None:
            first, labelled = names.split(text) if kind == "prose" else (text, [])
            parts[-1].pieces.append((kind, first))
            parts += labelled
        elif not set(quoted).intersection(parts[-1].ids):
            parts.append(_Part(quoted if len(quoted) == 1 else (), []))
    if any(part.ids for part in parts):
        return _addressed(*parts)
    pieces = [piece for part in parts for piece in part.pieces]
    ids = names.mentioned("".join(text for kind, text in pieces if kind == "prose"))
    # An id with only a mention or a question mark points at the question, and says nothing.
    pointer = rf"(?i){_any_of(ids)}|@[\w-]+|[{re.escape(punctuation)}]"
    says = _has_words((kind, re.sub(pointer, "", text)) for kind, text in pieces)
    return [Answer(ids, _text(pieces))] if ids and says else []


def _addressed(opening: _Part, *parts: _Part) -> list[Answer]:
    """Each question gets the comment's opening words, and those under its quote or label."""
    alone = len({part.ids for part in parts if part.ids}) == 1
    if not alone and _has_words(opening.pieces) and not _has_words(parts[-1].pieces):
        return []  # The words may stand above their quotes, and not under them.
    said: dict[str, list[tuple[Kind, str]]] = {}
    for part in parts:
        for id in part.ids:
            said.setdefault(id, []).extend(part.pieces)
    ids_by_text: dict[str, list[str]] = {}
    for id, pieces in said.items():
        if _has_words(pieces) or (alone and _has_words(opening.pieces)):
            ids_by_text.setdefault(_text(opening.pieces + pieces), []).append(id)
    return [Answer(tuple(ids), text) for text, ids in ids_by_text.items()]


def _has_words(pieces: Iterable[tuple[Kind, str]]) -> bool:
    return any(kind != "quote" and text.strip() for kind, text in pieces)


def _text(pieces: Iterable[tuple[Kind, str]]) -> str:
    return "".join(text for _, text in pieces).strip()


def _tidy(body: str) -> str:
    """Without envelopes and a mail's "wrote:" line, and with a pasted record as a quote."""
    body = _MAIL_ATTRIBUTION.sub("", re.sub(ENVELOPE, "", body))
    pasted, last = re.search(f"^{HEADING}", body, re.M), body.rfind(LAST_WORDS)
    if not pasted or last < pasted.start():
        return body
    start, end = pasted.start(), last + len(LAST_WORDS)
    return f"{body[:start]}{re.sub('(?m)^', '> ', body[start:end])}\n{body[end:]}"


def _lines(text: str) -> Iterator[tuple[Kind, str]]:
    fence = ""
    for line in text.split("\n"):
        found = _FENCE.match(line)
        if fence or found:
            yield "code", line
            closes = found and found[1].startswith(fence) and found[1] == line.strip()
            fence = found[1] if found and not fence else "" if closes else fence
        else:
            yield "quote" if _QUOTE_MARK.match(line) else "prose", line


def _blocks(text: str) -> Iterator[tuple[Kind, str]]:
    for kind, lines in groupby(_lines(text), key=lambda each: each[0]):
        yield kind, "".join(f"{line}\n" for _, line in lines)


def _words(text: str) -> str:
    """What survives GitHub's rendering of a text and its turning that back into Markdown."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=```)text$", "", text, flags=re.M).casefold())
    return "".join(f" {word}" for word in words) + " "


class _Records:
    """Finds the questions that a quote is from."""

    def __init__(self, questions: Sequence[Event]) -> None:
        self._questions = {question.id: question for question in questions}

    @cached_property
    def _wordings(self) -> list[tuple[str, str, str]]:
        return [(id, _words(q.text), _words(render(q))) for id, q in self._questions.items()]

    def quoted_in(self, quote: str) -> tuple[str, ...] | None:
        """Every question that it could be from. None if it is a quote of something else."""
        headings = (re.match(HEADING, line) for kind, line in _lines(quote) if kind == "prose")
        if named := {found[1] for found in headings if found}:
            return tuple(named) if named <= self._questions.keys() else ()
        if (id := quote.strip("`* \n")) in self._questions:
            return (id,)
        if (words := _words(quote)).isspace():
            return None
        ids = tuple(id for id, text, _ in self._wordings if words == text)
        if ids:  # The whole of one question may also be a part of another.
            holders = (id for id, q in self._questions.items() if quote.strip() in q.text)
            ids = tuple({*ids, *holders})
        elif len(words.strip()) >= _SHORTEST_QUOTE:
            ids = tuple(id for id, _, record in self._wordings if words in record)
        return ids or None


class _Names:
    """Finds ids. One that is a plain word or number counts only in backticks, or as ``id:``."""

    def __init__(self, body: str, questions: Sequence[Event]) -> None:
        lowered = body.lower()
        self._ids = sorted((q.id for q in questions if q.id.lower() in lowered), key=len)[::-1]
        plain = _any_of(id for id in self._ids if id.isalpha() or id.isdigit())
        marked = _any_of(id for id in self._ids if not (id.isalpha() or id.isdigit()))
        self._name = rf"(?<![\w./:-])(?:{marked}(?![./-]*+\w)|(?<=`){plain}(?=`))"
        self._lead_in = rf"(?im)^(?:the-loop answer |/answer |(?:re|id): ?)(?=`?{marked}\b)"
        self._leading = rf"(?:{self._name}|\b{plain}(?=\**+:(?!\d)))"

    def mentioned(self, prose: str) -> tuple[str, ...]:
        return self._find(self._name, prose)

    def split(self, prose: str) -> tuple[str, list[_Part]]:
        """The text before the first label, and each labelled part.

        A label is one or more ids that start a line, or that start a clause and have a colon.
        """
        one = rf"[`*]{{0,3}}{self._leading}[`*]{{0,3}}"
        label = rf"{one}(?:(?:,? and |, ?| & | ){one}){{0,24}}"
        starts = rf"^(?:[-*] | {{0,3}})({label})(?:[:,.][`*]*(?=\s)|:| [-–—:](?=\s)|(?=\s)) *"
        labels = rf"(?im){starts}|(?:[,;]|(?<=[.])) ({label}): *"
        first, *rest = re.split(labels, re.sub(self._lead_in, "", prose))
        return first, [
            _Part(self._find(self._leading, f"{leading or inner}:"), [("prose", text)])
            for leading, inner, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True)
        ]

    def _find(self, pattern: str, text: str) -> tuple[str, ...]:
        """A phone may have changed an id's case, which is forgiven unless two ids then fit."""
        ids: list[str] = []
        for typed in dict.fromkeys(re.findall(pattern, text, re.I)):
            alike = [id for id in self._ids if id.lower() == typed.lower()]
            ids += [typed] if typed in alike else alike if len(alike) == 1 else []
        return tuple(dict.fromkeys(ids))


def _any_of(ids: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, ids)) or '(?!)'})"
