import math

import numpy as np
import pytest
from scipy import stats

from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.requests import REQUESTS, Dispatcher, Field, Request
from afed_lightning.federation.transport import LocalTransport, Transport, combine
from afed_lightning.privacy.accountant import PrivacyBudget, epsilon_of, together
from afed_lightning.privacy.ledger import Ledger
from afed_lightning.privacy.mechanism import GaussianMechanism, gaussian
from afed_lightning.privacy.release_log import ReleaseLog
from afed_lightning.privacy.transport import PrivateTransport
from tests.privacy.formula import epsilon_by_formula

ONE = PrivacyBudget(1.0)
CELLS = Request("cells", "", {"rows": Field("Rows.", bound=lambda _: 1), "own": Field("Own.", "shared")})
NAMES = Request("names", "", {"names": Field("Names.", "site", bound=lambda _: 1)})
HEADER = Request("header", "", {"columns": Field("Columns.", "site", bound=lambda _: 0)})
LOOSE = Request("loose", "", {"rows": Field("Rows.", bound=lambda _: 1), "most": Field("The largest value.")})


class Site:
    def cells(self, size=8):
        return {"rows": np.full(size, 100), "own": {"north": 3}}

    def header(self):
        return {"columns": {"north": ["age"]}}


@pytest.fixture(autouse=True)
def toy_questions(monkeypatch):
    for request in (CELLS, NAMES, HEADER, LOOSE):
        monkeypatch.setitem(REQUESTS, request.name, request)


def mechanism(release_log=None, parts=1):
    return GaussianMechanism(Dispatcher(Site()), release_log or ReleaseLog(ONE), parts)


class Several(Transport):
    def __init__(self, mechanisms):
        super().__init__()
        self.mechanisms = mechanisms

    def broadcast(self, broadcast, arguments):
        raise NotImplementedError

    def exchange(self, request, arguments, sites):
        return combine(request, [one.handle(request.name, arguments) for one in self.mechanisms])


def test_noise_is_normal_and_ignores_the_seed():
    np.random.seed(0)
    first = gaussian(1000, (50_000,))
    np.random.seed(0)
    assert (first != gaussian(1000, (50_000,))).mean() > 0.99
    assert stats.kstest(first / 1000, "norm").pvalue > 1e-9


@pytest.mark.parametrize(("parts", "guards"), [(1, 1), (2, 2), (3, 3), (3, 5)])
def test_a_sum_has_the_noise_that_the_link_states_and_never_less_than_the_accountant_needs(parts, mechanisms):
    transport = PrivateTransport(
        Several([mechanism(parts=parts) for _ in range(mechanisms)]), ReleaseLog(ONE), parts, mechanisms
    )
    arguments = {"size": 50_000, "share": 0.25}
    noise = transport.request(CELLS, arguments)["rows"] - 100 * mechanisms
    assert noise.std() == pytest.approx(transport.noise(CELLS, arguments)["rows"], rel=0.03)
    # 3.7306 is the analytic Gaussian mechanism's σ at ε = 1 and δ = 10⁻⁵.
    assert noise.std() == pytest.approx(2 * 3.7306 * math.sqrt(mechanisms / parts), rel=0.03)


def test_rounding_does_not_remove_one_sites_small_part_of_the_noise():
    assert (
        mechanism(ReleaseLog(PrivacyBudget(100)), parts=50).handle("cells", {"size": 5000, "share": 1})["rows"].std()
        > 1.8
    )


def test_shared_fields_are_withheld_and_public_ones_are_free():
    site = mechanism()
    assert site.handle("header", {}) == {"columns": {"north": ["age"]}}
    assert site.release_log.spent == 0
    assert site.handle("cells", {"share": 0.1}).keys() == {"rows"}


@pytest.mark.parametrize(("question", "field"), [("loose", "most"), ("names", "names")])
def test_a_field_that_is_no_bounded_sum_cannot_be_sent(request, field):
    with pytest.raises(TrainingError, match=f"{field}' is no sum with a bound"):
        mechanism().handle(request, {"share": 0.1})


@pytest.mark.parametrize("share", [None, 0, -0.5, 1.5, math.nan, "0.1", 1e-300])
def test_a_share_that_gives_no_sound_noise_is_refused(share):
    with pytest.raises(TrainingError):
        mechanism().handle("cells", {"share": share})


