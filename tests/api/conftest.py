import pytest

from bittrue.targets import peak


@pytest.fixture(autouse=True)
def _untimed(monkeypatch):
    """These tests deploy many times, and look at no speed."""
    monkeypatch.setattr("bittrue.api.deploy._TIMED", 1)
    monkeypatch.setattr(peak, "peak_gmacs", lambda isa: 1.0)
