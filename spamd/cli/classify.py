"""`spamd classify`, `filter` and `explain`: the commands that give a message its verdict.

`filter` starts once for each message, so what only the other two need is imported inside them.
"""

import json
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import click

from spamd.cli import options
from spamd.cli.output import ProgressBar, echo, echo_err, echo_json, echo_table
from spamd.config import Config, load
from spamd.errors import FolderError
from spamd.explanation.explain import Explanation
from spamd.mail import limits, trace
from spamd.mail.headers import splice_file
from spamd.mail.identity import identity
from spamd.mail.message import Entity, parse
from spamd.model_state import FixedModelState
from spamd.pipeline.blocking import BlockingPipeline
from spamd.pipeline.envelope import NOBODY, Envelope
from spamd.pipeline.result import ScanResult
from spamd.pipeline.scan import ScanRequest
from spamd.policy.decision import unscanned
from spamd.policy.verdict import Verdict
from spamd.sandbox.parallel import cores
from spamd.store.store import existing_store, store_exists
from spamd.store.writer import journal_writer
from spamd.text import iso_time
from spamd.training.follower import current_tables
from spamd.training.teaching import chunks, missing_training

_BATCH_SIZE = 32  # small enough that a batch's arrays fit the processor's cache
_EX_TEMPFAIL = 75
_JOURNAL_SECONDS = 1  # short, because delivery waits until this process exits
_CLUE_WIDTH = 40


@click.command("classify")
@options.config_option
@click.argument("locations", nargs=-1, required=True, metavar="PATH...")
@options.user_option
@options.envelope_options
@options.json_option
def classify_command(
    config_file: str | None,
    locations: tuple[str, ...],
    user: str | None,
    client: str | None,
    helo: str | None,
    sender: str | None,
    as_json: bool,
) -> None:
    """Print a line per message, in order: verdict, probability, score."""
    from spamd.mailboxes.formats import containers, paths

    config = load(config_file)
    for path in locations:
        paths.check(path)
    envelope = Envelope("classify", [user or NOBODY], sender, client, helo)
    origins: deque[str] = deque()

    def live_mail() -> Iterator[bytes]:
        for item in chain.from_iterable(paths.read(path, to_judge=True) for path in locations):
            if reason := containers.why_skipped(item):
                echo_err(f"skipped {item.origin}: {reason}")
            else:
                origins.append(item.origin)
                yield item.raw

    batches = ([ScanRequest(envelope, raw) for raw in raws] for raws in chunks(live_mail(), len, _BATCH_SIZE))
    for results in _load_pipeline(config).process_batches(batches):
        lines = []
        for result in results:
            origin, verdict = origins.popleft(), result.verdict
            if result.trouble:
                echo_err(f"{origin}: {result.trouble}")
            if result.virus_scan.failure:
                echo_err(f"{origin}: not scanned for viruses: {result.virus_scan.failure}")
            if as_json:
                details = {"signs": result.scan.signs, "message": origin}
                lines.append(json.dumps(_verdict_as_json(verdict) | details))
            else:
                probability = "-" if verdict.probability is None else f"{verdict.probability:.4f}"
                lines.append(f"{verdict.label} {probability} {verdict.score:.1f}")
        click.echo("".join(line + "\n" for line in lines), nl=False)


def _verdict_as_json(verdict: Verdict) -> dict[str, object]:
    return {
        "verdict": verdict.label,
        "probability": verdict.probability,
        "score": verdict.score,
        "log_odds": verdict.log_odds,
    }


def _load_pipeline(config: Config) -> BlockingPipeline:
    with ProgressBar("Fitting") as bar:
        return BlockingPipeline(config, FixedModelState(config, current_tables(config, bar.update, cores())))


