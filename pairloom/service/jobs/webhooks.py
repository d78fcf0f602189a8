"""Tells other systems that a job has ended: at least once, signed, and with the address checks of a download."""

import asyncio
import hashlib
import hmac
import json
from collections.abc import Sequence
from datetime import timedelta

import aiohttp
from sqlalchemy import select
from yarl import URL

from pairloom.curation.core.errors import RowFailure, UsageError
from pairloom.curation.fetching.addresses import Resolver, is_private_literal
from pairloom.curation.fetching.urls import web_url
from pairloom.service.policy import Policy
from pairloom.service.state.database import Database, row_of
from pairloom.service.state.tables import WebhookDelivery, now

PAUSES_SECONDS = (5, 60, 600, 3600)
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_AT_ONCE = 20
_PRIVATE = "it is not a public address; `pairloom serve --private-webhooks` allows it"


def checked_webhook(address: str, policy: Policy) -> URL:
    """Refuses a private IP address. A host name is checked later, each time that it is resolved."""
    try:
        url = web_url(address)
    except RowFailure as failure:
        raise UsageError(f"webhook: {failure.detail}") from None
    if not policy.private_webhooks and is_private_literal(url.raw_host or ""):
        raise UsageError(f"webhook: {_PRIVATE}")
    return url


class WebhookSender:
    def __init__(self, database: Database, policy: Policy, secret: str) -> None:
        self._database, self._policy, self._secret = database, policy, secret.encode()

    def tick(self) -> None:
        due = self._database.all(
            select(WebhookDelivery).where(WebhookDelivery.due <= now()).order_by(WebhookDelivery.due).limit(_AT_ONCE)
        )
        if not due:
            return
        errors = asyncio.run(self._send_all(due))
        with self._database.writing() as session:
            for sent, error in zip(due, errors, strict=True):
                delivery = row_of(session, WebhookDelivery, sent.id)
                tries_again = error and sent.attempts < len(PAUSES_SECONDS)
                delivery.due = now() + timedelta(seconds=PAUSES_SECONDS[sent.attempts]) if tries_again else None
                delivery.attempts, delivery.error = sent.attempts + 1, error

    async def _send_all(self, deliveries: Sequence[WebhookDelivery]) -> list[str | None]:
        resolver = Resolver(self._policy.private_webhooks)
        try:
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(resolver=resolver)) as client:
                return await asyncio.gather(*(self._send(client, delivery) for delivery in deliveries))
        finally:
            await resolver.close()

    async def _send(self, client: aiohttp.ClientSession, delivery: WebhookDelivery) -> str | None:
        """Returns why the call failed, or None. The URL is often a secret, so it is never quoted."""
        body = json.dumps(delivery.payload | {"delivery": delivery.id}).encode()
        signature = hmac.new(self._secret, body, hashlib.sha256).hexdigest()
        headers = {"Content-Type": "application/json", "X-Pairloom-Signature": f"sha256={signature}"}
        try:
            url = checked_webhook(delivery.url, self._policy)
            async with client.post(url, data=body, headers=headers, allow_redirects=False, timeout=_TIMEOUT) as answer:
                return None if 200 <= answer.status < 300 else f"HTTP {answer.status}"
        except (RowFailure, UsageError):
            return _PRIVATE
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__
