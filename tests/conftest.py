import gc
import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support import mail
from tests.support.console import browser
from tests.support.imap import ImapServer
from tests.support.next_hop import NextHop
from tests.support.servers import PostgreSQL
from tests.support.site import Site

pytest_plugins = ["tests.support.scheduling", "tests.support.skips"]

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "fuzz",
    settings.get_profile("quick"),
    derandomize=False,
    max_examples=int(os.environ.get("EXAMPLES", 20_000)),
)
settings.load_profile("quick")

gc.set_threshold(20_000)  # as `spamd` does: mail is many small objects, none of them in cycles


def pytest_collection_finish():
    gc.freeze()  # or each full collection would search all the modules and tests again


@pytest.fixture(scope="session", autouse=True)
def quick_password_hashes():
    """For the logins that tests make. `spamd console-password` still hashes at the real cost."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spamd.admin.logins._PASSWORD_METHOD", "scrypt:1024:8:1")
        yield


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site")
    yield site
    site.stop()
    assert "Traceback" not in site.log, site.log[-4000:]
    shutil.rmtree(site.path)


@pytest.fixture(scope="session")
def trained_state(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("trained"))
    site.train(mail.hams(60), mail.spams(60))
    return site.store.parent


@pytest.fixture
def trained(site, trained_state):
    """A site that has learned 60 ham and 60 spam."""
    shutil.copytree(trained_state, site.store.parent)
    return site


@pytest.fixture
def hop():
    hop = NextHop()
    yield hop
    hop.stop()


@pytest.fixture
def relay(trained, hop):
    return trained.configure(deliver=hop.url).serve()


@pytest.fixture(scope="module")
def chromium():
    with browser() as launched:
        yield launched


@pytest.fixture(scope="module")
def dovecot():
    with ImapServer() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server
