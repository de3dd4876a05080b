"""Llamdex: experts against the bare LLM, Expert API, and LoRA on real and on PATE-GAN rows."""

from dataclasses import asdict
from functools import partial

from studies.harness import Arm, Profile, Study
from studies.llamdex import expert_api, experts, tuning
from studies.llamdex.settings import PROFILES
from studies.llamdex.summary import summarize


def study(profile: Profile) -> Study:
    settings = PROFILES[profile]
    arms: dict[str, Arm] = {}
    for table in settings.tables:
        both = (f"llamdex-{table}", f"network-dp-{table}")
        arms |= {
            both[0]: Arm(partial(experts.without_dp, settings, table, None), 10),
            both[1]: Arm(partial(experts.private_networks, settings, table), 5),
            f"llamdex-dp-{table}": Arm(partial(experts.with_dp, settings, table), 3, both),
            f"bare-llm-{table}": Arm(partial(tuning.bare, settings, table), 2),
            f"expert-api-{table}": Arm(partial(expert_api.answered, settings, table), 5, both[:1]),
            f"real-lora-{table}": Arm(partial(tuning.on_real_rows, settings, table), 4),
            f"pate-gan-lora-{table}": Arm(partial(tuning.on_synthetic_rows, settings, table), 5),
        }
    for layer in settings.layers:
        arms[f"layer-{layer}"] = Arm(partial(experts.without_dp, settings, settings.tables[0], layer), 3)
    attached = tuple(f"llamdex-{table}" for table in settings.tables)
    arms["routing"] = Arm(partial(experts.routing, settings), 4, attached)
    return Study(asdict(settings), [settings.seed], arms, partial(summarize, settings))
