"""The arms' answers as accuracies, each with its interval."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from studies.harness import Json, difference, proportion
from studies.llamdex.settings import Settings

Answers = Sequence[str | None]


def summarize(settings: Settings, results: Mapping[str, Json]) -> Json:
    layers = (results.get(f"layer-{layer}") for layer in settings.layers)
    routed = results.get("routing", {})
    return {
        "without_dp": {table: _without_dp(table, results) for table in settings.tables},
        "by_epsilon": {
            table: {str(epsilon): _at(epsilon, table, results) for epsilon in settings.epsilons}
            for table in settings.tables
        },
        "by_layer": {str(one["layer"]): _through_the_llm(one) for one in layers if one},
        "routing": {meant: proportion(used.count(meant), len(used)) for meant, used in routed.items()},
    }


def scored(truth: Sequence[str], answers: Answers) -> Json:
    """Balanced accuracy is the mean recall of the labels that the test rows have."""
    right = Counter(label for label, answer in zip(truth, answers, strict=True) if label == answer)
    recalls = [right[label] / count for label, count in Counter(truth).items()]
    return {"accuracy": proportion(right.total(), len(truth)), "balanced": fmean(recalls), "rows": len(truth)}


def _without_dp(table: str, results: Mapping[str, Json]) -> Json:
    figures: Json = {}
    if ours := results.get(f"llamdex-{table}"):
        truth = ours["truth"]
        figures["majority"] = scored(truth, [ours["majority"]] * len(truth))
        figures["network"] = scored(truth, ours["network"]) | {"audit": ours["audit"]["verdict"]}
        figures["llamdex"] = _through_the_llm(ours) | {"gain_over_network": _gain(ours, ours["network"])}
    for baseline in ("bare-llm", "expert-api", "real-lora"):
        if theirs := results.get(f"{baseline}-{table}"):
            figures[baseline] = scored(theirs["truth"], theirs["answers"])
            figures[baseline] |= {"llamdex_gain": _gain(ours, theirs["answers"])} if ours else {}
    return figures


def _through_the_llm(result: Json) -> Json:
    if "failure" in result:
        return {"failure": result["failure"]}
    said = result.get("llm_answers") or result["answers"]  # stored results may have only the latter
    pairs = [pair for pair in zip(said, result["network_on_read"], strict=True) if pair[0]]
    return scored(result["truth"], result["answers"]) | {
        "values_read": 1 - sum(result["misread"].values()) / result["values"],
        "claimed": len(pairs),
        "llm_said_the_networks_label": sum(answer == label for answer, label in pairs),
    }


def _at(epsilon: float, table: str, results: Mapping[str, Json]) -> Json:
    def runs(arm: str) -> list[Json]:
        result = results.get(f"{arm}-{table}", {"runs": []})
        return [run | {"truth": result["truth"]} for run in result["runs"] if run["epsilon"] == epsilon]

    networks = runs("network-dp")
    figures: Json = {
        "networks": [
            scored(run["truth"], run["network"]) | {"audit": run["audit"]["verdict"]} for run in networks
        ]
    }
    for ours in runs("llamdex-dp"):
        figures["llamdex"] = scored(ours["truth"], ours["answers"])
    for theirs in runs("pate-gan-lora"):
        figures["pate-gan-lora"] = scored(theirs["truth"], theirs["answers"])
        figures["pate-gan-network"] = scored(theirs["truth"], theirs["network"])
        for ours in runs("llamdex-dp"):
            figures["pate-gan-lora"]["llamdex_gain"] = _gain(ours, theirs["answers"])
    return figures


def _gain(ours: Json, others: Answers) -> Json:
    """On the rows that both answered, which are the first."""
    rows = list(zip(ours["truth"], ours["answers"], others, strict=False))
    return difference([true == own for true, own, _ in rows], [true == other for true, _, other in rows])
