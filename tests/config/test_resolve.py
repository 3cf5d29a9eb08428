import pytest

from afed_lightning import Config, InputError
from afed_lightning.config import MethodConfig, TrainConfig
from afed_lightning.config.layers import to_yaml
from afed_lightning.methods import registry
from afed_lightning.runs.resolve import resolve


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "config.yaml").write_text(text, encoding=encoding)
    return tmp_path / "config.yaml"


def test_later_sources_beat_earlier_ones_which_beat_the_methods_defaults(tmp_path):
    file = written(tmp_path, "train: {rounds: 7, lr: 1e-3}\nmethod: {name: budget}")
    config = resolve(file, {"train.rounds": "9"})
    assert (config.train.rounds, config.train.lr, config.train.optimizer) == (9, 0.001, "sgd")
    assert config.train.participation == TrainConfig().participation


def test_a_methods_defaults_differ_for_pictures():
    assert resolve({"data.name": "utkface"}).train.batch_size < resolve({"data.name": "adult"}).train.batch_size


def test_a_config_object_takes_the_methods_defaults_only_for_what_it_left_out():
    config = resolve(Config(method=MethodConfig(name="budget"), train=TrainConfig(optimizer="adam")))
    assert (config.train.optimizer, config.server.optimizer) == ("adam", "adam")


@pytest.mark.parametrize("method", registry.names())
def test_a_resolved_config_reads_back_the_same(tmp_path, method):
    odd = {
        "data.label": "007",
        "data.positive": "null!",
        "data.drop": ["a,b", "no", "[x]"],
    }
    for_networks = {} if method == "scorecard" else {"train.batch_size": None, "train.local_epochs": 2}
    config = resolve({"method.name": method}, for_networks, odd)
    assert resolve(written(tmp_path, to_yaml(config))) == config == resolve(config)


def test_steps_and_epochs_clear_each_other():
    assert resolve({"train.local_steps": 3}, {"train.local_epochs": 2}).train.local_steps is None
    assert resolve({"train.local_epochs": 2}, {"train.local_steps": 3}).train.local_epochs is None


def test_another_method_keeps_only_the_settings_that_it_has():
    assert resolve("paper/adult", {"method.name": "afed_g"}).method.penalty == "printed"
    assert resolve("paper/adult", {"method.name": "fedavg"}).train.rounds == 150


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_in_a_file_stays_text(tmp_path, encoding):
    file = written(tmp_path, "data:\r\n  positive: no\r\n  label: 010\r\n  sensitive: größe\r\n", encoding)
    data = resolve(file).data
    assert (data.positive, data.label, data.sensitive) == ("no", "010", ["größe"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("train: {round: 3}", "Did you mean 'train.rounds'"),
        ("train: {rounds: many}", "train.rounds must be a whole number"),
        ("train: {rounds: 0}", "train.rounds must be at least 1"),
        ("train: {lr: .inf}", "train.lr must be"),
        ("train: {local_steps: 1, local_epochs: 1}", "both set"),
        ("train: {local_steps: null}", "Set one of"),
        ("seed: 1\nseed: 2", "'seed' is given twice"),
        ("method: fedavg", "such as method.name"),
        ("method: {name: fedvag}", "Did you mean 'fedavg'"),
        ("method: {name: fedavg, lam: 1}", "fedavg has no setting method.lam"),
        ("method: {name: fedfb, fairness: eo}", "These methods have one: afed_gan, afed_g, budget"),
        ("method: {name: budget, ratio: 0.8, fairness: eo}", "needs method.fairness dp"),
        ("method: {name: local}\ntrain: {participation: 0.5}", "train.participation has no meaning"),
        ("method: {name: central}\nserver: {optimizer: adam}", "server.optimizer has no meaning"),
        ("method: {name: central}\nfabric: {devices: 2}", "one process"),
        ("fabric: {strategy: fsdp}", "whole clients"),
        ("fabric: {precision: 16-mixed}", "loss scale"),
        ("- a\n- b", "key: value"),
        ("seed: [1", "line 1"),
        ("a: &a [1]\nb: *a", "aliases"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        resolve(written(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "seed: !!python/object/apply:os.mkdir [{marker}]",
        "method: {{class_path: os.mkdir, init_args: {{path: {marker}}}}}",
        "data: {{label: {{class_path: os.mkdir, init_args: {{path: {marker}}}}}}}",
        "method: {{name: 'os:mkdir'}}",
    ],
)
def test_a_strangers_config_runs_no_code(tmp_path, text):
    with pytest.raises(InputError):
        resolve(written(tmp_path, text.format(marker=tmp_path / "ran")))
    assert not (tmp_path / "ran").exists()


def test_a_key_given_twice_among_thirty_thousand_is_named(tmp_path):
    (tmp_path / "long.yaml").write_text("".join(f"k{number}: 1\n" for number in [*range(30_000), 29_999]))
    with pytest.raises(InputError, match="'k29999' is given twice"):
        resolve(tmp_path / "long.yaml")
