"""Office-31 (Saenko et al., 2010): photos of 31 classes of office objects, from three sources."""

from dasweep.data.datasets.download import require_manual_download
from dasweep.data.split import DomainSplits, LabeledSplit

DOMAINS = ("amazon", "dslr", "webcam")
DESCRIPTION = (
    "Office-31 from https://faculty.cc.gatech.edu/~judy/domainadapt/, unpack its {domain} directory"
)


def load_office31(domain: str) -> DomainSplits:
    """Return `domain`, one of `DOMAINS`. It has no test split: papers use all its images."""
    directory = require_manual_download(DESCRIPTION.format(domain=domain), f"office31/{domain}")
    return DomainSplits(LabeledSplit.from_file(directory))
