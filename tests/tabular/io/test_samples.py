import pytest
from sklearn import datasets

from mltune.tabular.io.samples import load_sample


@pytest.mark.parametrize("name", ["breast_cancer", "diabetes", "digits", "iris", "wine"])
def test_sample_matches_scikit_learn(name):
    options = {"scaled": False} if name == "diabetes" else {}
    bunch = getattr(datasets, f"load_{name}")(as_frame=True, **options)
    sample = load_sample(name)
    target = bunch.target if options else bunch.target_names[bunch.target].astype(str)
    assert sample.drop(columns="target").equals(bunch.data)
    assert sample["target"].tolist() == target.tolist()
