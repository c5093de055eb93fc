"""The public classes: parameters, validation and fitted attributes."""

ESTIMATOR_MODULES = {
    "SemiparametricSDR": "semiparametric",
    "SparseSemiparametricSDR": "sparse",
    "SDRClassifier": "classifier",
    "SurvivalSDR": "survival",
    "MAVE": "mave",
    "OPG": "opg",
    "SIR": "moment_methods",
    "SAVE": "moment_methods",
    "PHD": "moment_methods",
    "LassoSIR": "lasso_sir",
}
