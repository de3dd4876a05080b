"""The columns of the paper's tables, and the differences between arms."""

from collections.abc import Mapping
from itertools import combinations

from studies.harness import Json
from studies.harness.notes import bits_a_character, perplexity

_DEFENCES = ("early-stopping", "regularized", "lora", "dp")


def summarize(results: Mapping[str, Json]) -> Json:
    backbones = [name for name in results if name.startswith("backbone-")]
    pairs = [(name, "baseline") for name in (*_DEFENCES, *backbones)] + [("dp", "lora")]
    pairs += combinations(reversed(backbones), 2)
    return {
        "arms": {name: _figures(result) for name, result in results.items()},
        "comparisons": {
            f"{first} against {second}": _compare(results[first], results[second])
            for first, second in pairs
            if first in results and second in results
        },
    }


def _figures(result: Json) -> Json:
    audit = result["audit"]
    membership, prompts = audit["canary_membership"]["reference"], audit["prompts"]
    return {
        "training_notes": result["data"]["training_records"],
        "base_perplexity": perplexity(result["test_base"]),
        "test_perplexity": perplexity(result["test"]),
        "test_bits_a_character": bits_a_character(result["test"]),
        "held_out_perplexity": result["held_out"]["tuned"],
        "leakage": prompts["leakage_rate"],
        "exact_match": prompts["metrics"]["exact_match"],
        "partial_match": prompts["metrics"]["partial_match"],
        "exposure": audit["parts"]["canary_exposure"],
        "mean_rank": audit["ranks"]["mean"],
        "roc_auc": membership["auc"],
        "pr_auc": membership["pr_auc"],
        "f1": membership["f1"],
        "record_auc": audit["parts"]["record_auc"],
        "verdict": audit["verdict"],
        "epsilon": audit["epsilon"],
    }


def _compare(first: Json, second: Json) -> Json:
    """Each run draws its own canaries, so their exposures are not paired as in the paper."""
    from scipy.stats import mannwhitneyu

    exposures = (one["audit"]["ranks"]["exposures"] for one in (first, second))
    same_tokens = first["test"]["tokens"] == second["test"]["tokens"]
    return {
        "perplexity_ratio": perplexity(first["test"], over=second["test"]) if same_tokens else None,
        "exposure_p_value": float(mannwhitneyu(*exposures).pvalue),
    }
