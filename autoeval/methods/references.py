"""The built-in estimators' names in the literature, and the papers that they come from."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from autoeval.methods.paper import THRESHOLDS


class Published(NamedTuple):
    """A method's `title` in tables, and its `reference`, which is None for this library's own."""

    title: str
    reference: str | None = None


_AUTOEVAL = "Deng and Zheng. Are Labels Always Necessary for Classifier Accuracy Evaluation? CVPR 2021"
_DOC = (
    "Guillory, Shankar, Ebrahimi, Darrell and Schmidt. Predicting with Confidence on Unseen Distributions. "
    "ICCV 2021"
)
_ATC = (
    "Garg, Balakrishnan, Lipton, Neyshabur and Sedghi. Leveraging Unlabeled Data to Predict "
    "Out-of-Distribution Performance. ICLR 2022"
)
_COT = (
    "Lu, Qin, Zhai, Shen, Chen, Wang, Kolouri, Stepputtis, Campbell and Sycara. Characterizing "
    "Out-of-Distribution Error via Optimal Transport. NeurIPS 2023"
)
_MOVAL = (
    "Li, Kamnitsas, Islam, Chen and Glocker. Estimating Model Performance under Domain Shifts with "
    "Class-Specific Confidence Scores. MICCAI 2022"
)

METHODS: Mapping[str, Published] = MappingProxyType(
    {
        "ensemble": Published("autoeval"),
        "companion_agreement": Published("Companion agreement"),
        "encoder_agreement": Published("Encoder agreement"),
        **{f"threshold_{level}": Published(f"Predicted score ({level})", _AUTOEVAL) for level in THRESHOLDS},
        "linear": Published("Linear regression (FD)", _AUTOEVAL),
        "mlp": Published("Network regression", _AUTOEVAL),
        "authors_mlp": Published("Network regression (authors' code)", _AUTOEVAL),
        "average_confidence": Published(
            "AC",
            "Hendrycks and Gimpel. A Baseline for Detecting Misclassified and Out-of-Distribution Examples "
            "in Neural Networks. ICLR 2017",
        ),
        "doc": Published("DoC", _DOC),
        "linear_entropy": Published("Entropy", _DOC),
        "atc_mc": Published("ATC-MC", _ATC),
        "atc_ne": Published("ATC-NE", _ATC),
        "atc_dist": Published(
            "ATC-Dist",
            "Roschewitz and Glocker. Distance Matters for Improving Performance Estimation under Covariate "
            "Shift. ICCV Workshops 2023",
        ),
        "cot": Published("COT", _COT),
        "cott": Published("COTT", _COT),
        "agreement": Published(
            "GDE",
            "Jiang, Nagarajan, Baek and Kolter. Assessing Generalization of SGD via Disagreement. ICLR 2022",
        ),
        "linear_nuclear_norm": Published(
            "Nuclear norm",
            "Deng, Suh, Gould and Zheng. Confidence and Dispersity Speak: Characterizing Prediction Matrix "
            "for Unsupervised Accuracy Estimation. ICML 2023",
        ),
        "linear_dispersion": Published(
            "Dispersion",
            "Xie, Wei, Feng, Cao and An. On the Importance of Feature Separability in Predicting "
            "Out-Of-Distribution Error. NeurIPS 2023",
        ),
        "linear_mde": Published(
            "MDE", "Peng, Zou, Wang, Zeng, Huang and Zhao. Energy-based Automated Model Evaluation. ICLR 2024"
        ),
        "linear_mano": Published(
            "MaNo",
            "Xie, Odonnat, Feofanov, Deng, Zhang and An. MaNo: Exploiting Matrix Norm for Unsupervised "
            "Accuracy Estimation under Distribution Shifts. NeurIPS 2024",
        ),
        "linear_mmd": Published(
            "MMD", "Gretton, Borgwardt, Rasch, Schölkopf and Smola. A Kernel Two-Sample Test. JMLR 2012"
        ),
        "linear_sliced_wasserstein": Published(
            "Sliced Wasserstein",
            "Rabin, Peyré, Delon and Bernot. Wasserstein Barycenter and Its Application to Texture Mixing. "
            "SSVM 2011",
        ),
        "linear_invariance": Published(
            "Effective invariance",
            "Deng, Gould and Zheng. On the Strong Correlation Between Model Invariance and Generalization. "
            "NeurIPS 2022",
        ),
        "linear_semi_structured": Published(
            "Semi-structured",
            "Sun, Hou, Li and Zheng. Label-Free Model Evaluation with Semi-Structured Dataset "
            "Representations. arXiv 2021",
        ),
        "expected_counts": Published("autoeval (Dice)"),
        "soft_dice": Published("Soft Dice", _MOVAL),
        "calibrated_soft_dice": Published("Calibrated soft Dice", _MOVAL),
    }
)
"""The built-in estimators by name. Each has its `title` in tables, and the `reference` to cite or None."""


def title_of(name: str) -> str:
    """Returns a built-in estimator's published name. A user's keeps its own."""
    return METHODS[name].title if name in METHODS else name
