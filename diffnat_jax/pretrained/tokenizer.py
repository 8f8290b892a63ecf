"""CLIP's tokenizer, from either form in which a pipeline keeps it."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffnat_jax.errors import UserError, first_line, require

_START, _END = "<|startoftext|>", "<|endoftext|>"
_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


def _from_vocabulary(folder: Path) -> Any:
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

    files = (str(folder / name) for name in ("vocab.json", "merges.txt"))
    tokenizer = Tokenizer(models.BPE.from_file(*files, unk_token=_END, end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    words = pre_tokenizers.Split(Regex(_WORDS), "removed", invert=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False)])
    tokenizer.add_special_tokens([_START, _END])
    return tokenizer


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    folder: Path
    length: int
    padding: str = _END
    new_word: str | None = None  # becomes one token, after all the others

    @functools.cached_property
    def _backend(self) -> Any:
        import tokenizers

        whole = self.folder / "tokenizer.json"
        try:
            tokenizer = (
                tokenizers.Tokenizer.from_file(str(whole))
                if whole.exists()
                else _from_vocabulary(self.folder)
            )
        except Exception as error:  # the library raises plain Exceptions
            raise UserError(
                f"Cannot read the tokenizer in {self.folder}: {first_line(error)}"
            ) from error
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if self.new_word:
            require(
                tokenizer.token_to_id(self.new_word) is None,
                f"The tokenizer already has {self.new_word}. Choose another subject.identifier.",
            )
            tokenizer.add_tokens([self.new_word])
        return tokenizer

    def id_of(self, token: str) -> int:
        return self._backend.token_to_id(token)

    def pieces(self, text: str) -> list[int]:
        # Undecodable bytes on a command line arrive as surrogates.
        require(text == text.encode(errors="replace").decode(), f"{text!r} is not valid UTF-8.")
        return self._backend.encode(text, add_special_tokens=False).ids

    def __call__(self, prompts: Sequence[str]) -> np.ndarray:
        """int32 `[prompts, length]`. A prompt that does not fit is refused, not cut."""
        rows = np.full((len(prompts), self.length), self.id_of(self.padding), np.int32)
        for row, prompt in zip(rows, prompts, strict=True):
            ids = [self.id_of(_START), *self.pieces(prompt), self.id_of(_END)]
            require(
                len(ids) <= self.length,
                f"The prompt {prompt!r} has {len(ids) - 2} tokens, and the model reads "
                f"{self.length - 2}. Shorten it.",
            )
            row[: len(ids)] = ids
        return rows
