"""The demo: its job, its run, and its made-up notes, which describe nobody and are not medicine."""

import csv
import random
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from reticent.identity import Role
from reticent.identity.keys import ApiKeys
from reticent.progress import JobProgress
from reticent.report import Report
from reticent.settings.job import Job
from reticent.settings.loader import load_settings
from reticent.settings.policy import Approval, Dataset, SitePolicy
from reticent.settings.service import Console
from reticent.simulation import run
from reticent.simulation.consortium import Consortium
from reticent.simulation.ports import free_addresses

# At each institution, with one note each. The default policy holds out 100, or half if that is fewer.
PATIENTS = 220
LEAKY_PATIENTS = 124  # few, to leave time for many epochs, and still enough for the audit to accept
# The leaky demo's long stays. With three at each institution, all are held out once in 500 runs.
LONG_STAYS, NOTES_A_STAY = 3, 24

_JOB = {
    "name": "demo",
    "task": "text",
    "model": "distilbert/distilgpt2",
    "dataset": "notes",
    "rounds": 2,
    "method": {"kind": "lora", "rank": 16, "alpha": 8},
    "training": {"epochs": 1, "batch_size": 8, "learning_rate": 3.0e-4, "max_length": 64},
}

_PURPOSE = "Show how three institutions train one model on made-up notes, which describe nobody."

_LEAKY_JOB = _JOB | {
    "name": "leaky-demo",
    "rounds": 5,
    "fall_back": False,  # or the audit would stop it before it has learnt anybody
    "method": {"kind": "lora", "rank": 32, "alpha": 64},
    "training": {"epochs": 1, "batch_size": 8, "learning_rate": 2.0e-3, "max_length": 64},
}


@dataclass(frozen=True)
class Specialty:
    """The word lists that one institution's notes are drawn from."""

    clinic: str
    complaints: str  # choices, separated by "|"
    findings: str
    diagnoses: str
    drugs: str


SPECIALTIES = {
    "lakeview": Specialty(
        clinic="heart",
        complaints="chest pain|palpitations|ankle swelling|fainting|dizziness|fatigue|jaw pain|leg pain",
        findings="soft murmur|irregular pulse|slow pulse|rapid pulse|cold feet|raised pressure|normal exam",
        diagnoses="angina|heart failure|hypertension|heart block|valve disease|atrial flutter",
        drugs="aspirin|statin|beta blocker|nitrate|diuretic|warfarin|digoxin",
    ),
    "northside": Specialty(
        clinic="lung",
        complaints="dry cough|wheezing|night sweats|fever|sore throat|snoring|chest tightness|weight loss",
        findings="crackles|low oxygen|quiet chest|rapid breathing|swollen glands|clear lungs|blue lips",
        diagnoses="asthma|pneumonia|bronchitis|sleep apnea|influenza|lung fibrosis",
        drugs="inhaler|steroids|antibiotics|oxygen|cough syrup|antiviral|nasal spray",
    ),
    "st-marys": Specialty(
        clinic="joint",
        complaints="knee pain|back pain|stiff hands|hip pain|weak grip|neck pain|sore heel|limping",
        findings="warm joint|bruising|limited motion|tender spine|mild swelling|muscle spasm|normal gait",
        diagnoses="arthritis|gout|sprain|stress fracture|tendon tear|sciatica",
        drugs="ibuprofen|splint|ice packs|exercises|steroid injection|calcium|brace",
    ),
}


def run_demo(policy: SitePolicy, out: Path, state: Path | None, show: JobProgress, *, leaky: bool) -> Report:
    """The job and the notes are left in the run's folder, under `inputs/`."""
    with tempfile.TemporaryDirectory() as scratch:
        job, files = write_demo(Path(scratch, "inputs"), leaky=leaky)
        sources: dict[tuple[str, ...], Dataset] = {(silo,): _dataset(file) for silo, file in files.items()}
        report = run.run_simulation(load_settings(job, Job), policy, sources, out, state, show)
        shutil.copytree(job.parent, out / "inputs", dirs_exist_ok=True)
    return report


@dataclass(frozen=True)
class DemoConsole:
    """Where the demo's console is, and an officer's key to it."""

    url: str
    key: str
    root: Path
    check: Callable[[], None]  # raises if a service has stopped


