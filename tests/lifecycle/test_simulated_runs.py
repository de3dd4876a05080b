"""Versions and sign-off in `simulate`, whose services are processes."""

import pytest

from consortium import AUDIT, cli, files_holding, patient, write_marked_notes
from reticent import api
from reticent.errors import PolicyError

pytestmark = pytest.mark.slow


def test_a_simulated_consortium_signs_off_goes_on_from_its_release_and_forgets(tmp_path, tiny_folder):
    files = {name: write_marked_notes(tmp_path / f"{name}.csv", name, range(20)) for name in "ab"}
    job = {"task": "text", "model": str(tiny_folder), "rounds": 1, "training": {"learning_rate": 5e-3}}
    state, runs = tmp_path / "state", tmp_path / "runs"

    def simulate(name, parent=None, **policy):
        site = {"audit": AUDIT, "min_contributors": 2} | policy
        given = job | {"from": parent and str(runs / parent)}
        return api.simulate(given, files, runs / name, subject="patient_id", state=state, site=site)

    held = simulate("q1", approval="manual")
    assert held.verdict == "withheld" and not (runs / "q1/model").exists()
    cli("model", "sign-off", runs / "q1")
    second = simulate("q2", "q1")
    assert (second.verdict, second.parent) == ("released", held.model_digest)
    assert all(len(silo.audit.earlier) == 1 for silo in second.silos.values())

    people = [patient("b", number) for number in range(20)]
    person = next(
        one
        for one in people
        if cli("subject", "find", one, "--state", state, "--json")["releases"][0]["trained"]
    )
    receipt = cli("subject", "forget", person, "--state", state, "--json")
    assert receipt["train_again"] == [held.job["id"], second.job["id"]]
    assert files_holding(tmp_path, person) == ["b.csv"]
    with pytest.raises(PolicyError, match="may no longer use"):
        simulate("q3", "q2")
    data = simulate("again").silos["b"].data
    assert data.training_records + data.held_out_records == 19
