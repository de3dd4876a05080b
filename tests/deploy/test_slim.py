import subprocess
import sys
from importlib.metadata import packages_distributions

from deploy.up.shell import ROOT

# A module that is None in sys.modules cannot be imported.
WITHOUT = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import reticent_cli.main
for name in ("reticent_aggregator", "reticent_auditor"):
    for module in pkgutil.iter_modules(importlib.import_module(name).__path__):
        importlib.import_module(f"{name}.{module.name}")
"""


def test_the_aggregator_and_the_auditor_need_nothing_that_the_slim_image_lacks():
    lacking = set((ROOT / "deploy/images/not-in-slim.txt").read_text().splitlines()[1:])
    modules = [module for module, names in packages_distributions().items() if lacking & set(names)]
    assert "torch" in modules
    done = subprocess.run([sys.executable, "-c", WITHOUT, *modules], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
