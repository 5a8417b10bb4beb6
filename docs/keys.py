"""Print the reference of run-file keys from the schema: `python docs/keys.py > docs/keys.md`."""

import json
from typing import get_origin

from hpcfg.files.runfile import models_in
from hpcfg.files.schema import BiposhRun, MapFile, Run, SmicaRun

INTRODUCTION = """# Keys

Made from the schema by `docs/keys.py`. [Run files](run-files.md) says how the keys go together.
A key in `[[double brackets]]` belongs to a table that may be repeated."""


def rows(model, prefix="", shared=()):
    for name, field in model.model_fields.items():
        table = next((each for each in models_in(field.annotation) if each is not MapFile), None)
        if name in shared and field.description == Run.model_fields[name].description:
            continue
        if table and not field.description:
            repeated = get_origin(field.annotation) is list
            yield from rows(table, f"[[{name}]] " if repeated else f"{prefix}{name}.")
        else:
            yield f"| `{prefix}{name}` | {default_of(field)} | {field.description.strip()} |"


def default_of(field):
    if field.is_required():
        return "needed"
    default = field.default[0] if isinstance(field.default, list) and len(field.default) == 1 else field.default
    return "" if default in (None, []) else f"`{json.dumps(default)}`"


def page():
    sections = {
        "Both campaigns": rows(Run),
        "SMICA": rows(SmicaRun, shared=Run.model_fields),
        "BipoSH": rows(BiposhRun, shared=Run.model_fields),
        "A file as a table": rows(MapFile),
    }
    lines = [INTRODUCTION]
    for title, table in sections.items():
        lines += ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *table]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
