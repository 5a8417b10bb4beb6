"""An output folder belongs to one run: the same settings, on inputs with the same contents."""

import hashlib
import json
import tomllib
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from hpcfg.errors import InputError
from hpcfg.files.dataset import dataset_files
from hpcfg.files.results import RESULTS, open_results, read_json, read_text
from hpcfg.files.runfile import dump_run, flat_settings
from hpcfg.files.schema import Run

JOURNAL = "journal"
OWNER = f"{JOURNAL}/owner.json"  # stands in for results.h5 until that is written
OUTPUTS = ("summary.json", "report.html", "run.toml", "maps", "observed", "sacc")


@dataclass(frozen=True)
class Identity:
    """What ties stored results to the run that made them."""

    run: str
    checksums: dict[str, str]

    @classmethod
    def of(cls, run: Run) -> Self:
        checksums = {}
        for key, path in flat_settings(run):
            if isinstance(path, Path):
                checksums[key] = _checksum(path, key)
                if key == "band_powers.dataset":
                    parts = "".join(_checksum(each, key) for each in (path, *dataset_files(path)))
                    checksums[key] = hashlib.sha256(parts.encode()).hexdigest()
        return cls(dump_run(run), checksums)


def _checksum(path: Path, key: str) -> str:
    if not path.is_file():
        raise InputError(f"{path} does not exist; correct {key.removesuffix('.file')}")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_folder(folder: Path, run: Run, identity: Identity) -> None:
    """Refuse a folder in which this run would overwrite anything but its own outputs."""
    remedy = "choose another folder with --out"
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; {remedy}")
    owner = _owner(folder)
    if owner is None:
        strangers = [name for name in OUTPUTS if (folder / name).exists()]
        if strangers or any((folder / JOURNAL).glob("[!.]*")):
            raise InputError(f"{folder} holds {(*strangers, JOURNAL)[0]} but no results of this run; {remedy}")
        return
    try:
        # Read through today's schema, so that keys added since then take their defaults.
        earlier = type(run).model_validate(tomllib.loads(owner.run))
    except ValidationError:
        raise InputError(f"{folder} holds a run of a different campaign; {remedy}") from None
    before, now = _fixed_settings(earlier, owner), _fixed_settings(run, identity)
    for key in before | now:
        if before.get(key) != now.get(key):
            if key in owner.checksums and key in identity.checksums:
                change = f"the contents of {key.removesuffix('.file')} have changed"
            else:
                change = f"{key} was {before.get(key)} and is now {now.get(key)}"
            raise InputError(f"{folder} holds a different run: {change}; undo that, or {remedy}")


def claim_folder(folder: Path, run: Run, identity: Identity) -> None:
    """Mark the folder as this run's. Another job may have taken it since it was first checked."""
    check_folder(folder, run, identity)
    (folder / JOURNAL).mkdir(parents=True, exist_ok=True)
    draft = folder / JOURNAL / f".{uuid.uuid4().hex}"
    draft.write_text(json.dumps(asdict(identity)))
    with suppress(FileExistsError):
        (folder / OWNER).hardlink_to(draft)  # unlike a rename, this lets only one job win
    draft.unlink()
    check_folder(folder, run, identity)


def _owner(folder: Path) -> Identity | None:
    if (folder / RESULTS).exists():
        with open_results(folder) as results:
            return Identity(read_text(results, "run"), read_json(results, "checksums"))
    if (folder / OWNER).exists():
        return Identity(**json.loads((folder / OWNER).read_text()))
    return None


def _fixed_settings(run: Run, identity: Identity) -> dict[str, Any]:
    """Files count by their contents, so that inputs may move."""
    free = tuple(f"{key}." for key in run.FREE_KEYS)
    return {
        key: identity.checksums.get(key, value)
        for key, value in flat_settings(run)
        if not f"{key}.".startswith(free)
    }
