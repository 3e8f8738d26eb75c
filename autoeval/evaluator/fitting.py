"""From a model and labelled images to an evaluator."""

from collections.abc import Mapping, Sequence
from typing import Any

from autoeval.core.defaults import Aspect
from autoeval.core.storage import PathLike
from autoeval.estimators.base import Estimator
from autoeval.evaluator.dice_learning import learn_dice
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.learning import learn_accuracy
from autoeval.evaluator.preparation import Prepared, prepare
from autoeval.evaluator.state import Facts, Fitted
from autoeval.io.photographs import Backgrounds
from autoeval.metaset.gallery import draw_gallery
from autoeval.metaset.real import RealRows
from autoeval.metaset.table import Table, select_rows
from autoeval.models.inspection import Size
from autoeval.representations.base import Representation
from autoeval.representations.builtin import BULKY
from autoeval.shifts.recipe import Recipe
from autoeval.tasks.request import Request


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
    estimators: Sequence[Estimator] = (),
    metaset: PathLike | None = None,
    bfloat16: bool = False,
    classes: Any = None,
    size: Size = None,
    channels: int | None = None,
    pictures: bool = True,
    balanced: bool = False,
    groups: Any = None,
    train_groups: Any = None,
    rules: Mapping[str, Any] | None = None,
    ignore: Any = None,
) -> Evaluator:
    """Learn to estimate `model`'s accuracy from shifted copies of labelled images it was not trained on.

    With a segmenter for `model` and masks for `labels`, it learns each label's Dice instead.

    model: a callable from float32 N x H x W x C images in [0, 1] to logits, probabilities or
        (logits, features), on JAX or NumPy arrays; a Flax NNX module; or a Linen (module, variables).
    images: an array, or the path of a folder, a CSV table, a COCO file or an array file.
    labels: a list, a dict from file names to labels, or a file of them. By default, the path's own.
        Masks are an N x H x W array, a folder or a COCO file.
    sets, set_size, recipe: by default 1,000 sets of 500 images by "wide", and for a segmenter 600 of 8 by
        "imaging". Every fourth set is a validation set.
    train: the model's training images, to measure distances to. Without them, `images` serve.
    backgrounds: a folder or a list of photographs. Without them, scikit-learn's two serve.
    masks: N x H x W foreground masks. Without them, they are derived for images on a plain ground.
    aspect: how targets of another aspect ratio are converted: "stretch", "crop" or "pad".
    companion: False skips the small network that the recipe trains on some of `images` as a second opinion.
    second_model: another model for the same task, whose agreement is then scored. It costs one more pass.
    extra_scores: "invariance", at four more passes, and "semi_structured", at a clustering for each set.
    representations, estimators: your own, in addition to the built-in ones.
    metaset: a folder in which the sets' rows are stored as they are made. A later call goes on from them.
    bfloat16: multiply in bfloat16 inside the model, here and in the estimates. It suits accelerators.
    classes: the class names in the order of the model's outputs. By default, the labels' names, sorted.
        For masks, also a dict from their values or colours to names.
    size, channels: the side or (height, width), and the 1 or 3 channels, that the model takes.
    pictures: False keeps the small pictures of sample sets, which reports show, out of the evaluator.
    balanced: for a skewed seed set: draw sets class by class, and assume that targets have equal classes.
    groups: each image's subject or (collection, subject), in the forms of `labels`. By default, the path's
        own. Images are then held out by subject. `train_groups` are those of `train`.
    rules: the recipe's label rules for this task, as `Recipe.with_rules` takes them.
    ignore: values or colours in a segmenter's masks whose pixels count for nothing.
    """
    return fit_on(prepare(Request(**locals())))


def fit_on(prepared: Prepared, command: str | None = None) -> Evaluator:
    table, clean, row_of = prepared.table, prepared.clean, RealRows(prepared.classifier, prepared.reducer)
    is_dice = prepared.classifier.metric == "dice"
    learned = learn_dice(prepared) if is_dice else learn_accuracy(prepared, row_of)
    gallery, sets = None, int(table.numbers.max()) + 1
    if learned.coverage:
        gallery = draw_gallery(prepared.sampler, sets, prepared.set_size, prepared.pictures)
    facts = Facts(
        recipe=prepared.sampler.recipe.to_dict(),
        seed=prepared.seed,
        set_size=prepared.set_size,
        seed_accuracy=clean.accuracy,
        seed_class_mix=clean.class_mix.tolist(),
        validation_rmse=learned.errors,
        method=learned.method,
        interval_reach=learned.reach,
        seed_images=len(prepared.sampler.source.labels),
        command=command,
    )
    kept = Table(table.numbers, table.accuracy, {k: v for k, v in table.columns.items() if k not in BULKY})
    fitted = Fitted(
        prepared.classifier,
        prepared.fingerprint,
        prepared.methods,
        prepared.reducer.states,
        learned.states,
        learned.coverage,
        select_rows(kept, table.numbers >= 0),
        facts,
        prepared.notices,
        gallery,
        # A signature is a small picture too.
        {
            name: trace if prepared.pictures else trace._replace(signatures=trace.signatures[:0])
            for name, trace in prepared.traces.items()
        },
        learned.labels,
    )
    return Evaluator(fitted, row_of)
