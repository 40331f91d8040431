"""A comment on a ticket, and where it stands among the ticket's questions."""

from datetime import datetime
from typing import Any, NamedTuple, Self

from the_loop_core import ChannelError, Event, http

from .api import content


class Comment(NamedTuple):
    work_item: str
    id: int
    body: str
    url: str
    at: float
    updated_at: float
    login: str | None
    """None if the account was deleted."""
    by_bot: bool
    by_owner: bool

    @classmethod
    def parse(cls, work_item: str, found: Any) -> Self:
        """From GitHub's JSON, for a ticket or for the ``github:OWNER/REPO`` that holds it."""
        try:
            if "#" not in work_item:
                work_item += f"#{int(found['issue_url'].rpartition('/')[2])}"
            user = found.get("user") or {}
            login = user.get("login") or ""
            return cls(
                work_item,
                int(found["id"]),
                (found.get("body") or "").replace("\r\n", "\n"),
                found["html_url"].strip(),
                datetime.fromisoformat(found["created_at"]).timestamp(),
                datetime.fromisoformat(found.get("updated_at", found["created_at"])).timestamp(),
                login or None,
                by_bot=user.get("type") == "Bot" or login.endswith("[bot]"),
                by_owner=found.get("author_association") == "OWNER",
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            raise ChannelError("a comment is not in GitHub's format") from None

    @property
    def key(self) -> str:
        return f"github:comment:{self.id}"

    def follows(self, question: Event) -> bool:
        """Ids rise with time, and unlike GitHub's clock and ours they cannot disagree."""
        record = (question.url or "").rpartition("#issuecomment-")[2]
        return self.id > int(record) if record.isdecimal() else self.at >= int(question.at)


def listed(scope: str, page: http.Response) -> list[Comment]:
    return [Comment.parse(scope, each) for each in content(page, list)]
