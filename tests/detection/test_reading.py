"""Boxes as users have them: the competition's table, COCO files, and composed pages."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import unshaken
from ensembling.boxes.pages import UNKNOWN
from ensembling.boxes.reading_order import reading_order
from ensembling.errors import InputError
from platform.spec import load_search
from tests import samples
from tests.detection.pages import NAMES, quick, same_pages, spec
from trainables.simulation.pages import Composition, compose, deal


def coco_of(table):
    rows = pd.read_csv(table, keep_default_na=False)
    return {
        "images": [
            {"id": 7 + at, "file_name": f"{name}.png", "site": name[:3]}
            for at, name in enumerate(rows.image_id)
        ],
        "categories": [{"id": 30 - at, "name": name} for at, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": 7 + at, "category_id": 30 - NAMES.index(name), "bbox": [*map(float, box)]}
            for at, cell in enumerate(rows.labels)
            for name, *box in np.reshape(cell.split(), (-1, 5)).tolist()
        ],
    }


def test_init_knows_the_competitions_files_and_folds_by_book(pages, tmp_path):
    root = shutil.copytree(pages, tmp_path / "data")
    plain = unshaken.init(root, tmp_path / "plain.yaml").problem
    (root / "unicode_translation.csv").write_text("Unicode,char\n")
    for problem in (plain, unshaken.init(root, tmp_path / "known.yaml").problem):
        assert (problem.metric, problem.task.classes) == ("point_f1", NAMES)
        assert problem.train.groups.tolist() == [0, 1, 2] * 6
        assert [len(page) for page in problem.train.labels] == [6] * 17 + [0]
        assert problem.test_ids[0] == "900_003"
    for name in ("plain.yaml", "known.yaml"):
        assert load_search(tmp_path / name, [], {}).spaces[0].family.name == "faster_rcnn"


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("train.json", "images"),
        ("annotations/instances_train2017.json", "train2017"),
        ("train/_annotations.coco.json", "train"),
    ],
)
def test_a_coco_file_gives_what_the_table_gives(file, images, pages, tmp_path):
    root, coco = tmp_path / "data", coco_of(pages / "train.csv")
    shutil.copytree(pages / "train_images", root / images)
    coco["annotations"].append(coco["annotations"][0] | {"iscrowd": 1})
    (root / file).parent.mkdir(exist_ok=True)
    (root / file).write_text(json.dumps(coco), encoding="utf-8-sig")
    ours, theirs = (
        unshaken.init(one, tmp_path / "s.yaml", force=True).problem for one in (root, pages)
    )
    assert ours.task.classes == NAMES
    assert same_pages(ours.train.labels, theirs.train.labels)
    assert np.array_equal(ours.train.groups, theirs.train.groups)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda coco: coco["annotations"][1].update(bbox=[1, 2]), "In annotations.1.bbox"),
        (
            lambda coco: coco["annotations"][1].update(image_id=0),
            "image_id of annotations.1, 0, is not",
        ),
        (
            lambda coco: coco["annotations"][6].update(bbox=[1, 2, -3, 4]),
            "image 2: box 1 has a negative",
        ),
        (lambda coco: coco["images"][0].update(width=48, height=64), "for 48 x 64 .* has 96 x 128"),
        (lambda coco: coco.pop("annotations"), "No row of .* has a box"),
    ],
)
def test_mistakes_in_a_coco_file_are_named(change, words, pages, tmp_path):
    change(coco := coco_of(pages / "train.csv"))
    (tmp_path / "train.json").write_text(json.dumps(coco))
    with pytest.raises(InputError, match=words):
        samples.prepared(
            spec(pages, quick(), data={"train": str(tmp_path / "train.json")}), tmp_path / "out"
        )


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("U+3042 1 2 3", "line 3: its 4 fields are not a multiple of 5"),
        ("U+3042 1 2 three 4", "line 3: could not convert .*three"),
        ("U+3042 1 2 3 4 U+3042 200 2 3 4", "line 3: the centre of box 2 is outside .* 96 x 128"),
    ],
)
def test_mistakes_in_a_table_are_named(cell, words, pages, tmp_path):
    frame = pd.read_csv(pages / "train.csv")
    frame.loc[1, "labels"] = cell
    frame.to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(InputError, match=words):
        samples.prepared(
            spec(pages, quick(), data={"train": str(tmp_path / "bad.csv")}), tmp_path / "out"
        )


def test_families_and_tasks_that_do_not_go_together_are_refused(pages, images, tmp_path):
    cases = {
        "does not take boxed images.* faster_rcnn": spec(pages, {})
        | {"families": {"plain_cnn": {}}},
        "does not take images, only boxed images": samples.spec(images, {"faster_rcnn": {}}),
        "nothing could tell the 3 classes": spec(pages, {"classifier": {"copies": 0}}),
        "data.fit does not apply": spec(pages, {}, data={"fit": "pad"}),
        "cannot be blended by weights": spec(pages, {}, blend={"method": "weights"}),
    }
    for words, tree in cases.items():
        with pytest.raises(InputError, match=words):
            samples.prepared(tree, tmp_path)


def test_a_test_class_that_training_lacks_is_a_miss_unless_labels_are_ignored(pages, tmp_path):
    (tmp_path / "new.csv").write_text((pages / "solution.csv").read_text().replace("U+3042", "new"))
    for ignored, labels in ((False, {UNKNOWN, 1, 2}), (True, {0})):
        data = {"solution": str(tmp_path / "new.csv"), "ignore_labels": ignored}
        problem = samples.prepared(
            spec(pages, quick(), data=data), tmp_path / "out"
        ).workspace.problem
        assert set(problem.solution.labels[1][:, 4]) == labels


def test_composed_pages_follow_the_text_and_share_no_glyph_between_books(tmp_path):
    rng = np.random.default_rng(0)
    for name in NAMES:
        (folder := tmp_path / "glyphs" / name).mkdir(parents=True)
        for number in range(10):
            Image.fromarray(np.pad(rng.integers(99, 256, (24, 24), np.uint8), 2)).save(
                folder / f"{number}.png"
            )
    (tmp_path / "text.txt").write_text("あい, then う\n", encoding="utf-8")
    settings = Composition(train=4, test=2, books=2, size=512)
    compose(tmp_path / "glyphs", tmp_path / "pages", tmp_path / "text.txt", settings)
    problem = unshaken.init(tmp_path / "pages", tmp_path / "spec.yaml").problem
    assert (problem.train.groups.tolist(), len(problem.test_ids)) == ([0, 1, 0, 1], 2)
    read = np.concatenate(
        [page[reading_order(page, (512, 512)), 4] for page in problem.train.labels]
    )
    assert len(read) > 300
    assert read.tolist() == [at % 3 for at in range(len(read))]
    with pytest.raises(InputError, match="not empty"):
        compose(tmp_path / "glyphs", tmp_path / "pages", None, settings)

    books = deal({"a": range(10), "b": range(10, 20)}, 2, rng)
    assert sorted(one for book in books.values() for some in book.values() for one in some) == [
        *range(20)
    ]
    assert [len(book["a"]) for book in books.values()] == [4, 4, 2]


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}.json", "images/{}"),
        ("{}/_annotations.coco.json", "{}"),
    ],
)
def test_an_export_keeps_its_parts_and_a_pictures_copies_together(file, images, pages, tmp_path):
    root, coco = tmp_path / "data", coco_of(pages / "train.csv")
    coco["categories"][0]["name"] = "traffic light"
    originals = [image["file_name"] for image in coco["images"]]
    for at, image in enumerate(coco["images"]):
        image.update(file_name=f"p{at // 2}_jpg.rf.{at}.png", width=96, height=128)
        del image["site"]
    for part in ("train", "valid", "test"):
        for folder in (root / images.format(part), (root / file.format(part)).parent):
            folder.mkdir(parents=True, exist_ok=True)
        for original, image in zip(originals, coco["images"], strict=True):
            shutil.copy(
                pages / "train_images" / original, root / images.format(part) / image["file_name"]
            )
        (root / file.format(part)).write_text(json.dumps(coco))
        (root / file.format(part)).with_name(f"captions_{part}.json").write_text('{"images": []}')
    for given in (root, root / file.format("train")):
        problem = unshaken.init(given, tmp_path / "spec.yaml", force=True).problem
        assert problem.task.classes == (*NAMES[1:], "traffic_light")
        assert problem.train.groups.tolist() == [at // 2 for at in range(18)]
        assert same_pages(problem.solution.labels, problem.train.labels)
        assert "valid" in str(load_search(tmp_path / "spec.yaml", [], {}).spec.data.extra)


def test_other_json_files_do_not_make_class_folders_a_detection_task(pages, tmp_path):
    for name in ("cats", "dogs"):
        shutil.copytree(pages / "test_images", tmp_path / "data" / name)
    (tmp_path / "data" / "train_config.json").write_text('{"images": 8}')
    assert unshaken.init(tmp_path / "data", tmp_path / "spec.yaml").problem.task.kind == "binary"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda f: f.replace(r"U\+", "U ", regex=True), "line 2: .* a label cannot have one"),
        (lambda f: f.replace(" U", ";U", regex=True), "line 2: .* Only spaces part"),
        (lambda f: f.assign(labels="a 0.1 0.1 0.2 0.2"), "as parts of the image"),
        (lambda f: f.assign(labels="a 40 40 80 90"), "two corners of each box"),
        (lambda f: pd.concat([f, f]).assign(labels="a", x=1, y=1, w=5, h=5), "a row for each box"),
    ],
)
def test_init_names_boxes_that_are_written_another_way(change, words, pages, tmp_path):
    root = shutil.copytree(pages, tmp_path / "data")
    change(pd.read_csv(root / "train.csv")).to_csv(root / "train.csv", index=False)
    with pytest.raises(InputError, match=words):
        unshaken.init(root, tmp_path / "spec.yaml")
