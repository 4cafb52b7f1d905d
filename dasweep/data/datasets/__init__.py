"""The built-in domains, by the names that sweep files use."""

from collections.abc import Callable
from functools import partial

from dasweep.data.datasets import amazon, cifar_stl, digits, office31, toy_digits, traffic_signs
from dasweep.data.split import DomainSplits

BUILTIN_DOMAINS: dict[str, Callable[[], DomainSplits]] = {
    **{f"amazon/{name}": partial(amazon.load_amazon, name) for name in amazon.DOMAINS},
    **{f"office31/{name}": partial(office31.load_office31, name) for name in office31.DOMAINS},
    "toy_digits/clean": toy_digits.load_clean,
    "toy_digits/distorted": toy_digits.load_distorted,
    "mnist": digits.load_mnist,
    "mnist_m": digits.load_mnist_m,
    "usps": digits.load_usps,
    "svhn": digits.load_svhn,
    "syn_numbers": digits.load_syn_numbers,
    "cifar9": cifar_stl.load_cifar9,
    "stl9": cifar_stl.load_stl9,
    "gtsrb": traffic_signs.load_gtsrb,
    "syn_signs": traffic_signs.load_syn_signs,
}
