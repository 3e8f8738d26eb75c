"""The built-in representations. A released version never changes."""

from autoeval.representations.confidence import CONFIDENCE
from autoeval.representations.distances import DISTANCES
from autoeval.representations.features import PAPER_REPRESENTATIONS
from autoeval.representations.signals import SIGNALS
from autoeval.representations.spread import SPREAD
from autoeval.representations.transport import TRANSPORT

# Those that every evaluator has.
REPRESENTATIONS = (*PAPER_REPRESENTATIONS, *CONFIDENCE, TRANSPORT, *SPREAD, *DISTANCES, SIGNALS)

# Too large to keep for every set once the estimators are fitted.
BULKY = ("covariance", "signals", "semi_structured", "mask_signals")
