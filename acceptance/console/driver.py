"""Drives Chromium as an operator would."""

import contextlib
from urllib.parse import urlencode

from playwright.sync_api import expect

from harness import PASSWORD, PATIENCE, eventually

expect.set_options(timeout=PATIENCE * 1000)


@contextlib.contextmanager
def watched(browser, user="root", **options):
    """A page that must raise no error, and break none of its own security policy."""
    login = user and {"username": user, "password": PASSWORD}
    with browser.new_context(http_credentials=login, **options) as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield page
        assert not errors


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def press(scope, name):
    button(scope, name).click()


def go(page, name):
    page.get_by_role("link", name=name).first.click()


def visit(page, web, destination):
    page.goto(f"{web.url}#/destination?{urlencode({'destination': destination})}")


def expire(bus, web, queue, bodies):
    """Makes dead letters that came from `queue`."""
    expected = web.depths().get("ActiveMQ.DLQ", 0) + len(bodies)
    bus.send_all(queue, bodies, expires=1)
    eventually(lambda: web.depths().get("ActiveMQ.DLQ") == expected)
