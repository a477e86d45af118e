"""Who gets a digest of held mail, what it says, and that none goes twice."""

import html
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from spamd.admin import digest_links, digests, held
from spamd.admin.digest_links import ExpiredLinkError, LinkError
from spamd.admin.digest_message import day, defanged
from spamd.config import Config
from spamd.config.settings import Console, DigestSettings, Full, Users
from spamd.store.digests import LINK_SECONDS
from spamd.store.journal import ActionGrounds
from spamd.store.store import Store, open_store
from tests.support import mail
from tests.support.digests import SETTINGS, links, part, subjects
from tests.support.installed import output
from tests.support.next_hop import HANG_UP, STALL, NextHop
from tests.support.passing import DAY, contents, entry, hold

pytest_plugins = ["tests.support.stores"]

ANN, BOB = "ann@example.org", "bob@example.org"
CONSOLE = Console("http://127.0.0.1:9784", proxy="https://mail.example.org/spamd")
# What a mail client may turn into a link: a scheme, a host name, an IP address, an address, a Windows share.
LINKABLE = re.compile(r"[a-z]:[^\s\]]|\w[.。][a-z]{2}|www\.\w|\d(\.\d+){3}|\w@\w|\\\\", re.IGNORECASE)


def configured(hop, **settings):
    return Config(
        **{"deliver": hop.url, "digest": DigestSettings(SETTINGS["from"]), "console": CONSOLE} | settings
    )


def send_due(store, config):
    due = [state.user for state in store.digests.waiting() if digests.is_due(config, state)]
    return [digests.send(store, config, digests.prepare(store, config, user)) for user in due]


def hold_scored(store, subject, probability, **fields):
    new = entry(mail.HAM, [ANN], "spam", "hold", subject=subject, **fields)
    new = replace(new, outcomes=[new.outcomes[0]._replace(model_probability=probability)])
    store.held.add(new, b"MAIL FROM:<>", [b"RCPT TO:<%s>" % ANN.encode()], [b"."], keep=DAY, max_size=1 << 30)


@pytest.fixture
def memory():
    with Store(":memory:") as store:
        yield store


@pytest.fixture
def later(monkeypatch):
    def move_clock(seconds):
        monkeypatch.setattr(time, "time", lambda before=time.time: before() + seconds)

    return move_clock


def test_each_user_hears_once_of_each_message_and_once_in_a_period(store, hop, later):
    config = configured(hop)
    hold(store, to=["Ann+shop@example.org", ANN, BOB], subject="For both", keep=9 * DAY)
    send_due(store, config)
    assert [(each.mail, each.recipients, subjects(each.data)) for each in hop.deliveries] == [
        (b"MAIL FROM:<>", [b"RCPT TO:<%s> NOTIFY=NEVER" % user.encode()], ["For both"]) for user in (ANN, BOB)
    ]
    assert b"bob" not in hop.deliveries[0].data
    hold(store, subject="From a machine whose clock is behind", age=DAY)
    list(held.discard_all(store, config, [hold(store, to=[BOB]).id]))
    assert send_due(store, config) == []
    later(DAY)
    assert [result.user for result in send_due(store, config)] == [ANN]
    assert subjects(hop.last) == ["From a machine whose clock is behind"]
    later(DAY)
    assert send_due(store, config) == []
    later(30 * DAY)
    store.sweep(config)
    assert contents(store)["digests"] == contents(store)["digest_items"] == []


def test_the_likeliest_good_mail_comes_first_and_the_rest_is_counted(memory, hop, monkeypatch):
    monkeypatch.setattr(digests, "MOST_LISTED", 4)
    hold_scored(memory, "virus", 0.1, signs=["virus"])
    hold_scored(memory, "site rule", 0.2, grounds=[ActionGrounds(0, 0, None, "hold", "rule 1", "site")])
    for probability in (0.999, 0.991, 0.9999, 0.995):
        hold_scored(memory, str(probability), probability)
    send_due(memory, configured(hop))
    assert subjects(hop.last) == ["0.991", "0.995", "virus", "site rule"]
    assert re.findall(r'href="(.*?)"', part(hop.last, "html")) == links(hop.last)
    assert len(links(hop.last)) == 2
    assert mail.header(hop.last, "Subject") == "6 messages held as likely spam"
    assert all("And 2 more" in part(hop.last, subtype) for subtype in ("plain", "html"))
    assert memory.digests.waiting() == []


