import math

import numpy as np
import pytest
from scipy import stats

from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.errors import InputError, TrainingError
from afed_lightning.federation.requests import REQUESTS, Dispatcher, Field, Request
from afed_lightning.federation.transport import LocalTransport, Transport, combine
from afed_lightning.privacy.accountant import PrivacyBudget, epsilon_of, together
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
def toy_requests(monkeypatch):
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


@pytest.mark.parametrize(("parts", "mechanisms"), [(1, 1), (2, 2), (3, 3), (3, 5)])
def test_a_sum_has_the_noise_that_the_transport_states_and_never_less_than_the_accountant_needs(parts, mechanisms):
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


@pytest.mark.parametrize(("name", "field"), [("loose", "most"), ("names", "names")])
def test_a_field_that_is_no_bounded_sum_cannot_be_sent(name, field):
    with pytest.raises(TrainingError, match=f"{field}' is no sum with a bound"):
        mechanism().handle(name, {"share": 0.1})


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


def test_a_repeated_request_gets_the_stored_response_after_a_restart(tmp_path):
    first = mechanism(ReleaseLog(ONE, tmp_path)).handle("cells", {"share": 0.6})
    again = mechanism(ReleaseLog(ONE, tmp_path))
    assert (again.handle("cells", {"share": 0.6})["rows"] == first["rows"]).all()
    assert again.release_log.spent == 0.6
    with pytest.raises(InputError, match="began with ε = 1"):
        ReleaseLog(PrivacyBudget(2), tmp_path)


def test_the_account_lists_each_kind_of_release_once_and_no_repeated_request():
    transport = PrivateTransport(LocalTransport(mechanism()), ReleaseLog(ONE))
    for size in (1, 2, 1):
        transport.request(CELLS, {"share": 0.25, "size": size})
    assert [(kind["name"], kind["times"], kind["share"]) for kind in transport.report()["privacy"]["releases"]] == [
        ("cells.rows", 2, 0.5)
    ]


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-12), (0.5, 1e-5), (1, 1e-5), (8, 1e-7), (100, 0.01)])
def test_the_whole_budget_comes_to_the_named_epsilon(epsilon, delta):
    budget = PrivacyBudget(epsilon, delta)
    assert 0.9999 * epsilon < epsilon_by_formula(budget.mu, delta) <= epsilon
    assert epsilon_of([(budget, 0.25)] * 4, delta) == pytest.approx(epsilon, rel=1e-5)


def test_runs_together_spend_as_one_gaussian_mechanism():
    four = together([ONE] * 4)
    assert four.epsilon == pytest.approx(epsilon_by_formula(2 * ONE.mu, 1e-5), abs=1e-3)
    assert together([ONE]) == ONE


@pytest.mark.parametrize(
    "keys",
    [
        {"epsilon": 0},
        {"epsilon": -1},
        {"epsilon": math.inf},
        {"epsilon": 1, "delta": 0},
        {"delta": 1e-6},
        {"unit_rows": 2},
    ],
)
def test_a_bad_epsilon_or_delta_is_refused(keys):
    with pytest.raises(InputError, match=r"privacy\."):
        PrivacyConfig(**keys)


def test_a_sum_past_its_declared_bound_is_never_sent():
    honest, faulty = (GaussianMechanism(Dispatcher(Site()), ReleaseLog(ONE), rows=rows) for rows in (283, 282))
    assert honest.handle("cells", {"share": 0.1})["rows"].shape == (8,)
    with pytest.raises(TrainingError, match="past its declared bound"):
        faulty.handle("cells", {"share": 0.1})
    assert faulty.release_log.spent == 0


def test_the_noise_for_a_person_is_that_for_a_row_times_their_rows():
    person = PrivacyBudget(1.0, unit="patient", unit_rows=4)
    noise = mechanism(ReleaseLog(person)).handle("cells", {"size": 50_000, "share": 1})["rows"]
    assert noise.std() == pytest.approx(4 * 3.7306, rel=0.03)


def test_the_guarantee_in_words_gives_the_epsilon_against_a_site_and_for_several_rows():
    against, two, five = (f"{epsilon_by_formula(ONE.mu * k, 1e-5):.3g}" for k in (1.5**0.5, 2, 5))
    assert (against, two, five) == ("1.25", "2.15", "6.17")
    assert f"own noise, ε is {against}. For a person with 2 rows ε is {two}, and with 5 rows {five}." in ONE.in_words(3)
    assert "each person (patient) at one site" in PrivacyBudget(1.0, unit="patient", unit_rows=4).in_words()
