"""The tuned constants of the built-in methods.

An evaluator stores the values that it was fitted with, so changing a default here moves no stored estimate
and needs no new version of a method. A new constant that acts on stored evaluators needs its former
value in `migrations/`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Self

from autoeval.core.errors import InputError, check_int, listed


@dataclass(frozen=True)
class RowTuning:
    """The constants on which the meta-set's rows depend."""

    # The check of the label rules may run the model on this many images, for each one in the sample sets.
    rule_check_share: float = 1 / 3

    # Signals from the model's own outputs.
    sinkhorn_iterations: int = 10
    k_means_iterations: int = 3
    # Multiplies cosines to class centroids before a softmax.
    centroid_sharpness: float = 10.0
    # The model's features are clustered in parts of about this many images, or with 0 not at all. Clusters
    # get cleaner with more images, so a large target clustered at once would seem easier than it is.
    cluster_part: int = 192
    # A seed image is closer to its class's centroid because it helped to form it. This is the largest such
    # gain that is accepted, in standard deviations of the cosines.
    largest_leak: float = 0.05

    # An opinion must reach this share of the model's lead over always guessing the commonest class.
    # With 0, every opinion is kept.
    smallest_lead: float = 0.5

    # Small images get the encoder if the companion's trial gets less far than this from guessing to 100%.
    good_trial: float = 0.5
    # The companion needs this many reserved images for each class.
    companion_fewest_images: int = 10
    companion_learning_rate: float = 0.04
    # It trains on as many images as this many sets have, within two caps. The number does not follow `sets`,
    # so asking for more sets does not change the rows of the first ones.
    companion_sets: int = 640
    companion_most_images: int = 2**18
    companion_most_copies: int = 200

    # The encoder's probe learns from at most this many images, or so many for each class if that is more.
    probe_images: int = 1000
    probe_images_a_class: int = 10
    # Added to the diagonal of its covariance, for features whose total variance is 1.
    probe_shrinkage: float = 0.01
    # Multiplies the probe's logits for a centroid, which has less noise than an image.
    probe_centroid_sharpness: float = 2.0

    # A few EM steps find a set's clusters. Many more would follow clusters that are not the classes.
    probe_em_steps: int = 5
    probe_sharpness: float = 34.0
    # How far a cluster's centroid is drawn to where the seed set's class means would put it.
    probe_anchoring: float = 0.9

    # The joint table. A set's style is measured in units of the scatter between the seed set's classes. At
    # `faint_style`, the set counts as half shifted. At the other two, its own mix and the seed set's count
    # equally: with the encoder, and with networks that know these classes alone.
    faint_style: float = 0.44
    readable_style: float = 3.3
    readable_style_alone: float = 0.25
    # They also count equally where the networks' mean confidence is this far below 1.
    readable_doubt: float = 0.3
    style_steepness: float = 4.0
    # One class can collapse without a change of style. It is told from an absent class if each of its images
    # adds this much to the scatter around the other classes' means, in units of the usual scatter.
    stray_scatter: float = 0.25
    # With 1, two classes are calibrated by Platt's scaling, which does not depend on where a network decides.
    platt_scaling: int = 0
    # A network's weight falls with this power of its doubt. Under a shift, the main model's is also divided.
    weight_steepness: float = 1.6
    model_discount: float = 3.0
    # From 0 to 1, how far the networks' evidence adds up.
    independence: float = 0.6
    # The best network's features count for more in the clusters, by this power of its weight.
    cluster_steepness: float = 1.5
    # The clusters' weight in the table of a shifted set whose mix can be read.
    cluster_share: float = 0.7
    # The steps of EM and of Sinkhorn's scaling, for a mix that is not given.
    mix_steps: int = 20

    # Unknown classes. The similarity at this quantile stands for the clear examples of a class or a set.
    clear_quantile: float = 0.75
    # Copies among the seed images would raise their class's scale. So cosines from `copy_cosine` up are left
    # out, and the scale is at most `widest_spread` times the lower quartile.
    copy_cosine: float = 0.98
    widest_spread: float = 1.5
    # With fewer seed images of the predicted class, its real members would seem unknown.
    fewest_references: int = 10
    # An image is unknown below this share of the similarity of its class's clear examples.
    unknown_in_class: float = 0.6
    # Unknown images can fill a class on their own, so there is also a limit for the whole set. It falls
    # steeply with the set's similarity, since a shift lowers that much more for some classes than for others.
    unknown_in_set: float = 0.65
    unknown_steepness: int = 4
    # If that would leave a class under this part of its share, its images more likely have a new look.
    emptied_class: float = 0.7
    # A new class forms a cluster, so each similarity is averaged with those of the image's neighbours.
    most_neighbours: int = 10
    images_a_neighbour: int = 20

    def of_rows(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(RowTuning)}

    def changed(self, values: Mapping[str, Any] | None) -> Self:
        """Returns a copy with the user's or a file's values. It refuses unknown names and other types."""
        known = vars(self)
        if not isinstance(values, Mapping | None):
            raise InputError(f"tuning must be a dict from names to numbers; got {values!r}.")
        checked = {}
        for name, value in (values or {}).items():
            if name not in known:
                raise InputError(
                    f"There is no tuned constant {name!r}. There are: {listed(list(known), 99)}."
                )
            checked[name] = _like(getattr(type(self), name), value, name)
        return replace(self, **checked)


