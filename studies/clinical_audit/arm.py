"""One arm: `api.train`, whose audit makes the paper's three attacks, and then the test notes."""

from pathlib import Path

from reticent import api
from studies.clinical_audit.settings import Run, Settings
from studies.harness import Json, model_path, run_job, write_rows
from studies.harness.notes import clinical_notes, losses

_KEPT = ("verdict", "parts", "counts", "left_out", "canary_membership", "ranks", "prompts", "epsilon")


def run_arm(settings: Settings, run: Run, folder: Path) -> Json:
    from reticent.models import open_model

    tested = run.size.test_notes
    notes = clinical_notes(settings.seed)[: tested + run.size.notes]
    rows = ({"note": str(number), "text": note} for number, note in enumerate(notes[tested:]))
    job, policy = _job(settings, run, folder), _site(settings, run)
    data = write_rows(folder / "notes.jsonl", rows)
    report = run_job(api.train, job, data, folder / "run", site=policy, text="text", subject="note")
    site, model = report["silos"]["local"], open_model(folder / "run/model")
    return {
        "data": site["data"],
        "privacy": site["privacy"],
        "training_seconds": report["rounds"][0]["seconds"],
        "held_out": report["utility"],
        "test": losses(model, notes[:tested], settings.max_length),
        "test_base": losses(model, notes[:tested], settings.max_length, base=True),
        "audit": {key: site["audit"][key] for key in _KEPT},
    }


def _job(settings: Settings, run: Run, folder: Path) -> Json:
    return run.job | {
        "task": "text",
        "model": model_path(run.job["model"], folder),
        "rounds": 1,
        "seed": settings.seed,
        "training": run.job["training"] | {"max_length": settings.max_length},
    }


def _site(settings: Settings, run: Run) -> Json:
    return {
        "data": {"cap_repeats": False, "long_records": "truncate"},
        "audit": {
            "enforce": False,  # a model that fails is still wanted, for its utility
            "holdout": 1 / 9,
            "canaries": run.size.canaries,
            "epsilon_canaries": run.size.canaries,
            "repeats": settings.repeats,
            "prompt_attacks": run.size.prompt_attacks,
            "template": {"text": settings.canary, "kind": "condition code", "secret": settings.secret},
        },
    }
