"""What a user is told and may do, without a daemon. tests/console/test_users.py has the page itself."""

import re

import msgspec
import pytest

from spamd.admin import erase, rules, self_service, strictness
from spamd.admin.access import Viewer
from spamd.admin.self_service import KeptOut
from spamd.config import Config
from spamd.errors import SpamdError
from spamd.evidence import signs
from spamd.explanation.reasons import ForRecipient, Reasons, SharesForSigns
from spamd.model.scoring import SIGN
from spamd.model_state import stored_rule_book
from spamd.policy.rules import Sender, recipient_at
from spamd.policy.strictness import Strictness
from spamd.store.folders import OwnMove
from spamd.store.journal import ActionGrounds
from spamd.store.store import open_store
from tests.support import mail
from tests.support.passing import entry, exported, record, restore

pytest_plugins = ["tests.support.stores"]

ANN = Viewer.user("ann@example.org")


def spam(shares, *recipients, **fields):
    names = tuple(name.removeprefix(SIGN) for name in shares if name.startswith(SIGN))
    reasons = Reasons(True, [SharesForSigns(names, shares)], b"", list(recipients or [ForRecipient(0)]))
    to = ["ann@example.org", "bob@example.org"][: len(reasons.recipients)]
    return entry(mail.SPAM, to, "spam", reasons=msgspec.msgpack.encode(reasons), **fields)


@pytest.mark.parametrize(
    ("shares", "own", "says"),
    [
        ({"words": 6, SIGN + "html-only": 1}, {}, "like other spam"),
        ({"words": 1, SIGN + "links-all-unrelated": 3}, {}, "written and sent"),
        ({"words": 6, SIGN + "dmarc-fail": 2, SIGN + "active-attachment": 1}, {}, "harm your computer"),
        ({"words": 6, SIGN + "dmarc-fail": 0.2}, {}, "like other spam"),
        ({SIGN + "listed:list.example": 3}, {}, "known for spam"),
        ({"words": 1}, {"personal_share": 4}, "you have moved to Junk"),
        ({"words": 1}, {"strictness": "strict"}, "set the filter to strict"),
        ({"words": 6}, {"reason": "virus"}, "virus"),
        ({"words": 6}, {"reason": "block rule 12"}, "A rule blocks"),
    ],
)
def test_the_reason_is_one_plain_sentence(shares, own, says):
    junked = spam(shares, ForRecipient(0, **own))
    sentence = self_service.why(junked, junked.outcomes[0])
    assert says in sentence
    assert re.fullmatch(r"[A-Za-z ,']+\.", sentence)


def test_every_sign_with_a_sentence_exists():
    named = {name for names in self_service._BY_SIGNS.values() for name in names}
    assert named <= {name.partition(":")[0] for name in signs.SIGNS}


def test_the_reason_is_the_users_own_and_survives_damage():
    grounds = [ActionGrounds(0, 0), ActionGrounds(0, 0, applied_scope="user")]
    shared = spam({"words": 6}, ForRecipient(0), ForRecipient(0, reason="block rule 3"), grounds=grounds)
    ann, bob = (each._replace(reason="block rule 3") for each in shared.outcomes)
    assert "rule" not in self_service.why(shared, ann)
    assert "your rules" in self_service.why(shared, bob)
    assert self_service.why(msgspec.structs.replace(shared, reasons=b"?"), ann) == "It was taken for spam."


def test_junk_has_what_was_recalled_but_not_what_was_put_back_or_never_arrived(store):
    recalled, put_back, junked = entry(), entry(mail.SPAM, verdict="spam"), entry(mail.SPAM, verdict="spam")
    refused = entry(mail.SPAM, outcomes=[junked.outcomes[0]._replace(reply="550 No such user")])
    record(store, entry(), recalled, put_back, junked, refused, entry(mail.SPAM, ["bob@example.org"], "spam"))
    moves = [(recalled, True), (put_back, False)]
    store.own_moves.add(OwnMove(each.identity, ANN.address, each.id, "", in_junk) for each, in_junk in moves)
    listed = self_service.junked_for(store, Config(), ANN, self_service.latest_entries(store, ANN))
    assert {each.entry.id for each in listed} == {recalled.id, junked.id}
    assert "after it had arrived" in self_service.find(store, Config(), ANN, recalled.id).why


def test_a_rule_is_for_one_address_asks_for_what_proof_there_is_and_has_a_bound(store, monkeypatch):
    def allow(author, *signs):
        message = KeptOut(entry(mail.message(sender=author), author_address=author, signs=signs))
        return self_service.add_rule(store, Config(), ANN, "allow", message, by="ann")

    with pytest.raises(SpamdError, match="no sender's address"):
        allow("*@bank.example")
    with pytest.raises(SpamdError, match="administrator blocks"):
        allow("infected@shop.example", "virus")
    rules.add(store, Config(), "block", "banned-since.example")
    rules.add(store, Config(), "block", "news@banned-since.example", user=ANN.address)
    with pytest.raises(SpamdError, match="administrator blocks"):
        allow("news@banned-since.example")
    assert allow("proven@shop.example", "dmarc-pass").needs_proof
    assert allow("forged@shop.example", "dmarc-fail").needs_proof
    assert allow("boss@example.org").needs_proof
    assert not allow("unchecked@shop.example").needs_proof
    monkeypatch.setattr(self_service, "MOST_RULES", 5)
    with pytest.raises(SpamdError, match="remove one first"):
        allow("another@shop.example")
    assert allow("unchecked@shop.example", "dmarc-pass").needs_proof


def test_a_domain_in_unicode_is_the_same_users(store, site):
    di, written = Viewer.user("di@xn--bcher-kva.example"), "di@bücher.example"
    junked, config = entry(mail.SPAM, [written], "spam", author_address="ads@shop.example"), site.config
    record(store, junked, entry(mail.SPAM, ["di@bucher.example"], "spam"))
    [message] = self_service.junked_for(store, config, di, self_service.latest_entries(store, di))
    assert message.entry.id == junked.id

    self_service.add_rule(store, config, di, "block", message, by="di")
    strictness.save(store, di, Strictness.STRICT, by="di")
    book, recipient = stored_rule_book(store), recipient_at(written, config.users)
    [match] = book.find(Sender(("ads@shop.example",)), [recipient], ())
    assert (match.applied.allows, book.strictness_of(recipient)) == (False, Strictness.STRICT)

    self_service.deliver(store, site.configure(recall={"doveadm": "off"}).config, di, message, by="di")
    assert not self_service.junked_for(store, config, di, self_service.latest_entries(store, di))
    assert erase.erase_user(store, config, written, refit=lambda: None).users == [written, di.address]
    assert (store.rules.all(), self_service.latest_entries(store, di)) == ([], [])


def test_the_setting_is_in_a_backup_and_goes_with_its_user(store, site):
    for viewer in (ANN, Viewer.user("bob@example.org")):
        strictness.save(store, viewer, Strictness.STRICT, by=viewer.address)
    with open_store(site.config) as restored:
        restore(restored, exported(store))
        assert strictness.of_user(restored, ANN.address) is Strictness.STRICT
    erase.erase_user(store, site.config, ANN.address, refit=lambda: None)
    assert store.rules.strictness() == {"bob@example.org": "strict"}
