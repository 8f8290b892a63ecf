"""What every source of images offers, and the one way in which they are decoded."""

import collections
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from etils import epath
from PIL import Image

from diffnat_jax.data import images
from diffnat_jax.data.threads import map_in_threads
from diffnat_jax.errors import UserError, first_line, require

log = logging.getLogger(__name__)
Result = TypeVar("Result")


class Entry(NamedTuple):
    name: str
    read: Callable[[], bytes | Image.Image]


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    count: int
    entries: Callable[[], Iterable[Entry]]  # in a fixed order
    # The files and the choice within them that decide the content, for cache keys.
    files: Sequence[epath.Path]
    selection: Sequence[str] = ()
    passed_over: Sequence[str] = ()  # visible files whose names are not those of images


def read_entry(entry: Entry, least_side: int | None = None) -> Image.Image:
    try:
        content = entry.read()
    except Exception as error:  # archives and buckets raise many types for one bad file
        raise UserError(first_line(error)) from error
    return images.decode(content, least_side) if isinstance(content, bytes) else content


def decoded(
    entries: Iterable[Entry],
    prepare: Callable[[Image.Image], Result],
    unreadable: list[str],
    least_side: int | None = None,
) -> Iterator[tuple[str, Result]]:
    """Each readable image's name and prepared form. The rest are added to `unreadable`."""

    def load(entry: Entry) -> tuple[str, Result | UserError]:
        try:
            return entry.name, prepare(read_entry(entry, least_side))
        except UserError as error:
            return entry.name, error

    for name, result in map_in_threads(load, entries):
        if isinstance(result, UserError):
            unreadable.append(f"{name}: {result}")
        else:
            yield name, result


def report(source: Source, used: int, unreadable: Sequence[str]) -> None:
    """Accounts for every file of a source, and refuses one that gave no image."""
    listing = "".join(f"\n  {line}" for line in unreadable)
    require(used, f"None of the images in {source.name} can be read:{listing}")
    suffixes = collections.Counter(epath.Path(name).suffix.lower() for name in source.passed_over)
    others = ", ".join(f"{count} {suffix or 'bare'}" for suffix, count in suffixes.most_common())
    log.log(
        logging.WARNING if unreadable else logging.INFO,
        f"{source.name}: {used} images used, {len(unreadable)} skipped as unreadable"
        + (f", other files passed over ({others})" if others else "")
        + listing,
    )
