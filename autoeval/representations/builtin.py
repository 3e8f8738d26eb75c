"""The built-in representations. A released version never changes."""

from autoeval.representations.confidence import CONFIDENCE
from autoeval.representations.distances import DISTANCES
from autoeval.representations.features import PAPER_REPRESENTATIONS
from autoeval.representations.signals import SIGNALS
from autoeval.representations.spread import SPREAD
from autoeval.representations.transport import TRANSPORT

# Those that every evaluator has.
REPRESENTATIONS = (*PAPER_REPRESENTATIONS, *CONFIDENCE, TRANSPORT, *SPREAD, *DISTANCES, SIGNALS)

# Once the estimators are fitted, these are too large to keep for every set. So is any that is by image.
BULKY = ("covariance", "semi_structured")
