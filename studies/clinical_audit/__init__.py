"""Do the training settings and the backbones that model clinical notes best also leak most?"""

from dataclasses import asdict, replace
from functools import partial

from studies.clinical_audit.arm import run_arm
from studies.clinical_audit.settings import PROFILES
from studies.clinical_audit.summary import summarize
from studies.harness import Arm, Profile, Study


def study(profile: Profile) -> Study:
    settings = PROFILES[profile]
    shared = asdict(replace(settings, runs={}))
    arms = {
        name: Arm(partial(run_arm, settings, run), run.minutes, settings=shared | asdict(run))
        for name, run in settings.runs.items()
    }
    return Study(asdict(settings), [settings.seed], arms, summarize)
