import pytest

from tests.integration import test_launchers
from tests.integration.launchers import commands

CHECKS = [
    "accelerate_weighs_targets_equally",
    "trainer_weighs_targets_equally",
    "training_after_an_evaluation_is_refused",
    "metrics_have_each_sample_once",
    "a_rank_with_only_filler_adds_no_gradient",
    "filler_has_no_targets_and_no_loss",
    "sharding_twice_or_never_is_refused",
]


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folder, runs = tmp_path_factory.mktemp("ranks"), " ".join(CHECKS)
    _, output = test_launchers.launch("hf_on_two_ranks.py", 2, folder, runs, commands.torchrun)
    return folder, output


@pytest.mark.parametrize("check", CHECKS)
def test_on_two_ranks(launched, check):
    folder, output = launched
    assert len(list((folder / check).glob("passed*"))) == 2, output