@click.command("filter")
@options.config_option
@options.user_option
def filter_command(config_file: str | None, user: str | None) -> None:
    """Copy a message from stdin to stdout, with verdict headers. On any failure it passes unscanned."""
    config, envelope = Config(), Envelope("filter", [user or NOBODY], may_refuse=False, may_defer=False)
    raw = sys.stdin.buffer.read(config.limits.message_size)
    journal = None
    try:
        config = load(config_file)
        state = FixedModelState(config, current_tables(config))
        journal = journal_writer(config) if store_exists(config) else None
        request = ScanRequest(envelope, raw, len(raw), wants_metadata=True)
        result = BlockingPipeline(config, state, journal=journal).process(request)
    except Exception as error:
        decisions = [unscanned(config, may_defer=False)]
        result = ScanResult(config, envelope, len(raw), decisions, trouble=f"not scanned: {error}")
    if result.trouble:
        echo_err(f"spamd: {result.trouble}")
    if result.virus_scan.failure:
        echo_err(f"spamd: not scanned for viruses: {result.virus_scan.failure}")
    [group] = result.groups
    rest = iter(partial(sys.stdin.buffer.read, limits.HEADER_BYTES), b"")
    headers, prefix = result.headers(group), config.headers.prefix
    _write_message(splice_file(chain([raw], rest), headers, prefix, forged_results=result.forged_results))
    result.record(group, "written")
    if journal:
        journal.close(_JOURNAL_SECONDS)


def _write_message(pieces: Iterable[bytes]) -> None:
    try:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
    except OSError as error:
        echo_err(f"spamd: the message could not be passed on: {error}")
        os._exit(_EX_TEMPFAIL)  # the caller keeps its own copy; a normal exit would flush again


class _ExplainedMessage(NamedTuple):
    origin: str  # a file, or an id
    user: str | None
    explanation: Explanation
    remarks: list[str]  # for the postmaster; the summary is what can be pasted to a user
    details: dict[str, object]  # extra fields for --json
    preface: str = ""


@click.command("explain")
@options.config_option
@click.argument("location", metavar="[PATH]", required=False)
@click.option("--id", metavar="ID", help="A message in the journal, with the reasons as they stood then.")
@options.user_option
@options.envelope_options
@options.json_option
def explain_command(
    config_file: str | None,
    location: str | None,
    id: str | None,
    user: str | None,
    client: str | None,
    helo: str | None,
    sender: str | None,
    as_json: bool,
) -> None:
    """Say in words why a message gets its verdict, then show the shares and the strongest clues."""
    if location is not None and id is None:
        envelope = Envelope("explain", [], sender, client, helo, may_hold=True)
        found = _explain_files(load(config_file), location, user, envelope)
    elif id is not None and location is None:
        found = _explain_journal_entry(load(config_file), id, user)
    else:
        raise click.UsageError("give either a PATH or --id ID")
    for index, explained in enumerate(found):
        if as_json:
            echo_json(_explanation_as_json(explained))
        else:
            click.echo("\n" * (index > 0), nl=False)
            _echo_explanation(explained)


def _explain_files(
    config: Config, location: str, user: str | None, given: Envelope
) -> Iterator[_ExplainedMessage]:
    from spamd.mailboxes.formats import paths

    paths.check(location)
    pipeline, is_empty = _load_pipeline(config), True
    untrained = missing_training(*pipeline.state.tables.messages.tolist())
    for item in paths.read(location, to_judge=True):
        if item.problem:
            echo_err(f"skipped {item.origin}: {item.problem}")
            continue
        is_empty = False
        message = parse(item.raw)
        delivered = trace.read_delivery_headers(message, config.headers.prefix)
        # Old mail is not looked up afresh, unless the caller asks for that by naming a client.
        wire_signs = _stored_wire_signs(config, message) if delivered.verdict and not given.client else None
        recipient = user or delivered.to
        envelope = replace(given, recipients=[recipient or NOBODY])
        result = pipeline.process(ScanRequest(envelope, item.raw, wants_reasons=True, wire_signs=wire_signs))
        explanation = result.explanation()
        if explanation is None:
            raise FolderError(f"{item.origin} cannot be read: {result.trouble}")
        remarks = [remark for remark in (result.trouble, untrained, result.withheld) if remark]
        if delivered.id:
            remarks.append(f"for the reasons at delivery: spamd explain --id {delivered.id}")
        details: dict[str, object] = {
            "recorded": delivered._asdict() if delivered.verdict else None,
            "withheld": result.withheld,
        }
        preface = _verdict_change(delivered, explanation.verdict)
        yield _ExplainedMessage(item.origin, recipient, explanation, remarks, details, preface)
    if is_empty:
        raise FolderError(f"{location} holds no message")


