"""The `init` verb: look at the data, say what it is, and write a spec for it."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import yaml
from joblib import cpu_count

from ensembling.boxes.pages import LABEL, joined
from ensembling.errors import InputError, some_of
from ensembling.metrics.own import metric_name
from ensembling.storage import write_text
from ensembling.submission import Layout as SubmissionLayout
from ensembling.table import Problem
from platform.competitions import competition_in
from platform.found import Found, Hints
from platform.measuring import measure
from platform.mistakes import validated
from platform.recognising import recognise
from platform.recognising_coco import coco_in
from platform.s3.urls import errors_by_url, is_url, shown
from platform.spec_files import find_spec, read_tree
from platform.starter_spaces import Starter, side_for_boxes
from trainables.data.layout import Layout
from trainables.data.source import open_source
from trainables.data.spec import DataSpec
from trainables.families.backbones import can_fetch


@dataclass(frozen=True)
class Started:
    spec: Path
    problem: Problem
    layout: Layout
    findings: list[str]


@errors_by_url()
def init(
    data: str | Path,
    spec: str | Path = "spec.yaml",
    *,
    metric: str | None = None,
    label: str | Sequence[str] = (),
    group: str | None = None,
    fold: str | None = None,
    force: bool = False,
) -> Started:
    """Writes `spec` for `data`: a folder, a table or an archive of arrays."""
    spec = Path(spec).expanduser()
    if spec.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"-o {spec}: a spec's name ends in .yaml.")
    if spec.exists() and not force:
        raise InputError(f"{spec} exists. Choose another name, or pass --force to replace it.")
    hints = Hints([label] if isinstance(label, str) else label, group, fold)
    if is_url(data):
        from platform.s3.mirror import fetched

        data = fetched(data, with_neighbours=True)
    path, is_told = Path(data).expanduser().resolve(), label or group or fold
    found = None if is_told else competition_in(path)
    found = found or coco_in(path, hints) or recognise(path, hints)
    if found.may_be_ordered and not metric:
        found.remarks.append("If the labels are levels or amounts, pass --metric kappa or rmse.")
    found.metric = metric or found.metric
    metric_in_use = metric_name(found.metric, Path.cwd())
    file, _, function = found.metric.rpartition(":")
    if file.endswith(".py"):  # A spec's paths start from its own folder.
        found.metric = f"{os.path.relpath(Path(file).expanduser(), spec.parent)}:{function}"
    data_spec = validated(DataSpec, {**found.data, "root": found.root}, "data.")
    source = open_source(data_spec, metric_in_use)
    layout = source.layout()
    SubmissionLayout.of(source.problem)
    if layout.is_boxed and (side := side_for_boxes(source)) < layout.shape[-1]:
        found.data["size"] = side
        layout = layout.model_copy(update={"shape": (layout.shape[0], side, side)})

    def available(backbones: Sequence[str]) -> list[str]:
        names = [name for name in backbones if can_fetch(name)]
        if lacking := [name for name in backbones if name not in names]:
            found.remarks.append(
                f"Left out, as their weights cannot be fetched: {some_of(lacking)}."
            )
        return names

    cores, gpu = cpu_count(), torch.cuda.is_available()
    if found.data.get("train") == "training_labels.csv" and layout.shape == (3, 4096):
        found.layout = "the G2Net competition's files"
        rest = ["extends: g2net # Its space: whitening, 1-D branches, spectrograms, pseudo-labels."]
        rest += ["families: {branch_cnn: {epochs: auto}, plain_cnn: {epochs: auto}}"]
    elif layout.is_boxed and not found.space:
        rest = ["extends: search_spaces/detection # A two-network Faster R-CNN, from scratch."]
    elif found.space:
        rest = [f"extends: search_spaces/{found.space} # full/{found.space} is as published."]
        wanted = read_tree(find_spec(f"search_spaces/{found.space}"))["families"].get("frozen")
        if wanted and (names := available(wanted["backbone"])) != wanted["backbone"]:
            rest.append(f"families: {_scalar({'frozen': {'backbone': names} if names else False})}")
    else:
        measured = measure(source, layout)
        found.data |= {"original_size": True} if measured.sizes_vary else {}
        starter = Starter(source.problem, layout, measured, gpu, available)
        rest = starter.plan(has_folds="fold" in found.data)
        rest.append("families: # A setting takes a value, a list to choose from, or a range.")
        rest += [f"  {line}" for line in starter.families()]
    write_text(spec, "\n".join([*_head(found, spec), *rest, ""]))

    findings = [f"Found {found.layout}.", *_findings(source.problem, layout, found), *found.remarks]
    hardware = "a GPU" if gpu else f"{cores} CPU cores"
    findings.append(
        f"Wrote {spec} for {hardware}. Next:\n  unshaken search {shlex.quote(str(spec))}"
    )
    return Started(spec, source.problem, layout, findings)


def _head(found: Found, spec: Path) -> Iterator[str]:
    folder = spec.resolve().parent
    is_near = found.root.is_relative_to(folder.parent) and folder.parent != Path(folder.anchor)
    root = os.path.relpath(found.root, folder) if is_near else str(found.root)
    root = url if is_url(url := shown(found.root)) else root
    yield "data:"
    # A shipped space says the rest, which a copy here would override in its `full/` version.
    for key, value in {"root": root, **({} if found.space else found.data)}.items():
        yield f"  {key}: {_scalar(value)}"
    if found.spare_columns:
        yield f"  # features: {json.dumps(found.spare_columns)} # Columns to use as inputs too."
    yield f"metric: {_scalar(found.metric)}"
    if not found.space:
        yield "budget: 10m # Wall time. Run it again with a larger one, and the search goes on."


def _scalar(value: object) -> str:
    """On one line, and quoted wherever YAML would not read it back as it is."""
    listed = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10**9)
    return listed.strip()[1:-1] if listed.count("\n") == 1 else json.dumps(value)


def _findings(problem: Problem, layout: Layout, found: Found) -> Iterator[str]:
    task, train = problem.task, problem.train
    test = "no test set" if problem.test_ids is None else f"{len(problem.test_ids):,} to predict"
    yield f"Rows     {len(train):,} labelled, {test}"
    channels, length = layout.shape[:2]
    if layout.kind == "image":
        colour = "grey" if channels == 1 else "colour"
        yield f"Inputs   {colour} images, kept at {length} x {length}"
    else:
        rate = f" at {layout.sample_rate:g} Hz" if layout.sample_rate else ""
        what = "audio" if layout.is_audio else "signals"
        yield f"Inputs   {what}, kept as {channels} x {length:,} samples{rate}"
    yield f"Task     {task.kind}, scored by {problem.metric} (--metric changes it)"
    if task.kind == "regression":
        yield f"Labels   from {train.labels.min():g} to {train.labels.max():g}"
    else:
        labels = train.labels
        labels = joined(labels)[:, LABEL].astype(int) if task.kind == "detection" else labels
        counts = labels.sum(0) if task.kind == "multilabel" else np.bincount(labels)
        rarest, commonest = (
            f"{task.classes[at]} ({counts[at]:,})" for at in counts.argsort()[[0, -1]]
        )
        yield f"Classes  {len(task.classes)}; the rarest is {rarest}, the commonest {commonest}"
    if train.groups is not None:
        n_groups = len(np.unique(train.groups))
        yield f"Groups   {n_groups:,} by {found.data['group']!r}; no fold splits one"
    else:
        yield "Groups   none seen. If rows share a patient, a speaker or the like, pass --group"
