"""Turns the SpamAssassin public corpus, once downloaded, into ham.mbox, spam.mbox and an index.

    python corpora/convert_spamassassin.py OUTPUT_FOLDER ARCHIVE_OR_FOLDER...

A message's label is in the name of its folder, such as easy_ham or spam_2. The index is in the order
of the newest Received date.
"""

import argparse
import re
import tarfile
from email.parser import BytesHeaderParser
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path


def files(source):
    if source.is_dir():
        yield from ((path, path.read_bytes()) for path in sorted(source.rglob("*")) if path.is_file())
    else:
        with tarfile.open(source) as archive:
            yield from (
                (Path(member.name), archive.extractfile(member).read())
                for member in archive
                if member.isfile()
            )


def arrival(raw):
    headers = BytesHeaderParser().parsebytes(raw)
    texts = [str(line).rpartition(";")[2] for line in headers.get_all("Received", [])] + [
        str(headers["Date"])
    ]
    return next((mktime_tz(date) for date in map(parsedate_tz, texts) if date and 1970 < date[0] < 3000), 0)


def convert(output, sources):
    messages = []
    for source in sources:
        for path, raw in files(source):
            label = re.search("ham|spam", path.parent.name)
            if label and re.match(r"\d+\.[0-9a-f]+", path.name):  # leaves out each folder's "cmds"
                raw = re.sub(rb"\AFrom .*\n", b"", raw)
                messages.append((arrival(raw), label[0], raw))
    if not messages:
        raise SystemExit("found no messages in folders named like easy_ham or spam_2")
    (output / "data").mkdir(parents=True)
    with (
        (output / "index").open("w") as index,
        (output / "ham.mbox").open("wb") as ham,
        (output / "spam.mbox").open("wb") as spam,
    ):
        for number, (_, label, raw) in enumerate(sorted(messages)):
            (output / f"data/{number:05}").write_bytes(raw)
            index.write(f"{label} data/{number:05}\n")
            quoted = re.sub(rb"(?m)^(>*From )", rb">\1", raw).removesuffix(b"\n")
            (spam if label == "spam" else ham).write(
                b"From MAILER-DAEMON Thu Jan  1 00:00:00 1970\n%s\n\n" % quoted
            )
    print(f"wrote {len(messages)} messages to {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    try:
        convert(**vars(parser.parse_args()))
    except (OSError, tarfile.TarError) as error:
        raise SystemExit(str(error)) from error
