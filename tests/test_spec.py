"""Specs: what they mean, and what a mistake in one is told."""

import math

import pytest

from ensembling.errors import InputError
from platform.spec import load_search
from platform.spec_files import SHIPPED

HEAD = "metric: auc\nfamilies:\n"


def load(tmp_path, text, *overrides, **values):
    (tmp_path / "spec.yaml").write_text(text, encoding="utf-8")
    return load_search(tmp_path / "spec.yaml", overrides, values)


def space(tmp_path, settings, family="plain_cnn"):
    return load(tmp_path, f"{HEAD}  {family}: {settings}").spaces[0]


@pytest.mark.parametrize("file", sorted(SHIPPED.rglob("*.yaml")), ids=lambda file: file.stem)
def test_every_shipped_space_is_valid_by_path_and_by_name(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = file.relative_to(SHIPPED).with_suffix("").as_posix()
    for spelling in (file, name, f"search_spaces/{name}.yaml"):
        for one in load_search(spelling, [], {}).spaces:
            assert list(one.landmarks())


def test_a_space_starts_where_it_says_or_else_nearest_the_familys_default():
    tree = {"width": [8, 24, 64], "leak": {"range": [0, 0.5], "start": 0.3}, "depth": [3, 2]}
    (space,) = load_search({"metric": "auc", "families": {"plain_cnn": tree}}, [], {}).spaces
    assert space.default() == {"width": 8, "leak": 0.3, "depth": 2}


def test_g2net_searches_the_four_settings_and_leak_only_beside_leaky_relu():
    branches, *others = load_search("g2net", [], {}).spaces
    varied = {d.name for d in branches.dimensions if d.varies}
    assert {"augment.strength", "leak", "width", "pseudo_label.rounds"} <= varied
    assert "leak" in branches.default(activation="leaky_relu")
    assert "leak" not in branches.default(activation="silu")
    assert others


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{HEAD}  plain_cnn: {{widht: 8}}", "families.plain_cnn.widht is not a setting. Did you mean 'width'"),
        (f"{HEAD}  plain_cnn: {{strength: 1}}", "Did you mean 'augment.strength'"),
        (f"{HEAD}  plain_cnn: {{augment: {{strenght: 1}}}}", "augment.strenght is not a setting. Did you mean 'strength'"),
        (f"{HEAD}  plain_cnn: {{augment: 0.5}}", "augment is 0.5, but it holds settings"),
        (f"{HEAD}  plaincnn: {{}}", "no family 'plaincnn'. Did you mean 'plain_cnn'"),
        (f"{HEAD}  plain_cnn: {{activation: [silu, leaky]}}", "activation is 'leaky'. Did you mean 'leaky_relu'"),
        (f"{HEAD}  plain_cnn: {{width: [8, wide]}}", "width is 'wide', but it should be a valid integer"),
        (f"{HEAD}  plain_cnn: {{width: {{choices: [8, 16], start: 12}}}}", "width.start is 12, outside its values"),
        (f"{HEAD}  plain_cnn: {{width: []}}", "width is an empty list"),
        (f"{HEAD}  plain_cnn: {{epochs: 0}}", "greater than or equal to 1 or 'auto'"),
        (f"{HEAD}  plain_cnn: {{leak: .nan}}", "finite"),
        (f"{HEAD}  plain_cnn: {{leak: {{range: [0.3, 0.1]}}}}", "low end first"),
        (f"{HEAD}  plain_cnn: {{leak: {{range: [0, 0.1], log: true}}}}", "above 0"),
        (f"{HEAD}  plain_cnn: {{leak: {{range: [0, 2]}}}}", "leak is '2', but it should be less than 1"),
        (f"{HEAD}  plain_cnn: {{leak: {{range: 1}}}}", "should be [low, high] numbers"),
        (f"{HEAD}  plain_cnn: {{leak: {{rnage: [0, 1]}}}}", "Did you mean 'range'"),
        (f"{HEAD}  plain_cnn: {{leak: {{range: [0, 0.5], when: {{activaton: silu}}}}}}", "Did you mean 'activation'"),
        (f"{HEAD}  plain_cnn: {{width: {{choices: [8], when: {{augment: {{}}, width: 8}}}}}}", "circle"),
        (f"{HEAD}  timm: {{backbone: resnet81}}", "timm has no model 'resnet81'. Did you mean 'resnet18'"),
        ("metric: acu\nfamilies: {plain_cnn: }", "no metric 'acu'. Did you mean 'auc'"),
        ("families: {plain_cnn: }", "metric is missing"),
        ("metric: auc\nfamilies: {}", "families is empty"),
        ("metric: auc\nfamilies: [plain_cnn]", "should be a mapping"),
        (f"fold: 3\n{HEAD}  plain_cnn:", "fold is not a setting. Did you mean 'folds'"),
        (f"data: {{lable: y}}\n{HEAD}  plain_cnn:", "data.lable is not a setting. Did you mean 'label'"),
        (f"blend: {{method: gredy}}\n{HEAD}  plain_cnn:", "Did you mean 'greedy'"),
        (f"sampler: cmaes\n{HEAD}  plain_cnn:", "Did you mean 'cma_es'"),
        (f"budget: 10\n{HEAD}  plain_cnn:", "not a length of time"),
        (f"folds: 3\nfolds: 4\n{HEAD}  plain_cnn:", "line 2: 'folds' is given twice"),
        ("metric: auc\nfamilies: {plain_cnn: [}", "line 2"),
        ("metric: !!python/name:os.system", "line 1"),
        ("", "should be a mapping"),
        ("extends: spec.yaml", "extends itself"),
        ("a: " + "[" * 5000, "nested more than"),
        ("a: &a [*a]", "more than 100,000 values"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)), "100,000 values"),
    ],
    ids=lambda text: text[-40:],
)  # fmt: skip
def test_a_mistake_names_the_file_the_key_and_the_cure(tmp_path, text, words):
    with pytest.raises(InputError) as caught:
        load(tmp_path, text)
    assert words in str(caught.value)
    assert "spec.yaml" in str(caught.value)


