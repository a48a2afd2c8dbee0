"""The formats that the program writes, and how an existing file of each is recognized."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

type OutputFormat = Literal["npz", "npy", "csv", "svg", "png", "pdf", "dot"]

_HEAD_BYTES = 4096


@dataclass(frozen=True)
class FormatSpec:
    description: str
    signature: bytes
    """A regular expression for the start of the file."""
    other_suffixes: tuple[str, ...] = ()


OUTPUT_FORMATS: dict[OutputFormat, FormatSpec] = {
    "npz": FormatSpec("an .npz archive", rb"PK", (".zip",)),
    "npy": FormatSpec("an .npy array", rb"\x93NUMPY"),
    # CSV has no signature, so only the header row distinguishes a report from the user's data.
    "csv": FormatSpec("a CSV report of compare", rb"operation,type,operand,reference,", (".txt",)),
    "svg": FormatSpec("an SVG image", rb"(?s)(?:\xef\xbb\xbf)?(?>\s|<!--.*?-->|<[?!][^>]*>)*<svg\b"),
    "png": FormatSpec("a PNG image", rb"\x89PNG\r\n"),
    "pdf": FormatSpec("a PDF document", rb"%PDF-"),
    "dot": FormatSpec("a DOT graph", rb"(?>\s|//.*)*(?:strict\s+)?(?:di)?graph\b[^{\n]*\{"),
}

_KNOWN_SUFFIXES = (
    ".onnx .onnx_data .ort .tflite .lite .circle .nnpkg .pb .pbtxt .h5 .keras .pt .pth .safetensors .gguf "
    ".npz .npy .pkl .bin .raw .dat .data .pcm .wav .wave .zip .tar .gz "
    ".csv .tsv .txt .json .toml .cfg .yaml .yml .xml .xls .xlsx .md .html .py .sh .h .hpp .c .cc .cpp .inc "
    ".svg .pdf .dot .png .jpg .jpeg .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .avif"
)


def has_format(path: Path, output_format: OutputFormat) -> bool:
    """Return whether the content of the existing file `path` is in `output_format`."""
    with path.open("rb") as file:
        if not re.match(OUTPUT_FORMATS[output_format].signature, file.read(_HEAD_BYTES)):
            return False
    return output_format != "npz" or _contains_only_arrays(path)


def has_conflicting_suffix(path: Path, output_format: OutputFormat) -> bool:
    """Return whether the suffix of `path` names a known format other than `output_format`."""
    suffix = path.suffix.lower()
    allowed_suffixes = (f".{output_format}", *OUTPUT_FORMATS[output_format].other_suffixes)
    return suffix in _KNOWN_SUFFIXES.split() and suffix not in allowed_suffixes


def _contains_only_arrays(path: Path) -> bool:
    """An nnpackage, a Keras model and a PyTorch checkpoint are zip archives too."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        return False