def test_a_site_spends_no_more_than_the_jobs_epsilon_whatever_is_asked():
    site = mechanism()
    for size in (1, 2, 3):
        site.handle("cells", {"size": size, "share": 0.3})
    with pytest.raises(TrainingError, match="would spend more"):
        site.handle("cells", {"size": 4, "share": 0.3})


def test_a_repeated_question_gets_the_stored_answer_after_a_restart(tmp_path):
    first = mechanism(ReleaseLog(ONE, tmp_path)).handle("cells", {"share": 0.6})
    again = mechanism(ReleaseLog(ONE, tmp_path))
    assert (again.handle("cells", {"share": 0.6})["rows"] == first["rows"]).all()
    assert again.release_log.spent == 0.6
    with pytest.raises(InputError, match="began with ε = 1"):
        ReleaseLog(PrivacyBudget(2), tmp_path)


def test_the_account_lists_each_kind_of_release_once_and_no_repeated_question():
    transport = PrivateTransport(LocalTransport(mechanism()), ReleaseLog(ONE))
    for size in (1, 2, 1):
        transport.request(CELLS, {"share": 0.25, "size": size})
    assert [(kind["name"], kind["times"], kind["share"]) for kind in transport.account()["releases"]] == [
        ("cells.rows", 2, 0.5)
    ]


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-12), (0.5, 1e-5), (1, 1e-5), (8, 1e-7), (100, 0.01)])
def test_the_whole_budget_comes_to_the_named_epsilon(epsilon, delta):
    terms = PrivacyBudget(epsilon, delta)
    assert 0.9999 * epsilon < epsilon_by_formula(terms.mu, delta) <= epsilon
    assert epsilon_of([(terms, 0.25)] * 4, delta) == pytest.approx(epsilon, rel=1e-5)


def test_runs_together_spend_as_one_gaussian_mechanism():
    four = together([ONE] * 4)
    assert four.epsilon == pytest.approx(epsilon_by_formula(2 * ONE.mu, 1e-5), abs=1e-3)
    assert together([ONE]) == ONE


@pytest.mark.parametrize(
    "keys", [{"epsilon": 0}, {"epsilon": -1}, {"epsilon": math.inf}, {"epsilon": 1, "delta": 0}, {"delta": 1e-6}]
)
def test_a_bad_epsilon_or_delta_is_refused(keys):
    with pytest.raises(InputError, match=r"privacy\."):
        PrivacyConfig(**keys)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "loans.csv"
    path.write_text("a,b\n1,2\n")
    return path


def spend(ledger, job, share=1.0, size=8):
    mechanism(ledger.release_log(job, ONE)).handle("cells", {"share": share, "size": size})


def test_the_ledger_refuses_the_job_that_would_pass_the_sites_limit(tmp_path, file):
    spend(Ledger(tmp_path / "ledger", [file], PrivacyBudget(1.5)), "first")
    restarted = Ledger(tmp_path / "ledger", [file])
    assert "spent ε = 1 of this file. With this one it is 1.47, of the 1.5" in restarted.admit("second", ONE)
    spend(restarted, "second")
    assert "With this one it is 1.47" in restarted.admit("second", ONE)
    with pytest.raises(InputError, match=r"to ε = 1\.83 .* allows 1\.5"):
        restarted.admit("third", ONE)
    with pytest.raises(InputError, match=r"allows 1\.5"):
        spend(restarted, "third")
    with pytest.raises(InputError, match=r"no privacy\.epsilon"):
        restarted.admit("exact", None)


def test_an_edited_or_moved_file_keeps_its_spending_and_another_file_has_its_own(tmp_path, file):
    folder = tmp_path / "ledger"
    spend(Ledger(folder, [file], ONE), "first", 0.5)
    file.write_text("a,b\n1,2\n3,4\n")
    spend(Ledger(folder, [file]), "second", 0.5)
    moved = file.rename(tmp_path / "moved.csv")
    with pytest.raises(InputError, match="allows 1"):
        spend(Ledger(folder, [moved]), "third", 0.1)
    (other := tmp_path / "other.csv").write_text("c\n5\n")
    assert "spent ε = 0 " in Ledger(folder, [other]).admit("third", ONE)


def test_two_processes_of_one_job_share_its_budget(tmp_path, file):
    one, other = (mechanism(Ledger(tmp_path / "ledger", [file]).release_log("job", ONE)) for _ in range(2))
    one.handle("cells", {"share": 0.6})
    with pytest.raises(InputError, match="has spent its ε"):
        other.handle("cells", {"share": 0.6})
