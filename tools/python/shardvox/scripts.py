"""The commands `shardvox-track` and `shardvox-push`."""

import argparse
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import shardvox
from shardvox.trackers import TRACKERS

STATUS_OF_SIGNAL = 128  # plus its number, as a shell has it


@contextmanager
def exit_statuses() -> Iterator[None]:
    """As the program's own, with a message in place of a traceback."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(STATUS_OF_SIGNAL + number))
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(STATUS_OF_SIGNAL + signal.SIGINT)
    except Exception as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.status if isinstance(error, shardvox.Error) else 1)


def track() -> None:
    parser = argparse.ArgumentParser(description="Follow a run into Weights & Biases or MLflow.")
    parser.add_argument("run", metavar="RUN", help="a run's output_dir")
    parser.add_argument("service", choices=TRACKERS)
    parser.add_argument("--once", action="store_true", help="do not wait for the run to finish")
    args = parser.parse_args()
    with exit_statuses():
        shardvox.track(args.run, args.service, follow=not args.once)


def push() -> None:
    parser = argparse.ArgumentParser(description="Upload an export to Hugging Face.")
    parser.add_argument("export", metavar="EXPORT", help="a folder that `shardvox export` wrote")
    parser.add_argument("repository", metavar="OWNER/NAME")
    parser.add_argument("--public", action="store_true", help="allow or make a public repository")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files that Shardvox did not put there"
    )
    args = parser.parse_args()
    with exit_statuses():
        print(
            shardvox.push(
                args.export, args.repository, private=not args.public, overwrite=args.overwrite
            )
        )
