"""Where mail lies when it is read, with a second look: python -m benchmarks.site_second_look [CASE...]

A case is a variant of the simulated site, or a public stream. Each is replayed without a second look and
with one. Its constants were chosen on draws 0 to 4, chiefly on 0 to 2.

The site goes in steps of three hours, and each user reads at an hour of their own. In a stream, each message
goes to one of twenty users, who reads and labels it after a random wait. A label is a report only if it
contradicts where the message lies.
"""

import heapq
import random
from functools import partial
from typing import NamedTuple

from benchmarks import draws, site
from benchmarks.accuracy import STREAMS
from benchmarks.featurized import CONFIG, public, salted
from benchmarks.site_users import USERS
from benchmarks.sweeper import Sweeper, UnguardedSweeper
from spamd.config.values import DAY, HOUR
from spamd.evaluation.memory_model import Arrival, MemoryModel, Teaching
from spamd.evaluation.replay import Feedback
from spamd.model.lessons import LabelSource

SITE_STEP = 3 * HOUR
MEAN_WAIT, SWEEP_EVERY = 100, 25  # messages
PACE = DAY / 200  # between a stream's messages, as at the simulated site
WRONG_LABELS = 0.03
SWEEPERS = {"without": None, "with": Sweeper}


class Outcome(NamedTuple):
    truth: str  # good or spam
    is_misplaced: bool
    was_moved: bool


def stream_outcomes(stream, draw, sweeper):
    """Return where each message of the stream lay when it was read."""
    examples, rng = salted(public(stream), draw), random.Random(draw)
    features = {example.identity: example.features for example in reversed(examples)}
    feedback = Feedback(wrong_labels=WRONG_LABELS, seed=draw)
    readers = [rng.choice(list(USERS)) for _ in examples]
    model = MemoryModel(CONFIG, features.__getitem__)
    second_look = sweeper and sweeper(model, features.__getitem__)
    in_junk, moved, unread, reading_times = [], set(), set(), []

    def read(at):
        unread.remove(at)
        spam = feedback.label(examples[at], examples[at].features)
        source = LabelSource.INFERENCE if spam == in_junk[at] else LabelSource.TRAINING
        return Teaching(examples[at].identity, spam, readers[at], source)

    for position, example in enumerate(examples):
        now, teachings = position * PACE, []
        while reading_times and reading_times[0][0] <= position:
            teachings.append(read(heapq.heappop(reading_times)[1]))
        model.teach(teachings)
        if second_look:
            second_look.hear(teachings, now)
        if second_look and position % SWEEP_EVERY == 0:
            for at in second_look.sweep(now, unread.__contains__):
                in_junk[at] = not in_junk[at]
                moved.add(at)
        arrival = Arrival(example.features, readers[position])
        [(_, decision)] = model.judge([arrival])
        in_junk.append(decision.verdict.is_spam)
        unread.add(position)
        heapq.heappush(reading_times, (position + rng.expovariate(1 / MEAN_WAIT), position))
        if second_look:
            second_look.watch(position, example.identity, arrival, decision, now + 1)
    return [
        Outcome("spam" if example.spam else "good", example.spam != in_junk[at], at in moved)
        for at, example in enumerate(examples)
    ]


def outcomes(case, draw, sweeper):
    if case in site.VARIANTS:
        return site.outcomes(case, draw, step=SITE_STEP, sweeper=sweeper)
    return stream_outcomes(case, draw, sweeper)


def figures(case, draw, sweepers):
    """where mail lies when it is read, % of each kind; moves in messages"""
    found = {}
    for name, sweeper in sweepers.items():
        replayed = outcomes(case, draw, sweeper)
        for truth, heading in (("spam", "spam in inboxes"), ("good", "good mail in Junk")):
            own = [outcome for outcome in replayed if outcome.truth == truth]
            found[f"{name}: {heading}"] = 100 * sum(each.is_misplaced for each in own) / len(own)
            if sweeper:
                found[f"{name}: {truth} moved"] = sum(each.was_moved for each in own)
                found[f"{name}: {truth} moved, and misplaced"] = sum(
                    each.was_moved and each.is_misplaced for each in own
                )
    return found


def main():
    parser = draws.parser(__doc__)
    cases = (*site.VARIANTS, *STREAMS)
    parser.add_argument("cases", nargs="*", default=cases, help=", ".join(cases))
    parser.add_argument("--first-draw", type=int, default=0)
    parser.add_argument("--unguarded", action="store_true", help="also without the guard against one user")
    options = parser.parse_intermixed_args()
    if unknown := [case for case in options.cases if case not in cases]:
        parser.error(f"unknown: {', '.join(unknown)}. Choose from: {', '.join(cases)}")
    sweepers = SWEEPERS | {"unguarded": UnguardedSweeper} if options.unguarded else SWEEPERS
    measure = partial(figures, sweepers=sweepers)
    by_case = draws.measured(measure, options.cases, options.draws, options.processes, options.first_draw)
    draws.print_draws(figures.__doc__, by_case, each=options.each)


if __name__ == "__main__":
    main()
