"""Settings of the variance models. Each applies to any model's errors, or alone to a constant mean."""

from abc import abstractmethod
from dataclasses import dataclass, field, fields
from typing import ClassVar

from skedast.core.constant_mean import ConstantMean
from skedast.core.covariate_support import CovariateSupport
from skedast.core.estimate import Estimate
from skedast.core.model import Model
from skedast.core.variance.recursion import KIND_EGARCH, KIND_EWMA, KIND_GARCH, KIND_GJR
from skedast.core.variance.specification import GARCHSpec
from skedast.core.variance.variance_regression import VarianceRegressors
from skedast.core.wrappers.conditional_variance import WithVariance
from skedast.data.panel import Panel
from skedast.distributions.families import FAMILIES, STUDENT
from skedast.errors import InputError, make_unknown_name_error
from skedast.numerics.optimizer import MAX_ITERATIONS
from skedast.transforms.transform import Transform
from skedast.validation import validate_boolean, validate_integer, validate_range

MAX_LAGS = 30
ERROR_FAMILIES = FAMILIES[: STUDENT + 1]


@dataclass(frozen=True, kw_only=True)
class Variance(Model):
    """The base class of variance models. Pass one to `Model.with_variance`, or fit it alone with a constant mean.

    Parameters
    ----------
    errors : {"normal", "student"}
        Distribution of the standardized errors.
    season : bool
        Whether seasonal factors multiply the variance.
    covariates : bool
        Whether effects of the known covariates multiply the variance.
    most_steps : int
        Maximum number of optimizer iterations, up to 100. A fit that needs more is flagged as not converged.

    Examples
    --------
    >>> import skedast as sk
    >>> model = sk.Naive().with_variance(sk.GARCH(errors="student"))
    >>> model.fit(sk.simulate_random_walk(200)).summary()["model"][0]
    'naive with GARCH(1,1) and Student errors'
    """

    is_local = True

    errors: str = "normal"
    season: bool = False
    covariates: bool = False
    most_steps: int = field(default=MAX_ITERATIONS, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "errors", validate_error_family(self.errors))
        validate_integer("most_steps", self.most_steps, 1, MAX_ITERATIONS)
        for name in (setting.name for setting in fields(self) if setting.type is bool):
            validate_boolean(name, getattr(self, name))
        self.build_spec()

    @property
    @abstractmethod
    def name(self) -> str:
        """The name in summaries."""

    @property
    def family(self) -> int:
        """The index of `errors` in FAMILIES."""
        return FAMILIES.index(self.errors)

    @property
    def regressors(self) -> VarianceRegressors:
        """The kinds of term in the log-variance regression."""
        return VarianceRegressors(season=bool(self.season), covariates=bool(self.covariates))

    def build_spec(self) -> GARCHSpec:
        """Validate the settings, and build the specification of the recursion.

        Returns
        -------
        GARCHSpec
            The kind, error family and lag counts.
        """
        return GARCHSpec(KIND_GARCH, self.family)

    def estimate(self, panel: Panel) -> Estimate:
        return WithVariance(ConstantMean(), self).estimate(panel)

    def get_covariate_support(self) -> CovariateSupport:
        return "known" if self.covariates else "none"

    def absorb_transform(self, transform: Transform) -> Model:
        return WithVariance(ConstantMean(), self).absorb_transform(transform)


@dataclass(frozen=True)
class ConstantVariance(Variance):
    """The mean model's own variance, optionally with Student's t errors or seasonal factors.

    Parameters
    ----------
    errors, season, covariates, most_steps
        As in `Variance`.

    Examples
    --------
    >>> import skedast as sk
    >>> fit = sk.ConstantVariance(errors="student").fit(sk.simulate_garch(500, noise="student"))
    >>> "nu" in fit.summary().columns
    True
    """

    name: ClassVar[str] = "constant variance"


@dataclass(frozen=True)
class EWMA(Variance):
    """An exponentially weighted moving average: h[t] = decay h[t - 1] + (1 - decay) e[t - 1]^2.

    Parameters
    ----------
    decay : float, optional
        From 0.01 to 1; RiskMetrics uses 0.94. By default, it is estimated.
    errors, season, covariates, most_steps
        As in `Variance`.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.EWMA(0.94).fit(sk.simulate_garch(500)).summary()["decay"].round(2).to_list()
    [0.94]
    """

    name: ClassVar[str] = "EWMA"
    decay: float | None = None

    def build_spec(self) -> GARCHSpec:
        validate_range("decay", self.decay, 0.01, 1)
        return GARCHSpec(KIND_EWMA, self.family, 1, 1, self.decay)


