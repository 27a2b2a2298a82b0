"""Which launches of a declared kernel were left out by all of its cases."""

from collections.abc import Sequence
from typing import Any

from .report import CaseReport
from .subjects import GraftSubject


def never_ran(subject: GraftSubject, cases: Sequence[CaseReport]) -> list[str]:
    """Their labels, without those of plans for other GPUs."""
    plans, modules = subject.graft.description["plans"], subject.graft.description["modules"]

    def launches(plan: dict[str, Any]) -> list[dict[str, Any]]:
        return [step for step in plan["steps"] if step["module"] is not None]

    def architectures(plan: dict[str, Any]) -> set[int]:
        used = [modules[step["module"]] for step in launches(plan)]
        return {image["architecture"] for each in used if each["language"] == "triton" for image in each["images"]}

    if subject.interpreted:  # it runs functions, and knows no variants
        labels = [step["label"].partition(" for sm_")[0] for plan in plans for step in launches(plan)]
    else:
        chosen = {case.plan for case in cases}
        here = [architectures(plan) for plan in plans if plan["label"] in chosen]
        labels = [step["label"] for plan in plans if architectures(plan) in here for step in launches(plan)]
    ran = {step for case in cases if not case.skipped for step in case.steps}
    return [label for label in dict.fromkeys(labels) if label not in ran]
