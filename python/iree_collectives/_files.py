"""Writes files so that a failure destroys nothing."""

from ._native import write_whole

__all__ = ["write_whole"]
