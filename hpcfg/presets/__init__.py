"""Run files that ship with the package. The first line of each says what it does."""

from importlib.resources import files


def preset_names() -> list[str]:
    return sorted(
        each.name.removesuffix(".toml") for each in files(__name__).iterdir() if each.name.endswith(".toml")
    )


def preset_text(name: str) -> str:
    return files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8")
