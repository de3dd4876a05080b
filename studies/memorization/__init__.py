"""Does LoRA memorize less than full fine-tuning, at the same utility, alone and federated?"""

from dataclasses import asdict, replace
from functools import partial

from studies.harness import Arm, Profile, Study
from studies.memorization.arm import run_arm
from studies.memorization.settings import PROFILES
from studies.memorization.summary import summarize


def study(profile: Profile) -> Study:
    settings = PROFILES[profile]
    shared = asdict(replace(settings, runs={}))
    arms = {
        name: Arm(partial(run_arm, settings, run), run.minutes, settings=shared | asdict(run))
        for name, run in settings.runs.items()
    }
    return Study(asdict(settings), [settings.seed], arms, summarize)