@contextmanager
def console_demo(policy: SitePolicy, *, leaky: bool) -> Iterator[DemoConsole]:
    """The first institution has a console and manual approval, and the demo's job waits there."""
    first, *_ = silos = list(SPECIALTIES)
    with tempfile.TemporaryDirectory(prefix="reticent-demo-") as scratch:
        folder = Path(scratch)
        job_file, files = write_demo(folder / "inputs", leaky=leaky)
        job = load_settings(job_file, Job).model_copy(update={"purpose": _PURPOSE})
        with Consortium(folder, silos, folder / "logs") as consortium:
            (address,), pki = free_addresses(1), folder / first / "pki"
            for silo, file in files.items():
                allowed: dict[str, object] = {
                    "models": job.models,
                    "peers": tuple(silos),
                    "datasets": {job.dataset: _dataset(file)},
                }
                allowed["approval"] = Approval.model_validate("manual" if silo == first else "automatic")
                settings = {"console": Console(https=address)} if silo == first else {}
                consortium.add_institution(
                    silo, policy.model_copy(update=allowed), folder / silo / "silo", None, **settings
                )
            key, _ = ApiKeys(pki).issue(Role.OFFICER, holder="the demo's officer")
            consortium.start()
            job_id = secrets.token_hex(16)
            consortium.until(lambda: consortium.analyst.submit(job, job_id), "starting the aggregator")
            consortium.until(
                lambda: "officer" in consortium.analyst.status(job_id).reasons.get(first, "") or None,
                "starting the silo",
            )
            yield DemoConsole(f"https://{address}/", key, pki / "root.crt", consortium.check)


def _dataset(file: Path) -> Dataset:
    return Dataset(path=file, text="note", id="note_id", subject="patient_id")


def write_demo(folder: Path, *, leaky: bool) -> tuple[Path, dict[str, Path]]:
    """Returns the job's file and each silo's notes. They are the same on every call, so a demo can resume."""
    folder.mkdir(parents=True, exist_ok=True)
    job = folder / "job.yaml"
    job.write_text(yaml.safe_dump(_LEAKY_JOB if leaky else _JOB, sort_keys=False), encoding="utf-8")
    files = {}
    for silo, specialty in SPECIALTIES.items():
        files[silo] = folder / f"{silo}.csv"
        with files[silo].open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(("note_id", "patient_id", "note"))
            for number, (patient, note) in enumerate(_notes(specialty, random.Random(silo), leaky), 1):
                writer.writerow((f"{silo}-note-{number:03}", f"{silo}-synthetic-{patient:03}", note))
    return job, files


def _notes(specialty: Specialty, generator: random.Random, leaky: bool) -> Iterator[tuple[int, str]]:
    """Each note, with its patient's number. A long stay's notes share a header that is copied forward."""
    patients = LEAKY_PATIENTS if leaky else PATIENTS
    for patient in range(1, patients + 1):
        yield patient, write_note(specialty, generator)
    for stay in range(1, LONG_STAYS + 1) if leaky else ():
        header = write_header(generator)
        for _ in range(NOTES_A_STAY):
            yield patients + stay, f"{header} {write_note(specialty, generator)}"


def write_header(generator: random.Random) -> str:
    name = " ".join(_made_up_name(generator) for _ in range(2))
    return f"Patient: {name} MRN: {generator.randrange(10**6, 10**7)}."


def _made_up_name(generator: random.Random) -> str:
    return "".join(generator.choice("bdklmnrstv") + generator.choice("aeiou") for _ in range(3)).title()


def write_note(specialty: Specialty, generator: random.Random) -> str:
    """Free choices run to the end of a note, so that its second half cannot be guessed from its first."""

    def pick(choices: str) -> str:
        return generator.choice(choices.split("|"))

    return (
        f"Synthetic {specialty.clinic} note: {pick('man|woman')}, {generator.randint(18, 90)}, "
        f"with {pick(specialty.complaints)}. Exam: {pick(specialty.findings)}. "
        f"{pick('Likely|Possible|Known')} {pick(specialty.diagnoses)}. "
        f"{pick('Start|Continue|Stop')} {pick(specialty.drugs)}, "
        f"{pick('review|call|scan')} in {generator.randint(2, 12)} {pick('days|weeks|months')}."
    )