def _stored_wire_signs(config: Config, message: Entity) -> tuple[str, ...] | None:
    """Return the signs that the sender checks found at delivery, if they were stored."""
    wanted = identity(message)
    with existing_store(config) as store:
        return store.wire_signs.of([wanted]).get(wanted)


def _verdict_change(delivered: trace.DeliveryHeaders, now: Verdict) -> str:
    """Return a sentence if today's verdict differs from the one in the headers, or else ""."""
    if delivered.verdict in (None, now.label):
        return ""
    chance = "" if delivered.probability is None else f" (probability {delivered.probability:.4f})"
    return (
        f"Its headers say that it was delivered as {delivered.verdict}{chance}; "
        "what follows is today's verdict."
    )


def _explain_journal_entry(config: Config, id: str, user: str | None) -> Iterator[_ExplainedMessage]:
    from spamd.admin.access import get_entry
    from spamd.admin.held import DISCARDED, RELEASED
    from spamd.admin.journal import describe_second_look, explain_entry, outcomes_to_explain

    with existing_store(config) as store:
        entry = get_entry(store, config, id)
    time = iso_time(entry.time)
    for outcome in outcomes_to_explain(config, entry, user):
        remarks = [f"as judged at {time}; action: {outcome.action}"]
        if withheld := entry.withheld(outcome):
            remarks.append(withheld)
        if second_look := describe_second_look(outcome):
            remarks.append(second_look)
        elif outcome.reason in (RELEASED, DISCARDED):
            remarks.append(f"it was held, and {outcome.reason} later")
        if outcome.original_recipient:
            remarks.append(f"it was sent to {outcome.original_recipient}")
        if outcome.verdict_of:
            remarks.append(f"one copy served several recipients, with the verdict for {outcome.verdict_of}")
        details: dict[str, object] = {
            "id": entry.id,
            "time": time,
            "action": outcome.action,
            "model_probability": outcome.model_probability,
            "withheld": withheld,
            "second_look": second_look,
        }
        explanation = explain_entry(entry, outcome)
        yield _ExplainedMessage(entry.id, outcome.recipient or None, explanation, remarks, details)


def _explanation_as_json(explained: _ExplainedMessage) -> dict[str, object]:
    explanation = explained.explanation
    return {
        **_verdict_as_json(explanation.verdict),
        "reason": explanation.verdict.reason,
        "user": explained.user,
        "summary": explanation.summary,
        "signs": [sign.name for sign in explanation.signs],
        "words": [word.text for word in explanation.words],
        "unapplied_rules": [rule._asdict() for rule in explanation.unapplied_rules],
        "shares": explanation.shares,
        "clues": [clue._asdict() for clue in explanation.clues],
        **explained.details,
    }


def _echo_explanation(explained: _ExplainedMessage) -> None:
    explanation = explained.explanation
    verdict, shares, clues = explanation
    if explained.preface:
        echo(explained.preface)
    echo(explanation.summary)
    echo()
    line = f"{explained.origin}: {verdict.label}"
    if verdict.probability is not None:
        line += f", probability {verdict.probability:.4f}, score {verdict.score}"
    echo(f"{line}, for {explained.user}" if explained.user else line)
    for remark in explained.remarks:
        echo(f"  {remark}")
    if shares:
        ordered = sorted(shares.items(), key=lambda share: -abs(share[1]))
        ordered.append(("total (log-odds; + is spam)", sum(shares.values())))
        _echo_section(["field", "share"], [[name, f"{share:+.2f}"] for name, share in ordered], right=[1])
    signs = [[sign.name, f"{sign.log_odds:+.2f}", sign.sentence] for sign in explanation.signs]
    _echo_section(["sign", "weight", "meaning"], signs, right=[1])
    rows = [
        [clue.text[:_CLUE_WIDTH], clue.field, f"{clue.log_odds:+.2f}", str(clue.ham), str(clue.spam)]
        for clue in clues
    ]
    _echo_section(["clue", "field", "share", "in ham", "in spam"], rows, right=[2, 3, 4])


def _echo_section(heading: list[str], rows: list[list[str]], right: list[int]) -> None:
    """Print a blank line and a table, unless there are no rows."""
    if rows:
        echo()
        echo_table([heading, *rows], right=right)
