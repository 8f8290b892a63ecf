"""The words for a subject and for its class."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Subject:
    identifier: str
    class_word: str
    template: str  # "{}" stands for the subject, or for its class

    @property
    def name(self) -> str:
        return f"{self.identifier} {self.class_word}"

    @property
    def prompt(self) -> str:
        return self.template.replace("{}", self.name)

    @property
    def class_prompt(self) -> str:
        return self.template.replace("{}", self.class_word)