def test_an_unknown_spec_suggests_a_shipped_one():
    with pytest.raises(InputError, match="Did you mean 'g2net'"):
        load_search("g2nett", [], {})


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("2.5 min", 150), ("2d", 172800)]
)
def test_budgets(tmp_path, text, seconds):
    assert load(tmp_path, f"{HEAD}  plain_cnn:", budget=text).spec.budget == seconds


def test_only_a_space_with_something_to_search_gets_a_default_budget(tmp_path):
    assert load(tmp_path, f"{HEAD}  plain_cnn: {{width: 8}}").spec.budget is None
    assert load(tmp_path, f"{HEAD}  plain_cnn: {{width: [8, 16]}}").spec.budget == 600
    assert load(tmp_path, f"{HEAD}  plain_cnn: {{width: [8, 16]}}", trials=2).spec.budget is None


def test_a_list_is_a_choice_unless_the_setting_takes_a_list(tmp_path):
    assert space(tmp_path, "{branches: [0, 0, 1]}", "branch_cnn").size == 1
    assert space(tmp_path, "{branches: [[0, 0, 1], [0, 1, 2], null]}", "branch_cnn").size == 3


def test_values_are_read_as_their_setting_reads_them(tmp_path):
    rate, width = space(
        tmp_path, "{learning_rate: {range: [1e-4, 1]}, width: {range: [8, 10]}}"
    ).dimensions
    assert (rate.values.low, rate.values.integer, width.values.integer) == (0.0001, False, True)


def test_a_conditional_space_counts_each_point_once(tmp_path):
    conditional = space(tmp_path, "{leak: [0.1, 0.2, 0.3], activation: [silu, leaky_relu]}")
    assert conditional.size == 4
    assert space(tmp_path, "{leak: {range: [0, 0.5]}, activation: silu}").size == 1
    assert space(tmp_path, "{leak: {range: [0, 0.5]}}").size == math.inf


def test_the_default_is_the_point_nearest_the_familys_own(tmp_path):
    near = space(tmp_path, "{width: [64, 24, 128], leak: {range: [0.2, 0.3]}, tta: [1, 4]}")
    assert near.default() == {"width": 24, "leak": 0.2, "tta": 4}


def test_extends_merges_sections_and_replaces_ranges(tmp_path):
    text = "extends: g2net\nfamilies: {plain_cnn: false, branch_cnn: {leak: {choices: [0.2]}}}"
    search = load(tmp_path, text, "folds=4", "families.branch_cnn.width=[4, 6]")
    (only,) = search.spaces
    assert (search.spec.folds, search.spec.metric) == (4, "auc")
    assert (only.default()["leak"], only.default()["width"], only.default()["augment.negate"]) == (
        0.2,
        6,
        True,
    )


def test_paths_start_from_the_specs_folder(tmp_path):
    assert load(tmp_path, f"data: {{train: t.csv}}\n{HEAD}  plain_cnn:").spec.data.root == tmp_path
    assert load(tmp_path, f"data: {{root: d}}\n{HEAD}  plain_cnn:").spec.data.root == tmp_path / "d"
