"""Brokers and clients for the acceptance tests, which see stowlog only as its users do."""

from .broker import STOWLOG, Broker, stowlog
from .bus import Bus, nack_until_dead
from .client import Client, Inbox, Refused
from .common import DLQ, PATIENCE, eventually, now_ms, numbers, sleep_past, texts, unique
from .raw import Raw

__all__ = [
    "DLQ",
    "PATIENCE",
    "STOWLOG",
    "Broker",
    "Bus",
    "Client",
    "Inbox",
    "Raw",
    "Refused",
    "eventually",
    "nack_until_dead",
    "now_ms",
    "numbers",
    "sleep_past",
    "stowlog",
    "texts",
    "unique",
]
