"""Runs a measurement over several draws, on all cores, and prints its figures as Markdown.

A measurement is a function of a case, such as a stream's name, and a draw. It returns figures by name.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from statistics import mean

from spamd.sandbox.parallel import cores

DRAWS = 5


def parser(description, draws=DRAWS):
    found = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    found.add_argument("--draws", type=int, default=draws)
    found.add_argument("--processes", type=int, default=cores(), help="1 does all in this process")
    found.add_argument("--each", action="store_true", help="print every draw's figure too")
    return found


def measured(measure, cases, draws, processes, first_draw=0):
    """Return, for each case and each name of a figure, the values of all draws."""
    jobs = [(case, draw) for case in cases for draw in range(first_draw, first_draw + draws)]
    found = {case: {} for case in cases}
    for (case, _), figures in zip(jobs, _results(measure, jobs, processes), strict=True):
        for name, value in figures.items():
            found[case].setdefault(name, []).append(value)
    return found


def _results(measure, jobs, processes):
    if processes == 1:
        return [measure(*job) for job in jobs]
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(measure, *zip(*jobs, strict=True)))


def summary(name, values, each=False):
    """Return "mean / worst". Lower is better, except where a figure's name says that spam is caught."""
    worst = min(values) if "caught" in name else max(values)
    text = f"{_rounded(mean(values))} / {_rounded(worst)}" if len(values) > 1 else _rounded(worst)
    return f"{text} ({' '.join(map(_rounded, values))})" if each and len(values) > 1 else text


def _rounded(value):
    size = abs(value)
    return f"{value:.{3 if size < 0.2 else 2 if size < 5 else 1}f}" if value else "0"


def legend(draws):
    return f"; mean / worst of {draws} draws" if draws > 1 else ""


def print_draws(title, by_case, *, each=False):
    """Print what `measured` has returned, with a column for each case."""
    draws_by_name = {name: len(values) for figures in by_case.values() for name, values in figures.items()}
    print_heading(title + legend(max(draws_by_name.values())), by_case)
    for name in draws_by_name:
        cells = [
            summary(name, figures[name], each) if name in figures else "" for figures in by_case.values()
        ]
        print_row(name, cells)


def print_heading(title, columns):
    print()
    print_row(title, columns)
    print("|---" * (len(columns) + 1) + "|")


def print_row(name, cells):
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
