"""Named tokens for signing in. Only their hashes are stored."""

import hashlib
import secrets
from collections.abc import Collection, Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from simulators.kinds import UserError
from store.tables import Token

_LONGEST_NAME = 60


def hashed(token: str) -> str:
    """Returns the token's SHA-256. A fast hash is enough, as a token holds 256 random bits."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def create(session: Session, name: str) -> str:
    """Creates a token and returns it. It cannot be read again later."""
    name = name.strip()
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise UserError(f"name: give 1 to {_LONGEST_NAME} printable characters")
    if _named(session, name):
        raise UserError(f"name: {name} has a token already. Revoke it first to make another.")
    token = f"wl_{secrets.token_urlsafe(32)}"
    session.add(Token(name=name, hash=hashed(token)))
    return token


def revoke(session: Session, name: str) -> None:
    if not (token := _named(session, name.strip())):
        raise UserError(f"name: no token is named {name}. `worldlab token list` shows them.")
    session.execute(delete(Token).filter_by(name=token.name))


def _named(session: Session, name: str) -> Token | None:
    return next(
        (token for token in list_all(session) if token.name.casefold() == name.casefold()), None
    )


def list_all(session: Session) -> Sequence[Token]:
    return session.scalars(select(Token).order_by(Token.name)).all()


def owners(session: Session, hashes: Collection[str]) -> dict[str, str]:
    """Maps each hash that belongs to a valid token to that token's name."""
    rows = session.execute(select(Token.hash, Token.name).where(Token.hash.in_(hashes)))
    return dict(rows.all())
