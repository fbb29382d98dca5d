"""Decides whether code written for one description of the interface still works with another."""

from typing import NamedTuple

_BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_BY_NAME = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")
_VARIADIC = {"VAR_POSITIONAL": "*args", "VAR_KEYWORD": "**keywords"}


class Parameter(NamedTuple):
    name: str
    kind: str
    default: str | None


def breaking_changes(released, current):
    """One line for each way in which `current` fails a user of `released`. Additions are not among them."""
    changes = []
    for path, facts in released.items():
        if path not in current:
            changes.append(f"{path}: it is gone")
            continue
        for fact, old in facts.items():
            changes += [f"{path}: {change}" for change in _changes(fact, old, current[path].get(fact))]
    return changes


def _changes(fact, old, new):
    if new is None:
        return [f"it no longer has {fact}"]
    if fact == "parameters":
        return list(_signature_changes([Parameter(*row) for row in old], [Parameter(*row) for row in new]))
    if fact == "bases":
        return [f"it is no longer a {base}" for base in old if base not in new]
    if fact in ("abstract", "required"):  # what a subclass must define, and what a command must be given
        return [f"{name} is now {fact}" for name in new if name not in old]
    return [f"{fact} was {old!r}, and is {new!r}"] if old != new else []


def _signature_changes(old, new):
    positional = [parameter for parameter in new if parameter.kind in _BY_POSITION]
    named = {parameter.name: parameter for parameter in new if parameter.kind in _BY_NAME}
    kept = []
    for position, was in enumerate(old):
        if was.kind in _VARIADIC:
            if all(parameter.kind != was.kind for parameter in new):
                yield f"it no longer takes {_VARIADIC[was.kind]}"
            elif was.kind == "VAR_POSITIONAL" and len(positional) > position:
                yield f"{positional[position].name} takes what went to *{was.name}"
            continue
        at_position = positional[position] if position < len(positional) else None
        now = named.get(was.name) if was.kind in _BY_NAME else at_position
        if now is None:
            yield f"it no longer takes {was.name}"
            continue
        kept.append(now)
        if was.kind in _BY_POSITION and now != at_position:
            yield f"{was.name} is no longer argument {position + 1}"
        if was.default is not None and now.default != was.default:
            yield f"the default of {was.name} was {was.default}, and is {now.default or 'gone'}"
    for parameter in new:
        if parameter not in kept and parameter.default is None and parameter.kind not in _VARIADIC:
            yield f"it now requires {parameter.name}"
