"""The built-in representations for classifiers. A released version of one must never change."""

from autoeval.representations.confidence import CONFIDENCE
from autoeval.representations.distances import DISTANCES
from autoeval.representations.features import PAPER_REPRESENTATIONS
from autoeval.representations.signals import SIGNALS
from autoeval.representations.spread import SPREAD
from autoeval.representations.transport import TRANSPORT

# The representations that every classifier's evaluator has.
REPRESENTATIONS = (*PAPER_REPRESENTATIONS, *CONFIDENCE, TRANSPORT, *SPREAD, *DISTANCES, SIGNALS)

# These columns are large, so an evaluator drops them after fitting. It also drops those with `by_image`.
BULKY = ("covariance", "covariance_unscaled", "semi_structured")
