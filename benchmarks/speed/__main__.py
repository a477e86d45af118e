import argparse
import compileall
import os
import sys
import tempfile
from pathlib import Path

import spamd
from benchmarks.speed import commands, daemons, growth, rules, tenfold

SECTIONS = {
    "batch": commands.batch,
    "library": commands.library,
    "daemons": daemons.throughput,
    "journal": daemons.journal,
    "rules": rules.cost,
    "large_store": daemons.large_store,
    "tenfold": tenfold.growth,
    "accounts": growth.accounts,
    "large_inbox": growth.large_inbox,
    "cluster": growth.cluster,
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description="Run it on a quiet machine.")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; else all")
    parser.add_argument("--classified", type=int, default=6000, help="messages for `classify`")
    parser.add_argument("--learned", type=int, default=200_000, help="messages in the large store")
    parser.add_argument("--per-account", type=int, default=2000, help="messages in each account")
    sizes = parser.parse_args()
    if unknown := set(sizes.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    compileall.compile_dir(Path(spamd.__file__).parent, quiet=1)  # as installing does
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)  # SpamAssassin runs as another user
        for name in sizes.sections or SECTIONS:
            SECTIONS[name](Path(scratch), sizes)


if __name__ == "__main__":
    main()
