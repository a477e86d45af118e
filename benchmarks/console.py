"""How quickly each page answers on a large journal: python -m benchmarks.console"""

import argparse
import tempfile
import time

from benchmarks import journal
from benchmarks.speed import meters
from corpora import traffic
from spamd.store.journal import Search
from spamd.store.store import open_store
from tests.support import mail, passing
from tests.support.console import Visitor, with_console
from tests.support.site import Site


def paths(id):
    return [
        "/",
        "/?days=1",
        "/?days=30",
        "/messages",
        f"/messages?to={journal.user(7)}",
        f"/messages?id={id}",
        "/messages?subject=zeppelin",
        "/messages?to=absent.example",
        f"/messages/{id}",
        f"/messages/{id}/similar",
        f"/messages/{id}/recall",
        f"/messages/{id}/recall?list",
        "/review",
        "/thresholds",
        "/thresholds?spam=60",
        "/thresholds?unsure=0.5&hold=95",
        "/rules",
        "/learning",
        "/learning/doubts",
        "/changes",
    ]


def make_readable(site):
    """Give the synthetic entries real extracts, which the pages and the model read."""
    with open_store(site.config) as store, store.transaction():
        store._database.rows("UPDATE extracts SET data = ?", passing.entry().packed)
    site.train(mail.hams(60), mail.spams(60))
    traffic.fill(site.config)


def measure(site):
    with open_store(site.config) as store:
        [entry] = store.journal.search(Search(subject="bank details"), 1).entries
    _, _, console, _ = site.children()
    admin = Visitor(site)
    admin.log_in()
    print(" elapsed  processor")
    for path in paths(entry.id):
        assert admin.get(path).status == 200, path  # untimed, because it compiles the template
        started, used = time.perf_counter(), meters.exact_seconds(console)
        admin.get(path)
        elapsed, used = time.perf_counter() - started, meters.exact_seconds(console) - used
        print(f"{1000 * elapsed:5.0f} ms  {1000 * used:6.0f} ms  {path}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--site", help="a folder to keep the store in, and to use again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        site = with_console(Site(arguments.site or scratch, journal={"keep": "60d"}))
        if not site.store.exists():
            with open_store(site.config) as store:
                journal.fill(store, journal.entries(arguments.entries))
            make_readable(site)
        try:
            measure(site.serve())
        finally:
            site.stop()


if __name__ == "__main__":
    main()
