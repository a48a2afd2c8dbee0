"""Small built-in models with sample inputs; assets/make_examples.py trains and writes them.

The digit classifiers were trained on, and their sample is taken from, "Optical Recognition of Handwritten
Digits" by E. Alpaydin and C. Kaynak (1998), UCI Machine Learning Repository, CC BY 4.0.
"""

from dataclasses import dataclass
from pathlib import Path

_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True)
class Example:
    model: Path
    input: Path
    labels: Path | None
    description: str


EXAMPLES: dict[str, Example] = {
    name: Example(
        _DIRECTORY / f"{name}.tflite", _DIRECTORY / input, _DIRECTORY / labels if labels else None, description
    )
    for name, input, labels, description in (
        ("digits", "three.npy", "digits.txt", "A float32 classifier of 8×8 handwritten digits"),
        ("digits-int8", "three-int8.npy", "digits.txt", "The digit classifier in int8, quantized per channel"),
        ("digits-nan", "three.npy", "digits.txt", "A digit classifier whose scores are all NaN: find out why"),
        ("loop", "numbers.npy", None, "Square roots by Newton's method, in a WHILE loop"),
    )
}
