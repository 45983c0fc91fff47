"""The functions to be learned, and what classical and quantum sampling give for each."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Words = NDArray[np.uint64]
Frequencies = NDArray[np.int64]
Reals = NDArray[np.float64]

_WORD_BITS = 64
DOMINANT_COEFFICIENTS = (0.7, 0.1, 0.1, 0.1)


@dataclass(frozen=True)
class Inputs:
    planes: Words
    """Row i holds bit i of every input, 64 inputs to a word. Bits past ``count`` are zero."""
    count: int

    @classmethod
    def draw(cls, n: int, count: int, random: np.random.Generator) -> "Inputs":
        planes = random.bit_generator.random_raw((n, -(-count // _WORD_BITS)))
        planes[:, -1] >>= np.uint64(-count % _WORD_BITS)
        return cls(planes, count)

    def parities(self, frequencies: Frequencies) -> Words:
        """A row for each frequency s, with a bit set for each input x where χ_s(x) is -1."""
        selected = (frequencies >> np.arange(len(self.planes))[:, None] & 1).astype(np.uint64)
        terms = selected[:, :, None] * self.planes[:, None, :]
        parities: Words = np.bitwise_xor.reduce(terms, axis=0)
        return parities

    def evaluate(self, frequencies: Frequencies, coefficients: Reals) -> Reals:
        """The sum of coefficient times χ_s(x), for each input x."""
        bits = np.unpackbits(
            self.parities(frequencies).view(np.uint8), axis=1, count=self.count, bitorder="little"
        )
        values: Reals = coefficients.sum() - 2 * coefficients @ bits
        return values

    def draw_bits(self, chances: Reals, random: np.random.Generator) -> Words:
        """A bit for each input, set with the given chance."""
        bits = np.zeros(self.planes.shape[1] * _WORD_BITS, dtype=bool)
        bits[: self.count] = random.random(self.count) < chances
        return np.packbits(bits, bitorder="little").view(np.uint64)


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    labels: Words
    """A set bit is the label 1, which stands for y = -1."""

    def correlations(self, frequencies: Frequencies) -> Reals:
        """The mean of y times χ_s(x), for each frequency s."""
        disagreements = np.bitwise_count(self.inputs.parities(frequencies) ^ self.labels)
        means: Reals = 1 - 2 * disagreements.sum(axis=1) / self.inputs.count
        return means


@dataclass(frozen=True)
class Sparse:
    n: int
    support: Frequencies
    coefficients: Reals

    @property
    def weight(self) -> float:
        """The sum of the squared Fourier coefficients."""
        return float(np.square(self.coefficients).sum())

    @property
    def heaviest(self) -> int:
        """The frequency that a correct hypothesis names."""
        return int(self.support[self.coefficients.argmax()])

    def examples(self, count: int, random: Generator) -> Examples:
        inputs = Inputs.draw(self.n, count, random)
        bias = inputs.evaluate(self.support, self.coefficients)
        return Examples(inputs, inputs.draw_bits((1 - bias) / 2, random))

    def fourier_samples(self, count: int, random: Generator) -> Frequencies:
        """The outcomes of ``count`` shots that passed post-selection."""
        # The last class takes what the spectrum leaves, and spreads it over all frequencies.
        counts = random.multinomial(count, [*np.square(self.coefficients), 0.0])
        noise = random.integers(2**self.n, size=counts[-1])
        return np.concatenate([np.repeat(self.support, counts[:-1]), noise])


@dataclass(frozen=True)
class Bent:
    """The inner product of an input's two halves. Its spectrum is flat."""

    n: int
    weight: float = 1.0
    heaviest: int = 0

    def examples(self, count: int, random: Generator) -> Examples:
        inputs = Inputs.draw(self.n, count, random)
        low, high = np.split(inputs.planes, 2)
        return Examples(inputs, np.bitwise_xor.reduce(low & high, axis=0))

    def fourier_samples(self, count: int, random: Generator) -> Frequencies:
        return random.integers(2**self.n, size=count)


Target = Sparse | Bent


def parity(n: int, frequency: int, label_noise: float = 0.0) -> Sparse:
    return Sparse(n, np.array([frequency]), np.array([1 - 2 * label_noise]))


def random_parity(n: int, random: Generator, label_noise: float = 0.0) -> Sparse:
    return parity(n, int(random.integers(1, 2**n)), label_noise)


def random_sparse(n: int, k: int, random: Generator) -> Sparse:
    support = _random_support(n, k, random)
    return Sparse(n, support, random.dirichlet(np.ones(k)))


def random_dominant(n: int, random: Generator) -> Sparse:
    support = _random_support(n, len(DOMINANT_COEFFICIENTS), random)
    return Sparse(n, support, np.array(DOMINANT_COEFFICIENTS))


def _random_support(n: int, size: int, random: Generator) -> Frequencies:
    support: Frequencies = random.choice(2**n - 1, size=size, replace=False) + 1
    return support
