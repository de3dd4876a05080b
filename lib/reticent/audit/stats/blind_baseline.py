"""The attacker who never sees the model. If it tells members from others, so does any score, leak or none."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from reticent.audit.result import Figure
from reticent.audit.samples import RecordProbe
from reticent.audit.stats.auc import ScoreSample, auc
from reticent.audit.stats.bounds import highest

# Scores from cross-validation vary more than the bounds allow for, so a warning needs a margin over chance.
SUSPICIOUS_AUC = 0.55

_FOLDS = 5


def blind_auc(members: Sequence[RecordProbe], others: Sequence[RecordProbe]) -> Figure | None:
    """The best of a cross-validated bag of letter sequences, and of length. None for too few subjects."""
    subjects = [[record.subject for record in side] for side in (members, others)]
    if min(len(set(side)) for side in subjects) < 2 * _FOLDS:
        return None
    texts = [record.prompt + record.text for record in (*members, *others)]
    is_member = np.arange(len(texts)) < len(members)
    features = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True).fit_transform(texts)
    guesses = np.zeros(len(texts))
    folds = StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=0)
    for taught, tested in folds.split(features, is_member, subjects[0] + subjects[1]):
        model = LogisticRegression(class_weight="balanced").fit(features[taught], is_member[taught])
        guesses[tested] = model.decision_function(features[tested])
    lengths = np.array([len(text) for text in texts])
    return highest(
        [
            auc(
                ScoreSample.of(scores[is_member], subjects[0]),
                ScoreSample.of(scores[~is_member], subjects[1]),
            )
            for scores in (guesses, lengths, -lengths)
        ]
    )
