"""Who may do what. The database holds only hashes of tokens and of browsers' cookies."""

import hashlib
import secrets
from datetime import timedelta
from typing import Literal, get_args

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from pairloom.curation.core.errors import PairloomError
from pairloom.service.errors import NotFound
from pairloom.service.fields import Body, Name
from pairloom.service.state.database import audit
from pairloom.service.state.tables import SignIn, Token, now

Role = Literal["viewer", "reviewer", "admin"]
ROLES: tuple[str, ...] = get_args(Role)
SIGN_IN_LASTS = timedelta(hours=12)


class NewToken(Body):
    name: Name
    """Shown in the audit log and on reviews."""
    role: Role


def has_role(token: Token, role: Role) -> bool:
    return ROLES.index(token.role) >= ROLES.index(role)


def add_token(session: Session, name: str, role: str, who: str) -> str:
    if _named(session, name):
        raise PairloomError(f"there is already a token named {name}")
    secret = f"plm_{secrets.token_urlsafe(32)}"
    session.add(Token(name=name, role=role, sha256=_hashed(secret)))
    audit(session, who, "token.add", f"{name} ({role})")
    return secret


def add_first_admin(session: Session) -> str | None:
    """Only if there is none, so that revoking the last one locks nobody out for good."""
    if session.scalar(select(Token).where(Token.role == "admin")):
        return None
    name = f"admin-{secrets.token_hex(2)}" if _named(session, "admin") else "admin"
    return add_token(session, name, "admin", "first start")


def revoke_token(session: Session, name: str, who: str) -> None:
    """Also signs out every browser that used it."""
    if not (token := _named(session, name)):
        raise NotFound(f"there is no token named {name}")
    session.delete(token)
    audit(session, who, "token.revoke", name)


def token_with(session: Session, secret: str) -> Token | None:
    return session.scalar(select(Token).where(Token.sha256 == _hashed(secret.strip())))


def sign_in(session: Session, token: Token) -> str:
    session.execute(delete(SignIn).where(SignIn.created < now() - SIGN_IN_LASTS))
    cookie = secrets.token_urlsafe(32)
    session.add(SignIn(token=token.id, sha256=_hashed(cookie)))
    audit(session, token.name, "sign_in", token.role)
    return cookie


def signed_in_with(session: Session, cookie: str) -> Token | None:
    is_current = SignIn.created > now() - SIGN_IN_LASTS
    return session.scalar(select(Token).join(SignIn).where(SignIn.sha256 == _hashed(cookie), is_current))


def sign_out(session: Session, cookie: str) -> None:
    session.execute(delete(SignIn).where(SignIn.sha256 == _hashed(cookie)))


def _named(session: Session, name: str) -> Token | None:
    return session.scalar(select(Token).where(Token.name == name))


def _hashed(secret: str) -> str:
    # A secret of 256 random bits needs neither a salt nor a slow hash.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
