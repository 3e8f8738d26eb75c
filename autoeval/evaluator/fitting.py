"""`fit`: makes an evaluator from a model and labelled images."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from autoeval.core.defaults import AUTO, Aspect, Layout, Returns
from autoeval.core.storage import PathLike
from autoeval.estimators.base import Estimator
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.learning import learn
from autoeval.evaluator.request import FitRequest, checked_request
from autoeval.io.photographs import Backgrounds
from autoeval.models.inspection import Size
from autoeval.representations.base import Representation
from autoeval.shifts.recipe import Recipe
from autoeval.tasks.base import Task


def fit(
    model: Any,
    images: Any,
    labels: Any = None,
    *,
    sets: int | None = None,
    set_size: int | None = None,
    recipe: Recipe | Mapping[str, Any] | PathLike | None = None,
    seed: int = 0,
    train: Any = None,
    backgrounds: Backgrounds = None,
    masks: Any = None,
    aspect: Aspect | None = None,
    companion: bool = True,
    second_model: Any = None,
    extra_scores: Sequence[str] = (),
    representations: Sequence[Representation] = (),
    estimators: Sequence[Estimator | Any] = (),
    metaset: PathLike | None = None,
    bfloat16: bool = False,
    classes: Any = None,
    size: Size = None,
    channels: int | None = None,
    pictures: bool | None = None,
    balanced: bool = False,
    groups: Any = None,
    train_groups: Any = None,
    rules: Mapping[str, Any] | None = None,
    ignore: Any = None,
    method: str | None = None,
    task: str | Task | None = None,
    on_host: bool | None = None,
    returns: Returns | None = None,
    output_layout: Layout | None = None,
    encoder: Any = AUTO,
    bit_depth: int | None = None,
    batch_size: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
) -> Evaluator:
    """Learns to estimate a model's accuracy, from shifted copies of labelled images.

    With a segmenter for `model` and masks for `labels`, it learns each label's Dice instead. `fit` prints
    whatever it infers about the model to standard error, and an argument below overrides each inference.

    A classifier's images count as photographs if both sides have 48 pixels or more. By default, the model
    then runs on 4,000 to 12,000 shifted images, from which all sets are remixed. Otherwise, or if you give
    `sets`, it runs on `sets` x `set_size` images. Fewer sets give wider intervals, and too few to give one
    are refused at the start.

    Args:
        model: A PyTorch module, a timm model or a Transformers image classifier, or the name of one, as
            "hf:NAME", "hf:FOLDER" or "timm:NAME". Or the path of an ONNX file.
            Or a function from float32 N x H x W x C images in [0, 1]
            to logits, probabilities or `(logits, features)`, on JAX arrays, NumPy arrays or PyTorch tensors.
            Or a Flax NNX module, a Linen `(module, variables)`, or what `train` or `load_onnx` returns. If it
            gives no features, its logits are used as features.
        images: The seed set: labelled images that the model was not trained on. Give an array, or the path of
            a folder, a CSV table, a COCO file or an array file. `Files` chooses a part of one.
        labels: A list, a dict from file names to labels, or a file of them. By default they are read from the
            path in `images`. A segmenter's masks are an N x H x W array, a folder or a COCO file.
        sets: How many sample sets to make, from 4 to 100,000. Every fourth is a validation set. By default
            1,000, for photographs eight for each shift, and for a segmenter 600.
        set_size: Images in a sample set, from 2 to 1,000,000. By default 500, and for a segmenter 8. For
            photographs it is five for each class, but from 96 to 480.
        recipe: How the sets are shifted: "wide", "photo", "paper", "imaging", a `Recipe`, its dict or a JSON
            file. By default "wide", for photographs "photo", and for a segmenter "imaging".
        seed: The random seed for the sample sets and for training the estimators.
        train: The model's training images, which distances are measured to. By default, the seed set.
        backgrounds: A folder or a list of photographs. Of more than 2,000, an evenly spaced 2,000 are used.
            By default, the two photographs that come with scikit-learn.
        masks: N x H x W foreground masks. By default, they are derived if the images have a plain background.
        aspect: How images of another aspect ratio are converted: "stretch", "crop" or "pad". By default, as
            the model records it, and otherwise "stretch".
        companion: False skips the small network that is trained as a second opinion. `fit` is then faster,
            and estimates are less accurate. It is skipped anyway if the encoder is good on the classes.
        second_model: Another classifier for the same classes and image size. It adds the estimator
            `agreement`, and costs one more forward pass.
        extra_scores: Optional scores to add. "invariance" costs four more forward passes,
            "semi_structured" a clustering for each set, "atc_dist" a search for nearest neighbours, and
            "authors_mlp" the training of the paper's network as its authors built it.
        representations: Your own representations, in addition to the built-in ones.
        estimators: Your own estimators, in addition to the built-in ones. A scikit-learn regressor serves as
            it is, under the name of its class. Your parts are tried on a few images before any long work.
        metaset: A folder in which the sets' rows are stored as they are made. A later call resumes from them:
            more `sets` extend the table, and fewer use its start. A folder that was made with another model,
            other data or other settings is refused. The evaluator does not need the folder.
        bfloat16: Multiply in bfloat16 inside a JAX model, here and in the estimates. It suits accelerators.
        classes: The class names in the order of the model's outputs. By default, the model's own or else
            the labels' names, sorted. For masks, it may also be a dict from their values or colours to names.
        size: The side, or the (height, width), of the model's input. By default, the model's size if it
            records one, and otherwise the images' size.
        channels: The 1 or 3 channels that the model takes. By default, what the model records or the array
            has. Image files get 3 if the model accepts them.
        pictures: True puts small pictures of your images in the evaluator's file, so that later reports can
            show the sample sets. By default they stay in memory, and with False none is made.
        balanced: For a skewed seed set: draw sets class by class, and assume that targets have equal classes.
        groups: Each image's subject or (collection, subject), in any form that `labels` takes. By default
            they are read from the path in `images`. It may also name a column of the table of labels. Images
            are then held out by subject.
        train_groups: The subjects of the images in `train`.
        rules: What each op does to labels in this task, in the form that `Recipe.with_rules` takes. By
            default, every op keeps labels.
        ignore: Values or colours in a segmenter's masks whose pixels are not counted.
        method: The estimator behind `Estimate.value` and its interval, which may be one of your own. By
            default "ensemble", and for a segmenter "expected_counts".
        task: "classification" or "segmentation". By default it is segmentation if there are masks and the
            model returns maps.
        on_host: True calls the model on NumPy arrays only, and never traces it. False compiles it even if it
            has state. By default, it is compiled if that is possible and safe.
        returns: Whether the model's scores are "logits" or "probabilities". By default, this is inferred from
            their values on the seed set. The logarithms of probabilities are used as logits.
        output_layout: Whether a segmenter's maps are "nchw" or "nhwc". By default, this is inferred from
            their shape.
        encoder: A general network whose features give a second opinion on a classifier's predictions. Give
            None, DINOv2's name on Hugging Face or a folder with its model.safetensors, or a function from
            images to N x D features. "auto" uses "facebook/dinov2-small" for photographs, unless there are
            over 50,000 shifted images. It is downloaded once. Without a network, "auto" warns and goes on.
        bit_depth: How many bits of 16-bit image files are in use, such as 10 or 12. Targets are read in the
            same way. By default, what the model records or a file states, and otherwise 16.
        batch_size: How many images the model gets at once. By default, what suits the device's memory. It is
            halved if memory runs out, and changes results only by rounding.
        mean: A PyTorch module's input is (pixels in [0, 1] - `mean`) / `std`. Give one number, or one for
            each channel. A timm or Transformers model knows its own, and any other module needs them.
        std: The standard deviation that goes with `mean`.

    Returns:
        An evaluator for this model. Call its `estimate` on each target.
    """
    request = checked_request(locals())
    generated = request.generate(request.read())
    return Evaluator(learn(generated, pictures))


def request_for(*data: Any, **options: Any) -> FitRequest:
    """Checks the arguments of a call to `fit`, for functions that pass theirs on."""
    bound = inspect.signature(fit).bind(*data, **options)
    bound.apply_defaults()
    return checked_request(bound.arguments)