@dataclass(frozen=True)
class Tuning(RowTuning):
    """All tuned constants. Those below act only on the estimators."""

    # The ensemble's network, which gives the probability that a prediction is correct.
    network_steps: int = 1200
    network_learning_rate: float = 1e-2
    network_weight_decay: float = 0.1
    # Noise on the sets' means, in standard deviations. Without it, the network memorises the sets.
    set_mean_noise: float = 0.3

    # Nearly every sample set hurts the model more than the companion, so the network would be far too low on
    # a target that does the opposite. It gives way to the joint table by this power of the model's weight.
    handover: float = 4.0
    # Trees learn any other metric than accuracy, and what a representation of whole sets adds.
    trees: int = 100
    smallest_error_scale: float = 0.01

    # The default's interval. `python -m experiments.fields` fits these two on real shifts.
    shift_error: float = 0.17
    mix_error: float = 2.3
    # Under a shift, the target may have just the classes that the model has collapsed onto. The interval
    # fully allows for that with up to this many classes, and less with more, since it would be a coincidence.
    few_classes: int = 4
    # The companion shares the model's mistakes. So if the seed set's mix would cost this much accuracy or
    # more, the collapse of both may cost more than that, in proportion.
    shared_collapse: float = 0.025
    # One class's error is larger than the accuracy's, in which the classes' errors partly cancel.
    class_error_factor: float = 1.5
    # A multi-label model's labels share their images and their shift, so their errors do not quite cancel.
    label_correlation: float = 0.3
    # With labels, each class's weight has a prior that is worth this many images.
    label_prior: float = 1.5
    # The labels then serve twice, which multiplies the variance of their mean.
    label_reuse: float = 1.5
    # The estimate's own error has a Cauchy prior, whose scale is this share of the interval's half-width.
    label_trust: float = 0.4

    # The paper's network. The validation sets choose among the weight decays and the checkpoints.
    mlp_weight_decays: tuple[float, ...] = (0.03, 0.3, 1.0)
    mlp_checkpoints: int = 30
    # The estimate is the mean of so many networks, which agree on sample sets far better than on real ones.
    mlp_networks: int = 1
    # They are 10 to 100 steps apart: as many as keep training within this many passes over the sets.
    mlp_most_epochs: int = 256
    # The mean and the covariance are scaled down by this, so that their many entries do not drown out FD.
    mlp_damping: float = 8.0

    # Families of shifts are held out in this many groups, and an estimator is refitted without each. One that
    # is slow to fit is refitted only `slow_folds` times, unless it is the one behind `Estimate.value`.
    folds: int = 6
    slow_folds: int = 1

    dice_trees: int = 40
    # Added to both parts of an image's Dice, so that an image with nothing to find scores 1. It is a share of
    # the mean annotated area.
    dice_smoothing: float = 0.05


# Photographs of a few dozen pixels are enlarged for the encoder, whose features then follow noise and blur.
# So their clusters show a collapse more often than the classes, and count for less.
FOR_SMALL_PHOTOGRAPHS = Tuning(readable_doubt=0.2, cluster_share=0.15)

# A model with a threshold tells one class from everything else, so no image is of an unknown class.
FOR_A_THRESHOLD = {"platt_scaling": 1, "unknown_in_class": 0, "unknown_in_set": 0}
# For two classes of which one is rare, and for each label of a multi-label model.
FOR_A_RARE_CLASS = FOR_A_THRESHOLD | {
    "smallest_lead": 0,  # Nothing beats guessing by much.
    "independence": 1,
    "model_discount": 4,
    "readable_style": 0.5,  # The clusters are those of the common class.
    "handover": 0,  # The meta-set's network would double the intervals, and gain nothing.
}
_RARE = 0.2


def has_a_rare_class(counts: Sequence[int]) -> bool:
    return len(counts) == 2 and min(counts) < _RARE * sum(counts)


def suited_to(counts: Sequence[int], has_threshold: bool) -> Mapping[str, float]:
    """Returns the constants that differ for a classifier with so many seed images of each class."""
    return FOR_A_RARE_CLASS if has_a_rare_class(counts) else FOR_A_THRESHOLD if has_threshold else {}


# With 0 for another count, its step is skipped.
_AT_LEAST_ONE = (
    "images_a_neighbour",
    "network_steps",
    "trees",
    "mlp_checkpoints",
    "mlp_networks",
    "folds",
    "dice_trees",
)

_SHARES = (
    "clear_quantile",
    "probe_anchoring",
    "independence",
    "cluster_share",
    "good_trial",
    "label_correlation",
)
_DIVISORS = (
    *(
        "mlp_damping",
        "probe_shrinkage",
        "smallest_error_scale",
        "model_discount",
        "label_prior",
        "label_trust",
        "shared_collapse",
        "stray_scatter",
        "readable_doubt",
    ),
    *("faint_style", "readable_style", "readable_style_alone"),
)


def _like(default: Any, value: Any, name: str) -> Any:
    if isinstance(default, tuple) and isinstance(value, list | tuple) and value:
        return tuple(_like(default[0], item, name) for item in value)
    if isinstance(default, tuple) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(
            f"The tuned constant {name} must be like its default, and not negative; got {value!r}."
        )
    if isinstance(default, int):
        return check_int(name, value, int(name in _AT_LEAST_ONE), 2**31)
    if (name in _SHARES and float(value) > 1) or (name in _DIVISORS and not value):
        raise InputError(f"The tuned constant {name} cannot be {value}.")
    return float(value)
