"""What every study shares. A study is a package beside this one, with a function `study(profile)`."""

from studies.harness.commands import as_chat, data_file, keep, model_path, reticent, run_job, write_rows
from studies.harness.intervals import difference, mean, proportion
from studies.harness.running import conclude, run_arms
from studies.harness.study import Arm, Json, Plan, Profile, Study, result_of

__all__ = [
    "Arm",
    "Json",
    "Plan",
    "Profile",
    "Study",
    "as_chat",
    "conclude",
    "data_file",
    "difference",
    "keep",
    "mean",
    "model_path",
    "proportion",
    "result_of",
    "reticent",
    "run_arms",
    "run_job",
    "write_rows",
]
