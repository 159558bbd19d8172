"""What a user would pick instead, set up as each one's documentation suggests.

Each takes (frame, covariate names) and returns (estimate, standard error) of the average
treatment effect, with five folds. They need the `peers` extra.
"""

from typing import Any

import pandas as pd


def _doubleml(frame: pd.DataFrame, covariates: list[str], regressor: Any, classifier: Any):
    import doubleml

    data = doubleml.DoubleMLData(frame, "y", "a", covariates)
    outcome_model = classifier if frame["y"].nunique() == 2 else regressor
    fit = doubleml.DoubleMLIRM(data, outcome_model, classifier, n_folds=5).fit()
    return float(fit.coef[0]), float(fit.se[0])


def _dml_rs(frame: pd.DataFrame, covariates: list[str], regressor: Any, classifier: Any):
    import dml_rs

    model = dml_rs.IRM(regressor, classifier)
    model.fit(*(frame[columns].to_numpy(float) for columns in (covariates, "y", "a")))
    return tuple(float(x) for x in model.summary.iloc[0, :2])


def _scaled(model: Any) -> Any:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), model)


def doubleml_glm(frame: pd.DataFrame, covariates: list[str]):
    from sklearn.linear_model import LinearRegression, LogisticRegression

    return _doubleml(frame, covariates, LinearRegression(), _scaled(LogisticRegression()))


def doubleml_lightgbm(frame: pd.DataFrame, covariates: list[str]):
    """Out-of-the-box LightGBM overfits the propensity below 20,000 rows, so it is tamed there."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    small = len(frame) < 20_000
    regressor = LGBMRegressor(verbose=-1, num_leaves=8 if small else 31)
    tame = {"num_leaves": 6, "learning_rate": 0.04} if small else {}
    return _doubleml(frame, covariates, regressor, LGBMClassifier(verbose=-1, **tame))


def doubleml_mlp(frame: pd.DataFrame, covariates: list[str]):
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.preprocessing import StandardScaler

    net = {"hidden_layer_sizes": (64, 64), "early_stopping": True}
    regressor = TransformedTargetRegressor(
        _scaled(MLPRegressor(**net)), transformer=StandardScaler()
    )
    return _doubleml(frame, covariates, regressor, _scaled(MLPClassifier(**net)))


def dml_rs_boosting(frame: pd.DataFrame, covariates: list[str]):
    import dml_rs

    models = dml_rs.GradientBoostingRegressor(), dml_rs.GradientBoostingClassifier()
    return _dml_rs(frame, covariates, *models)


def dml_rs_glm(frame: pd.DataFrame, covariates: list[str]):
    import dml_rs

    return _dml_rs(frame, covariates, dml_rs.Ols(), dml_rs.LogisticRegression())


PEERS = {
    f.__name__: f
    for f in (doubleml_glm, doubleml_lightgbm, doubleml_mlp, dml_rs_boosting, dml_rs_glm)
}
