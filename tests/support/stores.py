"""Fixtures for a test that must hold on both databases."""

import pytest

from spamd.store.store import Store


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "spamd.db")
    return request.getfixturevalue("postgresql").database()


@pytest.fixture
def store(location, tmp_path):
    with Store(location, tmp_path / "spamd.db") as store:
        yield store
