"""A file's name must not promise a format that the file does not have."""

from pathlib import Path

from argrad._runtime.files import PathLike
from argrad._tables import FORMATS
from argrad.errors import InputError

_PROMISING = {
    *FORMATS,
    *(".xls", ".xlsb", ".ods", ".numbers", ".feather", ".arrow", ".db", ".sqlite", ".dta", ".sav"),
    *(".json", ".jsonl", ".geojson", ".xml", ".yaml", ".yml", ".toml", ".gpx", ".kml", ".shp"),
    *(".html", ".htm", ".md", ".tex", ".rtf", ".doc", ".docx", ".odt", ".pptx", ".py", ".ipynb"),
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".svg", ".eps", ".pdf"),
    *(".zip", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".zst", ".7z"),
    *(".pkl", ".pickle", ".joblib", ".skops", ".npy", ".npz", ".mat", ".rds", ".h5", ".hdf5"),
    *(".pt", ".pth", ".ckpt", ".keras", ".onnx", ".pmml", ".safetensors"),
    *(".lp", ".mps", ".tsp", ".vrp", ".tour", ".sol"),
}


def check_suffix(path: PathLike, what: str, *own: str) -> None:
    """`what` is to be written, and has the formats of the suffixes `own`. An unknown one passes."""
    suffix = Path(path).suffix.lower()
    if suffix in _PROMISING and suffix not in own:
        remedy = f"End the name in {', '.join(own)}." if own else "Choose another name."
        raise InputError(f"{path} would be {what}, and not a {suffix} file. {remedy}")
