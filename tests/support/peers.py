"""Other libraries' models, set up in the same way under each of their versions."""

from sklearn.linear_model import LogisticRegression


def unpenalised_logit(**options):
    model = LogisticRegression(**options)
    # scikit-learn 1.10 has alpha, and warns of C.
    no_penalty = {"alpha": 0} if "alpha" in model.get_params() else {"C": 1e300}
    return model.set_params(**no_penalty)
