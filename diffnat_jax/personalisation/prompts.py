"""The prompts that a personalised model is scored on: the DreamBooth benchmark's, or a user's.

The benchmark's file holds two Python lists under headings. It is read as text and never run.
"""

import re

from diffnat_jax import files
from diffnat_jax.errors import UserError, first_line, require
from diffnat_jax.personalisation.subject import Subject
from diffnat_jax.weights import published

LISTS = {"object": "object prompts", "live": "live subject prompts"}  # by their headings
_LIVE_CLASSES = ("cat", "dog")  # in the benchmark
_LIST_ITEM = re.compile(r"""['"‘“](.*)['"’”]\s*\.format\(""")


def _lines(path: files.PathLike) -> list[str]:
    import charset_normalizer
    from striprtf.striprtf import rtf_to_text

    try:
        content = files.locate(path).read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read the prompts in {path}: {first_line(error)}") from error
    encodings = ["utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1).best()
    require(text is not None and "\0" not in str(text), f"{path} is not a text file of prompts.")
    plain = rtf_to_text(str(text), errors="replace") if content.startswith(b"{\\rtf") else str(text)
    lines = (" ".join(line.split()) for line in plain.splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _under(heading: str, lines: list[str]) -> list[str]:
    items, current = [], None
    for line in lines:
        current = line.lower() if line.lower() in LISTS.values() else current
        if current in (heading, None) and (item := _LIST_ITEM.match(line)):
            items.append(item[1].replace("\\'", "'"))
    return items


def read(path: str | None, kind: str | None, subject: Subject) -> list[str]:
    """With the subject filled in. A file without Python lists has a prompt on each line."""
    if not path:
        try:
            path = str(published.FILES["prompts"].fetch()[0])
        except published.WeightsUnavailable as error:
            raise UserError(f"{error} Or name a file of prompts with --prompts.") from error
    kind = kind or ("live" if subject.class_word.lower() in _LIVE_CLASSES else "object")
    lines = _lines(path)
    listed = any(map(_LIST_ITEM.match, lines))
    templates = _under(LISTS[kind], lines) if listed else lines
    require(templates, f"{path} has no {LISTS[kind] if listed else 'prompts'}.")
    words = {"{0}": subject.identifier, "{1}": subject.class_word, "{}": subject.name}
    return [re.sub(r"\{[01]?\}", lambda found: words[found[0]], line) for line in templates]


def without_identifier(prompt: str, subject: Subject) -> str:
    """What CLIP-T compares an image with, since CLIP has never seen the identifier."""
    identifier = rf"(?<!\w){re.escape(subject.identifier)}(?!\w)"
    return " ".join(re.sub(identifier, "", prompt, flags=re.IGNORECASE).split())