def test_no_link_is_promised_for_longer_than_its_message_is_held(memory, hop):
    ids = [hold(memory, keep=days * DAY).id for days in (2, 5)]
    send_due(memory, configured(hop))
    first, last = (day(memory.held.get(id).expires) for id in ids)
    assert f"deleted on {first}. The links work until {last}." in " ".join(part(hop.last).split())


def test_text_from_held_mail_stays_text(memory, hop):
    subject = (
        "<img src=x> https://a.example\r\nDeliver:  www.b.example \u202egnp.exe c\u200b.example 192.0.2.1"
    )
    hold(memory, subject=subject, author='"<b>d@e.example</b>" <f@g.example>', author_address="f@g.example")
    send_due(memory, configured(hop))
    text, page = part(hop.last), part(hop.last, "html")
    quoted = re.findall(r"(?m)^(?:From|Subject): +(.*)", text)
    assert quoted == [
        "<b>d[@]e[.]example</b> (f[@]g[.]example)",
        "<img src=x> https[:]//a[.]example Deliver: www[.]b[.]example gnp[.]exe c[.]example 192[.]0.2.1",
    ]
    assert quoted[1] in html.unescape(re.sub(r"<[^>]*>", "", page))
    assert not re.search("<img|<b>|\u202e", page)
    assert hop.last.isascii()


def test_prices_and_times_are_left_alone():
    assert (
        defanged("Re: 19.99 due at 10:30 on 1.2.2026... ok?", 99)
        == "Re: 19.99 due at 10:30 on 1.2.2026... ok?"
    )


@given(
    st.lists(st.sampled_from([*"a1.:@/\\ \n。\u200b\u200d\u2066\u2028", "com", "www", "10."])).map("".join)
)
def test_no_text_becomes_a_link_or_a_line(text):
    shown = defanged(text, 40).replace("\u200d", "")
    assert shown.isprintable()
    assert not LINKABLE.search(shown)


@pytest.mark.parametrize(
    ("stage", "trouble", "is_retried"),
    [
        (b"greeting", HANG_UP, True),
        (b"DATA", HANG_UP, True),
        (b"dot", b"451 Later", True),
        (b"dot", HANG_UP, False),
    ],
)
def test_what_cannot_have_arrived_is_tried_again_and_the_rest_waits(
    memory, hop, later, stage, trouble, is_retried
):
    config = configured(hop)
    hold(memory, subject="One")
    hop.script[stage] = trouble
    assert [result.is_trouble for result in send_due(memory, config)] == [True]
    hop.script.clear()
    assert send_due(memory, config) == []
    later(61)
    assert len(send_due(memory, config)) == is_retried
    later(DAY)
    send_due(memory, config)
    assert [subjects(each.data) for each in hop.deliveries] == [["One"]]


def test_an_unknown_recipient_stops_no_other_and_is_no_trouble(memory, hop):
    hold(memory, to=[ANN, BOB])
    hop.script[b"RCPT TO:<ann@example.org> NOTIFY=NEVER"] = b"550 5.1.1 No such user"
    results = send_due(memory, configured(hop))
    assert [(each.is_sent, each.is_trouble) for each in results] == [(False, False), (True, False)]


@pytest.mark.parametrize("meanwhile", ["sent", "erased"])
def test_a_digest_that_is_overtaken_is_abandoned(store, location, hop, meanwhile):
    hold(store)
    with NextHop() as slow, Store(location) as elsewhere, ThreadPoolExecutor() as threads:
        slow.script[b"DATA"] = STALL
        first = threads.submit(send_due, elsewhere, configured(slow))
        assert slow.stalled.wait(30)
        if meanwhile == "sent":
            send_due(store, configured(hop))
        else:
            store.erase_users([ANN], "id ", "+")
        slow.release.set()
        assert (first.result(), slow.deliveries) == ([None], [])
    assert len(contents(store)["digests"]) == len(hop.deliveries) == (meanwhile == "sent")


def test_a_digest_that_may_be_arriving_is_not_sent_again(store, location, hop):
    hold(store)
    hop.script[b"dot"] = STALL
    with Store(location) as elsewhere, ThreadPoolExecutor() as threads:
        threads.submit(send_due, elsewhere, configured(hop))
        assert hop.stalled.wait(30)
        meanwhile = send_due(store, configured(hop))
        hop.release.set()
    assert (meanwhile, len(hop.deliveries)) == ([], 1)