@dataclass(frozen=True)
class ARCH(Variance):
    """The ARCH model: h[t] = omega + sum(alpha[j] e[t - j]^2).

    Parameters
    ----------
    p : int
        Number of lagged squared errors, from 1 to 30.
    errors, season, covariates, most_steps
        As in `Variance`.

    References
    ----------
    Engle (1982). Autoregressive conditional heteroscedasticity with estimates of the variance of United Kingdom
    inflation.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.ARCH(2).fit(sk.simulate_garch(500)).summary()["model"][0]
    'constant mean with ARCH(2)'
    """

    p: int = 1

    @property
    def name(self) -> str:
        return f"ARCH({self.p})"

    def build_spec(self) -> GARCHSpec:
        return GARCHSpec(KIND_GARCH, self.family, validate_integer("p", self.p, 1, MAX_LAGS))


@dataclass(frozen=True)
class GARCH(Variance):
    """The GARCH model: h[t] = omega + sum(alpha[j] e[t - j]^2) + sum(beta[j] h[t - j]).

    Parameters
    ----------
    p : int
        Number of lagged squared errors, from 1 to 30.
    q : int
        Number of lagged variances, from 0 to 30.
    errors, season, covariates, most_steps
        As in `Variance`.

    References
    ----------
    Bollerslev (1986). Generalized autoregressive conditional heteroskedasticity.

    Examples
    --------
    >>> import skedast as sk
    >>> returns = sk.simulate_garch(5_000, alpha=0.1, beta=0.8)
    >>> sk.GARCH().fit(returns).summary().select("alpha", "beta").to_numpy().round(1)
    array([[0.1, 0.8]])
    """

    kind: ClassVar[int] = KIND_GARCH
    p: int = 1
    q: int = 1

    def __post_init__(self) -> None:
        orders: object = self.p
        if isinstance(orders, list) and len(orders) == 2:  # from the text "garch(2,1)"
            object.__setattr__(self, "p", orders[0])
            object.__setattr__(self, "q", orders[1])
        super().__post_init__()

    @property
    def name(self) -> str:
        return f"{type(self).__name__}({self.p},{self.q})"

    def build_spec(self) -> GARCHSpec:
        orders = validate_integer("p", self.p, 1, MAX_LAGS), validate_integer("q", self.q, 0, MAX_LAGS)
        return GARCHSpec(self.kind, self.family, *orders)


@dataclass(frozen=True)
class GJR(GARCH):
    """The asymmetric GARCH model in which a negative error has the coefficient alpha + gamma.

    Parameters
    ----------
    p, q : int
        As in `GARCH`.
    errors, season, covariates, most_steps
        As in `Variance`.

    References
    ----------
    Glosten, Jagannathan and Runkle (1993). On the relation between the expected value and the volatility of the
    nominal excess return on stocks.

    Examples
    --------
    >>> import skedast as sk
    >>> "gamma" in sk.GJR().fit(sk.simulate_garch(500)).summary().columns
    True
    """

    kind: ClassVar[int] = KIND_GJR


@dataclass(frozen=True)
class EGARCH(Variance):
    """The exponential GARCH model: log h[t] = omega + alpha (|z| - sqrt(2 / pi)) + gamma z + beta log h[t - 1].

    Here z is the standardized error at t - 1.

    Parameters
    ----------
    errors, season, covariates, most_steps
        As in `Variance`.

    References
    ----------
    Nelson (1991). Conditional heteroskedasticity in asset returns: a new approach.

    Examples
    --------
    >>> import skedast as sk
    >>> sk.EGARCH().fit(sk.simulate_garch(500)).summary()["model"][0]
    'constant mean with EGARCH(1,1)'
    """

    name: ClassVar[str] = "EGARCH(1,1)"

    def build_spec(self) -> GARCHSpec:
        return GARCHSpec(KIND_EGARCH, self.family, 1, 1)


@dataclass(frozen=True)
class VarianceRegression(Variance):
    """A regression of the log variance on the log level, the time, the seasons and the known covariates.

    Parameters
    ----------
    level : bool
        Whether to include the log of the mean forecast, or the forecast itself if the series can be negative.
    time : bool
        Whether to include a linear trend.
    errors, season, covariates, most_steps
        As in `Variance`, but `season` and `covariates` default to True.

    Examples
    --------
    >>> import skedast as sk
    >>> import numpy as np
    >>> y = np.exp(np.arange(500) / 200) * np.random.default_rng(0).normal(size=500)
    >>> sk.VarianceRegression(level=False).fit(y).summary()["variance_time"].round(2).to_list()
    [0.01]
    """

    name: ClassVar[str] = "variance regression"
    level: bool = True
    time: bool = True
    season: bool = True
    covariates: bool = True

    @property
    def regressors(self) -> VarianceRegressors:
        return VarianceRegressors(*map(bool, (self.level, self.time, self.season, self.covariates)))


def validate_error_family(family: object) -> str:
    name = "student" if str(family).lower() == "t" else str(family).lower()
    if name not in FAMILIES:
        raise make_unknown_name_error(None, family, ERROR_FAMILIES, "errors")
    if name not in ERROR_FAMILIES:
        raise InputError(
            f"`errors` must be normal or student for this model, got {name!r}. For positive, skewed values, "
            'use `transform="log"` or `transform="sqrt"`.'
        )
    return name
