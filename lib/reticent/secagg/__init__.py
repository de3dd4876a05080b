"""A weighted mean under multiparty encryption: whoever adds the updates can read neither them nor the sum."""

from reticent.secagg.encoding import Encoding
from reticent.secagg.mean import secure_mean
from reticent.secagg.native import BLOCK_VALUES, KEY_SHARE_BYTES, MAX_PARTIES, POLY_BYTES
from reticent.secagg.party import Party
from reticent.secagg.sum import Sum

__all__ = [
    "BLOCK_VALUES",
    "KEY_SHARE_BYTES",
    "MAX_PARTIES",
    "POLY_BYTES",
    "Encoding",
    "Party",
    "Sum",
    "secure_mean",
]
