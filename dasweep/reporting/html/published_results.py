"""The accuracy, in %, that Balgi and Dukkipati (2019) report for CUDA on built-in domains.

They selected the loss terms and the epoch on the target's test labels.
"""

import itertools

from dasweep.data.datasets.amazon import DOMAINS

_AMAZON = (82.77, 83.07, 85.58, 80.02, 82.06, 85.70, 75.88, 76.05, 87.30, 73.08, 73.06, 86.66)
PUBLISHED_ACCURACIES: dict[tuple[str, ...], float] = {
    **dict(zip(itertools.permutations([f"amazon/{d}" for d in DOMAINS], 2), _AMAZON, strict=True)),
    ("usps", "mnist"): 99.20,
    ("mnist", "usps"): 97.86,
    ("svhn", "mnist"): 99.07,
    ("mnist", "svhn"): 71.30,
    ("cifar9", "stl9"): 77.22,
    ("stl9", "cifar9"): 65.93,
    ("syn_numbers", "svhn"): 94.30,
    ("syn_signs", "gtsrb"): 99.40,
}
