"""Whole commands beside bogofilter, and the library beside scikit-learn."""

import shutil
import time
from functools import partial

import numpy as np

from benchmarks.speed.meters import ONE_CORE, timed
from benchmarks.speed.workload import DEFAULT_MODEL, WORKLOADS, repeated, stream, write_mboxes
from spamd import MultinomialNB
from tests.support import mail
from tests.support.site import COMMAND, Site
from tests.support.waiting import program

TRIES = 2
BOGOFILTERS_VERDICTS = (0, 1, 2)  # it gives them as its exit status
DOCUMENTS, TOKENS_EACH, VOCABULARY, DOCUMENTS_AT_ONCE = 1_000_000, 12, 100_000, 100_000


def batch(folder, sizes):
    ham, spam = write_mboxes(folder / "in", stream())
    site, wordlist = Site(folder / "batch", model=DEFAULT_MODEL), folder / "wordlist"

    def bogofilter(option, mbox):
        command = [*ONE_CORE, program("bogofilter"), "-C", "-d", wordlist, "-M", option]
        return timed(command, stdin=mbox, statuses=BOGOFILTERS_VERDICTS).seconds

    def train_bogofilter():
        shutil.rmtree(wordlist, ignore_errors=True)
        wordlist.mkdir()
        return bogofilter("-n", ham) + bogofilter("-s", spam)

    def train(wrapper):
        shutil.rmtree(site.store.parent, ignore_errors=True)
        return timed([*wrapper, *COMMAND, "train", "--ham", ham, "--spam", spam], site.environment).seconds

    def classify(mbox, wrapper):
        return timed([*wrapper, *COMMAND, "classify", mbox], site.environment).seconds

    _compare(f"train {len(stream()):,}", train_bogofilter, train)
    for name, workload in WORKLOADS.items():
        many = site.mbox(raw for _, raw in repeated(sizes.classified, workload))
        work = f"classify {sizes.classified:,}, {name}"
        _compare(work, partial(bogofilter, "-T", many), partial(classify, many))
    one = site.mbox([mail.HAM])
    print(f"classify one message: {min(classify(one, []) for _ in range(5)):.2f} s")


def _compare(work, peer, ours):
    tries = [(peer(), ours(ONE_CORE), ours([])) for _ in range(TRIES)]
    theirs, one_core, every_core = np.min(tries, axis=0)
    print(
        f"{work}: bogofilter {theirs:.2f} s; one core {one_core:.2f} s = {theirs / one_core:.2f}x; "
        f"every core {every_core:.2f} s = {theirs / every_core:.2f}x"
    )


def library(_folder, _sizes):
    from sklearn import naive_bayes
    from sklearn.feature_extraction import FeatureHasher

    random = np.random.default_rng(0)
    vocabulary = np.array([f"word{number}" for number in range(VOCABULARY)], object)
    documents = vocabulary[random.zipf(1.2, (DOCUMENTS, TOKENS_EACH)) % VOCABULARY].tolist()
    labels = random.integers(2, size=DOCUMENTS).tolist()

    started = time.perf_counter()
    MultinomialNB().learn_many(documents, labels)
    ours = time.perf_counter() - started

    started = time.perf_counter()
    hasher, model = FeatureHasher(input_type="string", alternate_sign=False), naive_bayes.MultinomialNB()
    for start in range(0, DOCUMENTS, DOCUMENTS_AT_ONCE):
        part = slice(start, start + DOCUMENTS_AT_ONCE)
        model.partial_fit(hasher.transform(documents[part]), labels[part], classes=[0, 1])
    theirs = time.perf_counter() - started
    print(
        f"MultinomialNB, {DOCUMENTS:,} documents: {ours:.2f} s; "
        f"scikit-learn {theirs:.2f} s = {theirs / ours:.2f}x"
    )
