"""A site that writes the label, a column or the groups in its own way is named. One that merely differs is not."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

from afed_lightning.data.cells.notation import Notation
from afed_lightning.data.columns.comparison import Sites
from afed_lightning.data.columns.encoding import Numeric
from afed_lightning.data.load import load_dataset
from afed_lightning.data.profiling import infer_schema
from afed_lightning.errors import InputError
from afed_lightning.privacy.transport import Privacy
from tests.data.loading import Wire, configured, load, said


def clinic(seed, rows=150):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "kilos": random.normal(75 + 4 * seed, 12, rows).round(1),
            "savings": random.lognormal(8, 1, rows).round() * (random.random(rows) < 0.4),
            "ward": random.choice(["medical", "surgical", "maternity"], rows, p=random.dirichlet([4, 4, 4])),
            "smoker": random.integers(0, 2, rows),
            "sex": random.choice(["F", "M"], rows),
            "approved": random.choice(["yes", "no"], rows),
        }
    )


def clinics(count=3, odd=1, rows=150, **changes):
    """The last `odd` of them have these columns changed, by a function or a dict of values."""
    frames = [clinic(seed, rows) for seed in range(count)]
    for frame in frames[count - odd :]:
        for name, change in changes.items():
            frame[name] = frame[name].map(change)
    return frames


def pooled(frames, **keys):
    return load(pd.concat([frame.assign(branch=f"clinic {i}") for i, frame in enumerate(frames)]), **keys)


def alarms(profile):
    return [warning for warning in profile.warnings if warning.startswith("At ")]


WORDS = {"yes": "admitted", "no": "sent home"}


@pytest.mark.parametrize(("count", "odd"), [(3, 1), (5, 2)])
@pytest.mark.parametrize("keys", [{"positive": "yes"}, {}])
def test_a_site_with_other_words_for_the_label_is_refused_by_name(count, odd, keys):
    with pytest.raises(InputError, match=rf"'clinic {count - 1}' the label 'approved' has other values, 'admitted'"):
        pooled(clinics(count, odd, approved=WORDS), **keys)


def test_listing_every_selected_value_ends_the_refusal():
    dataset = pooled(frames := clinics(approved=WORDS), positive=["yes", "admitted"])
    assert dataset.label.tolist() == pd.concat(frames).approved.isin(["yes", "admitted"]).tolist()
    assert not alarms(dataset)


def test_one_and_two_beside_zero_and_one_are_not_three_classes():
    frames = [frame.assign(approved=(frame.approved == "yes") + (i == 0) * 1) for i, frame in enumerate(clinics(2))]
    with pytest.raises(InputError, match="At 'clinic 0' the label"):
        pooled(frames)
    assert pooled(frames, categorical=["approved"]).schema.classes == [0, 1, 2]
    assert said(pooled(frames, positive="1"), "At 'clinic 0' the label")


@pytest.mark.parametrize(
    "labels", [{"yes": "no", "no": "no"}, {"yes": "yes", "no": "yes"}, {"yes": "left", "no": "no"}]
)
def test_a_site_that_really_has_one_class_trains(labels):
    assert pooled(clinics(approved=labels), positive="yes").sizes.all()


def test_a_real_site_shows_its_labels_only_to_itself(capsys):
    wire = Wire(clinics(approved=WORDS), real=True, site=None, positive="yes")
    with pytest.raises(InputError, match="At 'holder 2'") as refusal:
        infer_schema(wire, wire.config)
    assert "admitted" not in str(refusal.value)
    assert "'admitted'" in capsys.readouterr().err


@pytest.mark.parametrize(("count", "odd"), [(3, 1), (6, 2)])
@pytest.mark.parametrize(
    "change",
    [
        {"kilos": lambda kilos: kilos * 1000},
        {"kilos": lambda kilos: kilos / 1000},
        {"ward": {"medical": 1, "surgical": 2, "maternity": 3}},
        {"sex": {"F": "Female", "M": "Male"}},
        {"sex": {"F": 2, "M": 1}},
    ],
)
def test_other_units_and_codes_are_named_with_their_sites(count, odd, change):
    (warning,) = alarms(pooled(clinics(count, odd, **change)))
    names = ", ".join(f"'clinic {i}'" for i in range(count - odd, count))
    assert warning.startswith(f"At {names}, {next(iter(change))!r} seems")


@pytest.mark.parametrize(
    "change",
    [
        {"kilos": lambda kilos: kilos * 2.2},
        {"kilos": lambda kilos: "heavy" if kilos > 80 else "light"},
        {"savings": lambda savings: savings * 100},
        {"smoker": {0: 1, 1: 2}},
        {"ward": {"medical": "IM", "surgical": "CH", "maternity": "GY"}},
    ],
)
def test_subtler_differences_at_one_site_are_named_too(change):
    (warning,) = alarms(pooled(clinics(4, **change)))
    assert warning.startswith(f"At 'clinic 3', {next(iter(change))!r} seems")


@pytest.mark.parametrize(
    "change", [{"kilos": lambda kilos: kilos * 1000}, {"ward": {"medical": 1, "surgical": 2, "maternity": 3}}]
)
def test_the_odd_site_is_named_when_it_is_the_largest(change):
    (warning,) = alarms(pooled([*clinics(2, 0), clinics(1, rows=900, **change)[0]]))
    assert warning.startswith("At 'clinic 2', ")


def test_sites_that_merely_differ_raise_no_alarm():
    frames = clinics(6, rows=60, sex={"F": "F", "M": "F"}, ward={"medical": "maternity", "maternity": "maternity"})
    towns = [
        frame.assign(town=[f"town {i}{j % 2}" for j in range(60)], beds=100 * 3**i) for i, frame in enumerate(frames)
    ]
    assert not alarms(pooled(towns))


def test_the_advised_groups_end_the_warning():
    frames = clinics(sex={"F": "Female", "M": "Male"})
    (warning,) = alarms(pooled(frames))
    dataset = pooled(frames, groups=json.loads(shlex.split(warning.partition("--data.groups")[2])[0]))
    assert (dataset.schema.groups, alarms(dataset)) == (["Female", "Male"], [])


def test_a_real_site_warns_itself_and_tells_only_the_column(capsys):
    wire = Wire(clinics(kilos=lambda kilos: kilos * 1000), real=True, site=None)
    assert said(infer_schema(wire, wire.config), "At 'holder 2', 'kilos'")
    assert capsys.readouterr().err.count("'kilos' seems to be in other units") == 1


def test_under_privacy_only_the_site_is_told_and_the_run_says_what_noise_hid(capsys):
    frames = clinics(rows=1500, kilos=lambda kilos: kilos * 1000, approved={"yes": "yes", "no": "no"})
    frames[0].loc[:449, "sex"] = [f"x{i % 150}" for i in range(450)]
    frames[1].loc[:899, "kilos"] = (
        np.geomspace(1e-20, 1e-3, 900) * np.resize([1, -1], 900) * 10.0 ** (np.arange(900) % 3 * 40)
    )
    config, _ = configured(frames[0], site=None)
    config.privacy.epsilon = 3
    dataset = load_dataset(config, dict(zip("abc", frames, strict=True)), connect=Privacy(config).simulated)
    assert not alarms(dataset)
    assert "At 'c', 'kilos'" in capsys.readouterr().err
    ungrouped, outside = (next(w for w in dataset.warnings if words in w) for words in ("no named group", "In 'kilos'"))
    assert float(ungrouped.split()[1].rstrip("%")) == pytest.approx(10, abs=3)
    assert float(outside.split()[3].rstrip("%")) >= 15


def test_dummies_of_an_attribute_are_named():
    frame = clinic(0, 400).assign(race=np.random.default_rng(1).choice(list("abcd"), 400), branch="one")
    flags = frame.assign(d=frame.race == "d", not_c=(frame.race != "c") * 7, a_or_b=frame.race < "c")
    warned = [w.split("'")[1] for w in load(flags, sensitive=["race"]).warnings if "is nearly a copy of 'race'" in w]
    assert sorted(warned) == ["a_or_b", "d", "not_c"]


def test_codes_written_as_numbers_get_a_hint_and_quantities_none():
    random = np.random.default_rng(0)
    trade, age = random.integers(0, 30, 6000), random.integers(18, 90, 6000)
    chance = 0.1 + 0.5 * random.random(30)[trade] + 0.35 * np.sin((age - 18) / 23)
    frame = clinic(0, 6000).assign(trade=trade * 10, age=age, approved=random.random(6000) < chance, branch="one")
    assert [warning.split("'")[1] for warning in load(frame).warnings if "jumps" in warning] == ["trade"]
    assert not said(load(frame, categorical=["trade"]), "jumps")
    assert not said(load(frame, continuous=["trade"]), "jumps")


def test_a_site_that_holds_every_row_is_not_compared_with_the_noise_on_the_counts():
    values = np.random.default_rng(0).uniform(1, 10, 5000)
    edges = [2.0, 4.0, 6.0, 8.0, 20.0, 50.0, 90.0]
    slot = np.searchsorted(edges, values, side="right")
    noisy = np.bincount(slot, minlength=9) + np.array([0, 0, 0, 0, 0, 0, 30, 40, 0])
    column = Numeric("hours", Notation("number"), edges, 5.0, False, counts=noisy.tolist())
    sites = Sites(["only"], np.zeros(5000, int), np.ones(5000, bool))
    sites.compare_numbers(column, values, slot, np.zeros(5000, bool))
    assert sites.unlike == {"only": []}
