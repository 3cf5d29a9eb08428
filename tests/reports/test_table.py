import csv

import pytest
from markdown_it import MarkdownIt

from afed_lightning.cli import main
from afed_lightning.reports.results import write_table
from tests.sweeps.samples import result, results


@pytest.fixture
def table(tmp_path):
    def written(suffix, *rows):
        write_table(tmp_path / "results.csv", results(*rows))
        assert main(["report", str(tmp_path / "results.csv"), "--table", str(tmp_path / f"table{suffix}")]) == 0
        return (tmp_path / f"table{suffix}").read_text(encoding="utf-8")

    return written


def test_a_table_has_means_and_deviations_with_the_best_sound_federated_figures_in_bold(table):
    text = table(
        ".md",
        *(result("fedavg", None, (0.2, accuracy), seed=seed) for seed, accuracy in enumerate((0.85, 0.86, 0.87))),
        result("fedreg", 1, (0.02, 0.83)),
        result("fedreg", 9, (0.0, 0.75), collapsed=True),
        result("central", 1, (0.01, 0.9)),
    )
    assert text.splitlines()[:6] == [
        "| Method | Setting | Accuracy (%) | Demographic parity gap |",
        "|---|---|---:|---:|",
        "| fedavg |  | **86.0 ± 1.0** | 0.200 ± 0.000 |",
        "| fedreg | λ 1 | 83.0 ‡ | **0.020** |",
        "| fedreg | λ 9 | 75.0 † | 0.000 |",
        "| central | λ 1 | 90.0 | 0.010 |",
    ]


def test_each_cell_of_a_grid_gets_its_own_columns_and_its_own_best(table):
    def row(method, alpha, gap, accuracy):
        return result(method, None, (gap, accuracy), **{"grid": "partition.alpha", "partition.alpha": alpha})

    rows = [row("fedavg", "0.1", 0.3, 0.7), row("moon", "0.1", 0.2, 0.8), row("fedavg", "1", 0.1, 0.9)]
    lines = table(".tex", *rows).splitlines()
    assert lines[2] == r"\begin{tabular}{llrrrr}"
    assert r"\multicolumn{2}{c}{Dirichlet concentration $\alpha$ 0.1}" in lines[4]
    assert lines[7:9] == [
        r"fedavg &  & 70.0 & 0.300 & \textbf{90.0} & \textbf{0.100} \\",
        r"moon &  & \textbf{80.0} & \textbf{0.200} & -- & -- \\",
    ]


def test_a_label_stays_text_in_every_kind_of_table(table):
    label = "=a_b|*c* <i>&amp; $x$ \\input{f} 5% [1]\n#"
    row, flat = result("fedavg", None, (0.1, 0.8), label=label), label.replace("\n", " ")
    cells = MarkdownIt().enable("table").parse(table(".md", row))
    assert [(part.type, part.content) for part in [c for c in cells if c.type == "inline"][4].children] == [
        ("text", flat)
    ]
    assert list(csv.reader(table(".csv", row).splitlines(keepends=True)))[1][:3] == [f"'{label}", "", "80.0 (best)"]
    assert table(".tex", row).splitlines()[6].split(" & ")[0] == (
        r"=a\_b\textbar{}{*}c{*} \textless{}i\textgreater{}\&amp; \$x\$ \textbackslash{}input\{f\} 5\% {[}1] \#"
    )
