"""`FairClassifier`: `fit` and the saved model behind scikit-learn's interface."""

import warnings
from collections.abc import Mapping
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from afed_lightning.config.keys import keys_of
from afed_lightning.config.layers import Layer, to_layer
from afed_lightning.data.spelling import name_key
from afed_lightning.errors import InputError
from afed_lightning.jobs.fit import fit
from afed_lightning.methods import registry

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError:
    raise ImportError("FairClassifier needs scikit-learn: pip install 'afed-lightning[sklearn]'.") from None

_BUDGET = 0.02
#: The columns that are added to X, by config key.
_ADDED = {"data.label": "afed label", "data.site": "afed site", "data.weight": "afed weight"}


class FairClassifier(ClassifierMixin, BaseEstimator):
    """A fair classifier as a scikit-learn estimator. It trains on every row that it is given, and leaves no files.

    Args:
        method: The method's name, as in `method.name`.
        budget: The largest gap allowed, for a method that takes one. 1 means no limit.
        fairness: The gap to close: `dp`, `eo` or `eodds`.
        share: Select this share of rows, as `decision.share` does.
        config: Any other config keys, nested or dotted, such as `{"model.increasing": ["income"]}`.
        random_state: The run's seed.

    Attributes:
        classes_: The label's values. Of two, the second is the positive one.
        model_: The trained `Model`, which also gives reasons and evaluations.
        summary_: The content of the run's `summary.json`.

    Example:
        >>> X = pd.DataFrame({"income": np.arange(400) % 100})
        >>> y, sex = X.income > 50, np.where(np.arange(400) < 200, "f", "m")
        >>> model = FairClassifier(budget=0.05).fit(X, y, sensitive_features=sex)
        >>> model.predict(pd.DataFrame({"income": [10, 90]})).tolist()
        [False, True]
    """

    # With metadata routing on, these reach `fit` with no call of `set_fit_request`.
    __metadata_request__fit: ClassVar = {"sensitive_features": True, "sites": True}

    def __init__(
        self,
        method: str = "scorecard",
        *,
        budget: float | None = _BUDGET,
        fairness: str = "dp",
        share: float | None = None,
        config: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method, self.budget, self.fairness, self.share = method, budget, fairness, share
        self.config, self.random_state = config, random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sensitive_features: ArrayLike | None = None,
        sites: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train. The run's warnings come as Python warnings.

        Args:
            X: A frame, whose columns may be text, or an array of numbers.
            y: The label of each row.
            sensitive_features: Each row's group, or a column for each attribute. A column of X with the same name is
                not used as an input. Without them there is no gap to close, and a warning says so.
            sites: Each row's site. By default all rows are at one.
            sample_weight: Row weights, as in `data.weight`.
        """
        rows = self._frame(X, reset=True)
        if y is None:
            raise ValueError("FairClassifier requires y to be passed, but the target y is None.")
        check_classification_targets(y := column_or_1d(y, warn=True))
        check_consistent_length(rows, y, sensitive_features, sites, sample_weight)
        self.classes_, label = np.unique(y, return_inverse=True)
        if len(self.classes_) == 1:
            raise InputError(f"y has one class, {self.classes_[0]!r}, and a classifier needs two.")
        if len(self.classes_) > 2 and not registry.settings_of(self.method).many_classes:
            raise InputError(f"Only binary classification is supported. {self.method} takes two classes; budget, more.")

        keys = self._keys(has_groups=sensitive_features is not None)
        for key, values in zip(_ADDED, (label, sites, sample_weight), strict=True):
            if values is not None:
                rows[_ADDED[key]], keys[key] = column_or_1d(values), _ADDED[key]
        if sensitive_features is not None:
            groups = _groups(sensitive_features)
            rows = rows.drop(columns=[name for name in rows if name_key(name) in map(name_key, groups)]).join(groups)
            keys["data.sensitive"] = list(groups)
        with TemporaryDirectory() as folder:
            placement = {"out": folder} | ({"partition.clients": 1} if sites is None else {})
            result = fit(placement, keys, data=rows, progress=False)
            self.model_, self.summary_ = result.model, result.summary
        for warning in self.summary_["warnings"]:
            warnings.warn(warning, stacklevel=2)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Each row's class, under the limit."""
        index = self._predictions(X)["prediction"].to_numpy(int)
        return self.classes_[index]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """[rows, classes]: the probability of each class. Under a limit, `predict` need not choose the likeliest."""
        predictions = self._predictions(X)
        if len(self.classes_) == 2:
            return np.column_stack([1 - predictions["score"], predictions["score"]])
        return predictions[[f"score_{index}" for index in range(len(self.classes_))]].to_numpy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = registry.settings_of(self.method).many_classes
        return tags

    def _keys(self, has_groups: bool) -> Layer:
        settings, seed = registry.settings_of(self.method), self.random_state
        keys: Layer = {"method.name": self.method, "method.fairness": self.fairness, "decision.share": self.share}
        keys["seed"] = int(seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31))
        keys |= {"data.test": 0, "wandb.mode": "disabled"}
        if settings.learner == "additive":
            keys |= {"data.validation": 0, "method.alone": False}
        if "method.budget" in keys_of(settings) or self.budget not in (_BUDGET, None):
            keys["method.budget"] = self.budget
        if not has_groups and (keys.get("method.budget") or 1) < 1:
            warnings.warn("fit was given no sensitive_features, so the model is under no limit.", stacklevel=3)
            keys["method.budget"] = 1
        return keys | to_layer(self.config or {})

    def _frame(self, X: ArrayLike, reset: bool) -> pd.DataFrame:
        """A frame keeps its text. Columns go by position, as they do elsewhere in scikit-learn."""
        framed = hasattr(X, "columns")
        values = validate_data(self, X, reset=reset, skip_check_array=framed, ensure_all_finite="allow-nan")
        frame = values if isinstance(values, pd.DataFrame) else pd.DataFrame(np.asarray(values))
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)])
        return frame.set_axis(list(names), axis=1).reset_index(drop=True)

    def _predictions(self, X: ArrayLike) -> pd.DataFrame:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._frame(X, reset=False))


def _groups(sensitive_features: ArrayLike) -> pd.DataFrame:
    frame = pd.DataFrame(sensitive_features).reset_index(drop=True)
    return frame.rename(columns=lambda name: name if isinstance(name, str) else f"sensitive_feature_{name}")
