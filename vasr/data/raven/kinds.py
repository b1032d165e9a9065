"""The kinds of data set, and which matrices each of their splits holds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import batched
from random import Random

from vasr.data.raven import omission
from vasr.data.raven.layouts import CONFIGURATIONS, MESH_CONFIGURATIONS
from vasr.data.raven.matrix import Matrix, sample_matrix
from vasr.data.raven.rules import ARITHMETIC, ATTRIBUTES, CONSTANT, DISTRIBUTE, LAYOUT, PROGRESSION, RULE_NAMES
from vasr.data.raven.sampler import RuleLimits

# For each kind, the attributes that follow only the given rule in train and val, and never in test.
KINDS: dict[str, dict[str, str]] = {
    "i-raven": {},
    "i-raven-mesh": {},
    "a-color": {"Color": CONSTANT},
    "a-position": {LAYOUT: CONSTANT},
    "a-size": {"Size": CONSTANT},
    "a-type": {"Type": CONSTANT},
    "a-color-size": {"Color": CONSTANT, "Size": CONSTANT},
    "a-color-type": {"Color": CONSTANT, "Type": CONSTANT},
    "a-size-type": {"Size": CONSTANT, "Type": CONSTANT},
    "a-color-p": {"Color": PROGRESSION},
    "a-color-a": {"Color": ARITHMETIC},
    "a-color-d3": {"Color": DISTRIBUTE},
}
SPLITS = ("train",) * 6 + ("val",) * 2 + ("test",) * 2  # by the last digit of a matrix's number
OMISSION_SPLITS = (*SPLITS[:7], *omission.TEST_SPLITS)
CHUNK_SIZE = 100  # matrices per worker job


@dataclass(frozen=True)
class GenerateConfig:
    """What to generate. A matrix depends on the kind, the seed, its configuration and its number alone."""

    kind: str
    seed: int
    count: int
    configurations: list[str]
    omit: list[str] = field(default_factory=list)

    def get_split(self, number: int) -> str:
        return (OMISSION_SPLITS if self.omit else SPLITS)[number % len(SPLITS)]

    def get_name(self, configuration: str, number: int) -> str:
        return f"{configuration}/RAVEN_{number}_{self.get_split(number)}"

    def get_rule_limits(self, split: str) -> RuleLimits:
        """Return the rules that each attribute may follow in a split."""
        all_rules = frozenset(RULE_NAMES)
        if not self.omit:
            train_limits = {attribute: frozenset([rule]) for attribute, rule in KINDS[self.kind].items()}
            return (
                {attribute: all_rules - rules for attribute, rules in train_limits.items()}
                if split == "test"
                else train_limits
            )
        omitted = frozenset(self.omit)
        return dict.fromkeys(ATTRIBUTES, {"different": all_rules, "only": omitted}.get(split, all_rules - omitted))

    def generate_matrix(self, configuration: str, number: int) -> Matrix:
        split = self.get_split(number)
        layout = (MESH_CONFIGURATIONS if self.has_mesh else CONFIGURATIONS)[configuration]
        rng = Random(f"{self.kind} {self.seed} {configuration} {number}")
        while True:
            matrix = sample_matrix(layout, rng, self.get_rule_limits(split))
            if split != "different" or any(rule.name in self.omit for rules in matrix.rules for rule in rules):
                return matrix

    @property
    def has_mesh(self) -> bool:
        return self.kind == "i-raven-mesh"

    def iterate_chunks(self, exists: Callable[[str], bool]) -> Iterator[list[tuple[str, int]]]:
        """Yield lists of the (configuration, number) pairs for whose name `exists` is false."""
        for configuration in self.configurations:
            for numbers in batched(range(self.count), CHUNK_SIZE):
                if chunk := [(configuration, n) for n in numbers if not exists(self.get_name(configuration, n))]:
                    yield chunk
