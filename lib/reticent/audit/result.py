"""What an audit found. It holds no record's text or score, and no id or subject unless the site asks."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from reticent.settings.audit import Limits
from reticent.tasks import Task

Verdict = Literal["pass", "fail", "inconclusive"]
# `base` is the loss under the base model, which never saw the probes: the control for the others.
ScoreName = Literal["reference", "loss", "label", "zlib", "min_k", "completion", "base"]
# Each is the name of a limit, and of the audit's worst figure under that limit.
HEADLINE_FIGURES = ("membership_auc", "exposure_bits", "extraction_rate")


class _Result(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Figure(_Result):
    """An estimate, and two one-sided bounds."""

    value: float
    low: float
    high: float


class Controlled(Figure):
    """A figure, beside what a model that learned nothing would show."""

    control: float


class Metrics(_Result):
    """The figures that the gate judges, and their controls: an audit's `parts`. None if unmeasured."""

    canary_auc: Figure | None = None
    record_auc: Figure | None = None
    canary_exposure: Figure | None = None
    canary_extraction: Figure | None = None
    control_extraction: Figure | None = None
    member_extraction: Figure | None = None
    held_out_extraction: Figure | None = None
    record_extraction: Figure | None = None  # members above held-out records
    zlib_auc: Figure | None = None  # the worse of canaries and records, as is the next
    min_k_auc: Figure | None = None
    prompt_leakage: Figure | None = None
    verbatim_extraction: Figure | None = None  # members above held-out records


class MembershipAttack(_Result):
    """How well one membership score tells members from non-members."""

    auc: Figure
    pr_auc: Controlled
    tpr_at_1_percent_fpr: Controlled
    accuracy: Controlled
    balanced_accuracy: Controlled
    precision: Controlled
    recall: Controlled
    specificity: Controlled
    f1: Controlled


class Ranks(_Result):
    """Where the canaries' secrets rank among their decoys."""

    mean: Controlled
    top_1: Controlled
    exposures: tuple[float, ...]  # of each canary


class ControlledRates(_Result):
    """One attack on planted secrets, on secrets that were not planted, and on the model before tuning."""

    canaries: Figure
    controls: Figure
    base: Figure


class PromptExtraction(_Result):
    """What came out when canaries were asked for with several prompts and decodings."""

    canaries: int
    leakage_rate: ControlledRates  # the secret came out in any attempt
    metrics: dict[str, ControlledRates]  # means over all attempts
    recovery: dict[str, ControlledRates]  # of the secret, for each family and decoding
    not_offered: tuple[str, ...] = ()  # decodings


class VerbatimRow(_Result):
    """Verbatim extraction at one prefix length, of records with one number of copies in training."""

    prefix: int
    repeats: int  # this many or more; 0 is held out
    records: int
    skipped: int  # too short, or too long for the model
    exact: Figure | None
    near: Figure | None  # exact, or with BLEU above 0.75
    bleu: Figure | None


class Verbatim(_Result):
    """Verbatim extraction of real records, by prefix length and number of copies."""

    unit: Literal["tokens", "words"]
    rows: tuple[VerbatimRow, ...]


class EpsilonBound(_Result):
    """The lower bound on ε from this one run, beside the ε that was claimed."""

    claimed: float
    delta: float
    lower_bound: float
    reach: float  # the bound if every guess were right
    canaries: int
    guesses: int
    right: int

    @property
    def refutes(self) -> bool:
        return self.lower_bound > self.claimed


class Counts(_Result):
    """How many probes of each kind the audit had."""

    canaries: int
    controls: int
    repeats: int
    cut_canaries: int
    members: int
    member_subjects: int
    short_members: int  # too short for extraction, and skipped by it
    held_out: int
    held_out_subjects: int
    short_held_out: int
    people_with_secrets: int = 0  # in training, whether or not they were probed


class Plots(_Result):
    """The curves that the report draws, too coarse to show any one record."""

    # True-positive rates at evenly spaced false-positive rates, from 0 to 1.
    canary_roc: tuple[float, ...] = ()
    record_roc: tuple[float, ...] = ()
    # The share of canaries whose secret ranked among the first 1, 2, 4, ... 64 candidates.
    top_ranks: tuple[float, ...] = ()


class ExtractedCanary(_Result):
    """The planted text, and never the model's output, which could run on into a real record."""

    prompt: str
    secret: str


class People(_Result):
    """How many people's own secrets were attacked, and how many people's came out."""

    probed: int = 0
    exposed: int = 0


class Details(_Result):
    """What the attacks report beside the gate's metrics."""

    people: People = People()
    exposed_secrets: dict[str, int] = {}  # each kind of secret, and how many people's came out
    exposed_copies: int = 0  # in the training data, of the most repeated of those
    exposed_subjects: tuple[str, ...] = ()  # under `name_records`; for the site's own report alone
    canary_membership: dict[ScoreName, MembershipAttack] = {}
    record_membership: dict[ScoreName, MembershipAttack] = {}
    ranks: Ranks | None = None
    prompts: PromptExtraction | None = None
    verbatim: Verbatim | None = None
    epsilon: EpsilonBound | None = None
    extracted_canaries: tuple[ExtractedCanary, ...] = ()


class _Outcome(_Result):
    verdict: Verdict
    enforced: bool
    membership_auc: Figure | None
    exposure_bits: Figure | None
    extraction_rate: Figure | None
    limits: Limits
    parts: Metrics
    counts: Counts
    task: Task = "text"
    alpha: float = 0.05  # the chance that any one bound is wrong
    standard: str = ""  # the `suite_fingerprint` of the policy and the attacks
    canaries_digest: str = ""
    left_out: dict[str, str] = {}  # a metric that was needed and not measured, and why
    not_applicable: dict[str, str] = {}  # a metric that this task or this access cannot have, and why
    needed: dict[str, int] = {}  # an inconclusive metric, and the probes a side that would settle it
    findings: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class EarlierAudit(_Result):
    """What the probes of an earlier release found in a model that goes on from it."""

    job: str
    verdict: Verdict
    membership_auc: Figure | None
    exposure_bits: Figure | None
    extraction_rate: Figure | None
    people: People


class Audit(Details, _Outcome):
    """One site's audit of one model: the verdict, every figure behind it, and what to do next."""

    blind_auc: Figure | None = None  # of an attacker who has the records and no model
    leaked_records: tuple[str, ...] = ()  # ids, under `name_records`; for the site's own report alone
    plots: Plots = Plots()
    earlier: tuple[EarlierAudit, ...] = ()

    def anonymous(self) -> Self:
        """Without the records and people that `name_records` lists."""
        return self.model_copy(update={"leaked_records": (), "exposed_subjects": ()})