def test_a_stranger_gets_no_digest(memory, hop):
    config = configured(hop, users=Users(aliases={"a@old.example": "zoe@outside.example"}))
    odd = ("bo%far.example@example.org", '"a> b"@example.org', "=?utf-8?q?a=0d=0a=0d=0abuy?=@example.org")
    for stranger in ("zoe@outside.example", *odd):
        hold(memory, to=[stranger], via="ESMTP")
        with pytest.raises(digests.NotOursError):
            digests.prepare(memory, config, stranger)
    hold(memory, to=["jörg@old.example"])
    digests.send(memory, config, digests.prepare(memory, config, "jörg@old.example"))
    assert hop.deliveries[0].mail == b"MAIL FROM:<> SMTPUTF8"
    assert "\r\nTo: jörg@old.example\r\n".encode() in hop.last
    # What was on its way into a mailbox is the site's in any domain, and goes there without the mail server.
    full = replace(config, deliver="lmtp://127.0.0.1:24", full=Full(hop.url))
    hold(memory, to=[ANN, "cy@hosted.example"], via="milter")
    hold(memory, to=["cy@hosted.example"], via="LMTP")
    routes = [digests.prepare(memory, full, user).route.deliver for user in (ANN, "cy@hosted.example")]
    assert routes == [hop.url, full.deliver]


def test_a_link_is_for_one_user_and_message_until_it_expires_or_they_are_erased(store, hop, later):
    both, other = hold(store, to=[ANN, BOB]).id, hold(store).id
    send_due(store, configured(hop))
    (anns, _), (bobs,) = ([link.partition("?t=")[2] for link in links(each.data)] for each in hop.deliveries)
    assert [digest_links.resolve(store, token).viewer.address for token in (anns, bobs)] == [ANN, BOB]
    id, expires, signature = anns.split("-")
    assert id == both
    assert digest_links.deliver(store, configured(hop), digest_links.resolve(store, bobs)) == "delivered"
    assert [digest_links.resolve(store, token).fate for token in (anns, bobs)] == [
        "held",
        "delivered_earlier",
    ]
    store.erase_users([BOB], "id ", "+")
    for forged in (f"{other}-{expires}-{signature}", f"{id}-f{expires}-{signature}", anns[:-1], "é", bobs):
        with pytest.raises(LinkError, match="not valid"):
            digest_links.resolve(store, forged)
    assert BOB not in repr(contents(store))
    later(LINK_SECONDS + 1)
    with pytest.raises(ExpiredLinkError):
        digest_links.resolve(store, anns)


def test_a_link_does_not_release_what_its_user_may_not(memory, hop):
    id = hold(memory, signs=["virus"]).id
    send_due(memory, configured(hop))
    url = digest_links.url(CONSOLE, memory.digests.signer(), id, ANN, int(time.time() + DAY))
    link = digest_links.resolve(memory, url.partition("?t=")[2])
    assert (digest_links.deliver(memory, configured(hop), link), memory.held.count()) == ("barred", 1)


def test_the_command_prints_without_changing_anything_and_sends_once(site, hop):
    assert "digests are off" in site.error("digest")
    site.configure(deliver=hop.url, digest=SETTINGS, console="on")
    with open_store(site.config) as store:
        id = hold(store, to=[ANN, BOB, "zoe@outside.example"], subject="\x1b[2JKites").id
        before = contents(store)
        printed = site.run("digest", "--dry-run", "--user", "Ann+x@example.org")
        assert contents(store) == before
    assert b"opens only on this machine" in printed.stderr
    assert re.findall(r"(?m)^(?:To|Subject|Deliver): +(.*)", printed.stdout.decode()) == [
        ANN,
        "1 message held as likely spam",
        "[2JKites",
        f"http://127.0.0.1:9784/digest?t={id}-not-signed",
    ]
    hop.script[b"RCPT TO:<ann@example.org> NOTIFY=NEVER"] = b"452 4.2.2 Over quota"
    assert output(site, "digest", status=1) == f"sent a digest of 1 message to {BOB}: 250 Queued as 1\n"
    hop.script.clear()
    site.configure(console="off")
    assert ANN in output(site, "digest")
    assert (output(site, "digest"), links(hop.last), len(hop.deliveries)) == ("", [], 2)
    for name in ("main.cf", "master.cf"):  # where there are none, postconf pauses for a second
        (site.path / name).touch()
        os.utime(site.path / name, (0, 0))  # and it waits for a file that is new
    site.environment["MAIL_CONFIG"] = str(site.path)
    findings = output(site, "doctor")
    assert "users get no links" in findings
    assert "outside.example is not known to be your domain" in findings
