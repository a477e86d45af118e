"""The result of a replay, as rows for a terminal or as one self-contained HTML page."""

from collections.abc import Sequence

import numpy as np

from spamd.config.settings import Thresholds
from spamd.evaluation.charts import Axis, Chart
from spamd.evaluation.measures import Measures, measure, reliability
from spamd.evaluation.replay import Scores
from spamd.mailboxes.bulk import Prepared
from spamd.model.odds import logit, sigmoid
from spamd.store.packing import unpack

_MISTAKES = 10
_RANGE = 30
_RATES = Axis("", [0.0001, 0.001, 0.01, 0.1, 1], lambda rate: f"{100 * rate:g}%", logarithmic=True)


def rows(results: Sequence[Measures]) -> list[list[str]]:
    columns = [
        {
            "": result.kind,
            "ham / spam": f"{result.ham} / {result.spam}",
            "1-ROCA %": f"{result.one_minus_roca_percent:.3f}",
            "  95% interval": "{:.3f} to {:.3f}".format(*result.one_minus_roca_interval),
            **{
                f"spam missed at {lost} ham lost": f"{missed:.1f}%"
                for lost, missed in result.spam_missed_percent_at_ham_lost.items()
            },
            "ham lost at the thresholds": f"{result.ham_lost} (and {result.ham_unsure} unsure)",
            "spam missed at the thresholds": f"{result.spam_missed} ({result.spam_unsure} of them unsure)",
            "passed as untrained": str(result.untrained),
            "log loss": f"{result.log_loss:.4f}",
            "calibration error": f"{result.calibration_error:.4f}",
        }
        for result in results
    ]
    return [[name, *(column[name] for column in columns)] for name in columns[0]]


def page(runs: Sequence[Scores], stream: Sequence[Prepared], thresholds: Thresholds) -> str:
    from spamd import pages  # only the page needs the templates' library

    return pages.render(
        "report.html",
        count=len(stream),
        measures=rows([measure(run) for run in runs]),
        charts=[_roc(runs), _reliability(runs), _histogram(runs[0], thresholds), _learning_curve(runs)],
        worst_ham=_mistakes(runs[0], stream, spam=False),
        worst_spam=_mistakes(runs[0], stream, spam=True),
    )


def _roc(runs: Sequence[Scores]) -> Chart:
    chart = Chart(
        "ROC curve",
        "Lower left is better.",
        _RATES._replace(title="ham lost"),
        _RATES._replace(title="spam missed"),
    )
    for index, run in enumerate(runs):
        spam = run.spam[np.argsort(-run.log_odds)]
        chart.line(
            zip((~spam).cumsum() / (~spam).sum(), 1 - spam.cumsum() / spam.sum(), strict=True),
            f"c{index}",
            run.kind,
        )
    return chart


def _reliability(runs: Sequence[Scores]) -> Chart:
    ticks = [0, 0.25, 0.5, 0.75, 1]
    caption = "Honest probabilities lie on the diagonal. The middle bins hold few messages."
    chart = Chart(
        "Reliability diagram", caption, Axis("probability given", ticks), Axis("share that was spam", ticks)
    )
    chart.line([(0, 0), (1, 1)], "guide")
    for index, run in enumerate(runs):
        bins = zip(*reliability(run.spam, run.log_odds), strict=True)
        chart.line(
            [(given / size, found / size) for size, given, found in bins if size],
            f"c{index}",
            run.kind,
            dots=True,
        )
    return chart


def _histogram(run: Scores, thresholds: Thresholds) -> Chart:
    counts = Axis(
        "messages",
        [0.5, *(10**power for power in range(1, len(str(len(run.spam))) + 1))],
        "{:.0f}".format,
        logarithmic=True,
    )
    chart = Chart(
        "Score histogram",
        "The outer bins include all beyond.",
        Axis("log-odds", range(-_RANGE, _RANGE + 1, 10)),
        counts,
    )
    for spam, name in enumerate(("ham", "spam")):
        heights, edges = np.histogram(
            np.clip(run.log_odds[run.spam == spam], -_RANGE, _RANGE), 2 * _RANGE, (-_RANGE, _RANGE)
        )
        chart.line(zip(edges.repeat(2)[1:-1], heights.repeat(2), strict=True), f"c{spam}", name)
    for row, name in enumerate(("unsure", "spam", "reject")):
        if threshold := getattr(thresholds, name):
            chart.mark(logit(threshold), f"{name} {threshold:g}", row)
    return chart


def _learning_curve(runs: Sequence[Scores]) -> Chart:
    total = len(runs[0].spam)
    seen = Axis(
        "messages seen",
        [10**power for power in range(1, max(2, len(str(total))) + 1)],
        "{:,}".format,
        logarithmic=True,
    )
    wrong = _RATES._replace(title="on the wrong side of 0.5", ticks=_RATES.ticks[1:])
    chart = Chart("Learning curve", "Each point covers the messages since the one before.", seen, wrong)
    ends = np.unique(np.geomspace(min(20, total), total, 9).round().astype(int)).tolist()
    for index, run in enumerate(runs):
        mistaken = (run.log_odds > 0) != run.spam
        points = [(end, mistaken[start:end].mean()) for start, end in zip([0, *ends], ends, strict=False)]
        chart.line(points, f"c{index}", run.kind, dots=True)
    return chart


def _mistakes(run: Scores, stream: Sequence[Prepared], *, spam: bool) -> list[list[str]]:
    wrongness = np.where(
        (run.spam == spam) & (run.verdicts != "untrained"), -run.log_odds if spam else run.log_odds, 0
    )
    cells = [["Message", "Probability", "From", "Subject"]]
    for index in np.argsort(-wrongness)[: min(_MISTAKES, (wrongness > 0).sum())]:
        message = unpack(stream[index].packed)
        cells.append(
            [
                stream[index].origin[-40:],
                f"{sigmoid(run.log_odds[index]):.4f}",
                message.sender[:60],
                message.subject[:100],
            ]
        )
    return cells
