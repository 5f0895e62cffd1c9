"""The spec's JSON Schema, and the settings page that is made from it."""

import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from platform import reference
from platform.schema import schema_text
from platform.spec_files import SHIPPED
from platform.trees import flatten
from trainables.families import FAMILIES


class EditorsYaml(yaml.SafeLoader):
    """Editors follow YAML 1.2, in which 1e-3 is a number."""


EditorsYaml.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+e-?\d+$"), None)


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(schema_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def spec(changes):
    return {"metric": "auc", "families": {"plain_cnn": {}}} | yaml.load(changes, EditorsYaml)


@pytest.mark.parametrize("file", sorted(SHIPPED.rglob("*.yaml")), ids=lambda file: file.stem)
def test_shipped_spaces_are_valid(validator, file):
    validator.validate(yaml.load(file.read_bytes(), EditorsYaml))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_setting_takes_its_default_and_is_on_the_page(validator, name):
    defaults = FAMILIES[name].settings().model_dump(mode="json")
    validator.validate({"metric": "auc", "families": {name: defaults}})
    page = reference.page()
    assert [key for key in flatten(defaults) if f"| `{key}` |" not in page] == []


@pytest.mark.parametrize(
    "changes",
    [
        "budget: 1h30m",
        "metric: scores.py:mine",
        "families: {plain_cnn: null, timm: false}",
        "families: {plain_cnn: {epochs: [auto, 4], learning_rate: 1e-3}}",
        "families: {plain_cnn: {augment: {strength: {range: [0, 1]}, swap: [0, 1]}}}",
        "families: {plain_cnn: {leak: {choices: [0.1, 0.2], when: {activation: leaky_relu}}}}",
        "families: {wide: {family: plain_cnn, width: {range: [8, 64], log: true}}}",
        "families: {timm: {family: plain_cnn, depth: 2}}",
        "families: {mine: {family: 'nets/mine.py:build', anything: [1, 2]}}",
        "families: {mine: {family: 'package.nets:build'}}",
        "{extends: images, families: {inherited: {width: 8}}}",
    ],
)
def test_what_a_spec_may_say(validator, changes):
    validator.validate(spec(changes))


@pytest.mark.parametrize(
    "changes",
    [
        "fold: 3",
        "folds: 1",
        "budget: 600",
        "budget: soon",
        "metric: acuracy",
        "data: {lable: target}",
        "blend: {method: greddy}",
        "families: {}",
        "families: {plain_cn: {}}",
        "families: {two words: {family: timm}}",
        "families: {mine: {family: plain_cn}}",
        "families: {mine: {family: plain_cnn, backbone: resnet18}}",
        "families: {plain_cnn: [16, 32]}",
        "families: {plain_cnn: {widht: 8}}",
        "families: {plain_cnn: {width: []}}",
        "families: {plain_cnn: {width: [8, 0]}}",
        "families: {plain_cnn: {width: {range: [8]}}}",
        "families: {plain_cnn: {width: {range: [8, 16], choices: [8]}}}",
        "families: {plain_cnn: {width: {low: 8, high: 16}}}",
        "families: {plain_cnn: {activation: {range: [0, 1]}}}",
        "families: {plain_cnn: {activation: [relu, tanhh]}}",
        "families: {plain_cnn: {augment: 0.5}}",
    ],
)
def test_typical_mistakes_are_flagged(validator, changes):
    assert not validator.is_valid(spec(changes))


def test_only_a_spec_that_extends_another_may_omit_what_is_required(validator):
    assert validator.is_valid({"extends": "images", "folds": 3})
    assert not validator.is_valid({"families": {"timm": {}}})
    assert not validator.is_valid({"metric": "auc"})


def test_the_page_states_a_shared_setting_once_with_each_default():
    (row,) = [line for line in reference.page().splitlines() if "| `learning_rate` |" in line]
    for name in ("plain_cnn", "timm"):
        assert f"`{FAMILIES[name].settings().learning_rate}`" in row


def test_the_settings_page_is_current():
    stale = "docs/settings.md is out of date. Run: python -m platform.reference"
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), stale
