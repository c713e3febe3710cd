"""OAuth in the subscription's form, and what its page says of a receiver's limits."""

import re

import pytest

from tests.support.facts import an_event, eventually
from tests.support.receiver import answer

pytestmark = pytest.mark.one_database


async def test_an_oauth_subscription_is_made_and_its_page_explains_a_429_and_a_410(
    console, owner, receiver, start_receiver, clock
):
    async def page_says(text):
        async def look():
            return text in await console.page(page)

        await eventually(look)

    issuer = await start_receiver()
    issuer.answers(answer(200, b'{"access_token": "granted"}'))
    receiver.answers(answer(429, retry_after=600), answer(410, b"Closed <script>alert(1)</script>"))
    oauth = {"auth_type": "oauth2", "auth_value": "s3cret", "oauth_token_url": issuer.url, "oauth_client_id": "app"}
    made = await console.submit(
        "/console/webhooks/new/save", name="a", endpoint=receiver.url, event_types="cost.*", **oauth
    )
    page = re.search(r'data-address="([^"]*)"', made.text)[1]
    form = await console.page(f"{page}/edit")
    assert (f'value="{issuer.url}"' in form, "s3cret" in form) == (True, False)

    await owner.publish(an_event())
    await page_says("The endpoint asked for a wait.")
    clock.advance(seconds=600)
    await page_says("The endpoint is gone.")
    await page_says("Closed &lt;script&gt;")
    assert receiver.requests[0].headers["authorization"] == "Bearer granted"
