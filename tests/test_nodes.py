"""Nodes with disks of their own, clusters that change, and GPUs that are shared. No Ray runs."""

import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ensembling.errors import InputError
from platform import nodes, placing
from platform.budget import Budget
from platform.nodes import Cluster
from platform.slots import Slots
from platform.spec import Spec
from tests.samples import oof_of, prepared, quick, search_here, spec, unit_times
from trainables import chain, depot, memory, team
from trainables.away import Away
from trainables.messages import Report
from trainables.trial import Runner
from trainables.units import Fitted, Unit

HEAD, GPU = {"CPU": 4}, {"CPU": 8, "GPU": 1}
AWS = {
    "max_workers": 40,
    "head_node_type": "head",
    "available_node_types": {
        "head": {"resources": HEAD, "max_workers": 0},
        "gpu": {"resources": GPU, "max_workers": 50},
    },
}
LOCAL = {"provider": {"type": "local", "worker_ips": ["second"]}}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UNSHAKEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(depot, "CHUNK_BYTES", 10_000)
    return tmp_path / "cache"


def test_a_node_gets_the_data_once_and_its_loss_costs_nothing_saved(
    images, tmp_path, cache, monkeypatch
):
    monkeypatch.setattr(chain, "_MOST_TIME_SAVING", np.inf)
    families = {
        "plain_cnn": quick("plain_cnn", pseudo_label={"rounds": 1}),
        "frozen": quick("frozen"),
    }
    tree = spec(images, families, checkpoint="0.000001s")
    driver, read = prepared(tree, tmp_path / "out"), []
    link = depot.Depot(driver.workspace.units)
    link.read = lambda file, at, real=link.read: read.append((file.name, at)) or real(file, at)
    runner = Runner(lambda job: Away(job, link))

    number, job = driver.next_job()
    runner.start(job.model_copy(update={"report_seconds": 0}))
    while not list(driver.workspace.units.glob(".checkpoints/*")):
        driver.on_report(number, runner.advance())
    runner.stop()
    shutil.rmtree(cache)
    driver.on_report(number, Report(error="Its worker died.", trouble="lost"))
    while started := driver.next_job():
        runner.start(started[1])
        while driver.on_report(started[0], runner.advance()):
            pass
    runner.stop()

    assert read.count(("inputs.npy", 0)) == 2  # By each of the two nodes.
    assert any(name.endswith(".pt") for name, _ in read)
    assert not list(cache.glob("nodes/*/jobs/*"))
    assert not list(driver.workspace.units.glob(".checkpoints/*"))
    here = search_here(tree, tmp_path / "here")
    assert unit_times(tmp_path / "here").keys() == unit_times(tmp_path / "out").keys()
    for number in range(2):
        assert np.array_equal(oof_of(driver, number), oof_of(here, number))


def test_one_worker_at_a_time_has_a_unit_and_a_dead_ones_claim_lapses(
    images, tmp_path, cache, monkeypatch
):
    monkeypatch.setattr(depot, "LEASE_SECONDS", 0.5)
    _, job = prepared(spec(images), tmp_path / "out").next_job()
    link, at_home = depot.Depot(job.units), Unit(job.units, "key")
    first, second = Away(job, link), Away(job, link)
    assert link.claim("dead", "key")
    assert not link.claim("other", "key")
    with at_home.lock().acquire(timeout=60):  # As a worker on the driver's node does.
        assert not first.claim(at_home)
    assert first.claim(at_home)
    first.release(at_home)

    # Should both finish after all, both go on from the one that came first.
    for value, home in enumerate((first, second)):
        unit = Unit(home.units, "key")
        unit.save(Fitted({"oof": np.array([value])}, b"", {}, 0), 0)
        home.send(unit.folder)
        assert unit.predictions("oof") == at_home.predictions("oof") == [0]


def test_a_node_keeps_only_the_data_that_is_in_use(images, signals, tmp_path, cache):
    def arrived(root, name):
        _, job = prepared(spec(root, folds=len(name)), tmp_path / name).next_job()
        home = Away(job, depot.Depot(job.units))
        list(home.arrive())
        return home

    ended, running = arrived(images, "aa"), arrived(images, "bbb")
    ended.close()
    latest = arrived(signals, "cc")
    assert [home.data.exists() for home in (ended, running, latest)] == [False, True, True]


def cluster_of(alive, launch, monkeypatch, **options):
    monkeypatch.setattr(nodes, "_SECONDS_A_LOOK", -1)
    return Cluster(Spec(metric="auc", families={}, **options), 1000, launch, print, lambda: alive)


def test_gpus_are_asked_for_from_zero_and_taken_up_as_they_join_and_leave(monkeypatch):
    alive = [HEAD]
    cluster = cluster_of(alive, AWS, monkeypatch)
    for n_gpus, wanted in ((0, 8), (10, 20), (40, 40), (0, 8)):
        alive[1:] = [GPU] * n_gpus
        slots = cluster.slots()
        assert (slots.use_gpu, slots.threads, slots.most) == (True, 8, 40)
        assert (slots.count, slots.wanted) == (n_gpus, wanted)


def test_only_what_can_never_be_met_is_refused(monkeypatch):
    assert cluster_of([HEAD], AWS, monkeypatch, workers=40).slots().most == 1
    with pytest.raises(InputError, match=r"needs 41 workers.*40 GPUs on 41 nodes at the most"):
        cluster_of([HEAD], AWS, monkeypatch, workers=41)
    with pytest.raises(InputError, match=r"9 CPU threads and a GPU.*room for 0"):
        cluster_of([HEAD], AWS, monkeypatch, threads=9)
    assert cluster_of([HEAD], LOCAL, monkeypatch, workers=6).slots() is None
    with pytest.raises(InputError, match="needs 9 workers"):
        cluster_of([HEAD, HEAD], LOCAL, monkeypatch, workers=9)


def test_listed_machines_are_waited_for_and_gpu_trials_never_fall_to_the_cpu(monkeypatch):
    alive = [HEAD]
    cluster = cluster_of(alive, LOCAL, monkeypatch)
    assert cluster.slots() is None
    alive.append(GPU)
    assert (cluster.slots().count, cluster.slots().use_gpu) == (1, True)
    alive.pop()
    assert (cluster.slots().count, cluster.slots().use_gpu) == (0, True)

    impatient = cluster_of(alive, LOCAL, monkeypatch, budget="0.01s")
    time.sleep(0.01)
    assert impatient.slots().count == 4


@pytest.fixture
def driver(images, tmp_path):
    space = quick("plain_cnn", leak={"range": [0, 0.3]})
    return prepared(spec(images, {"plain_cnn": space}, trials=100), tmp_path / "out")


def start_all(driver, slots):
    jobs = dict(iter(lambda: driver.next_job(slots), None))
    for number, job in jobs.items():
        driver.on_report(number, Report(resolved=job.settings))
    return jobs


def finish(driver, number, job, needed):
    runner = Runner()
    runner.start(job)
    while driver.on_report(
        number, runner.advance().model_copy(update={"gpu_share_needed": needed})
    ):
        pass


@pytest.mark.parametrize(("needed", "share"), [(0.01, 0.25), (0.3, 0.5), (0.6, 1)])
def test_trials_are_packed_by_their_measured_memory(driver, needed, share):
    slots = Slots(threads=4, use_gpu=True, per_gpu=4)
    ((number, job),) = start_all(driver, slots).items()
    assert job.gpu_share == 1
    finish(driver, number, job.model_copy(update={"threads": 1}), needed)
    packed = start_all(driver, slots).values()
    assert [(job.gpu_share, job.threads) for job in packed] == [(share, 4 * share)] * int(1 / share)


def test_a_trial_that_outgrows_its_share_gets_the_next_whole_gpu(driver):
    slots = Slots(threads=2, use_gpu=True, per_gpu=2)
    finish(driver, *driver.next_job(), needed=0.1)
    large, small = (jobs := start_all(driver, slots))
    driver.on_report(large, Report(error="out of memory", trouble="memory"))
    assert not start_all(driver, slots)  # No new small trial takes the half that came free.
    finish(driver, small, jobs[small], 0.1)
    ((number, job),) = start_all(driver, slots).items()
    assert (number, job.gpu_share, job.micro_batches) == (large, 1, 1)


def test_a_lost_trial_goes_on_until_it_is_plainly_the_cause(driver):
    for _ in range(placing.MOST_LOSSES):
        number, _ = driver.next_job()
        assert number == 0
        driver.on_report(number, Report(error="Its worker died.", trouble="lost"))
    assert (driver.records[0].state, driver.next_job()[0]) == ("failed", 1)


def test_the_share_that_is_asked_for_holds_the_training_and_the_rows(monkeypatch):
    gigabyte, fractions = 2**30, []
    monkeypatch.setattr(team, "device", lambda: torch.device("cuda"))
    monkeypatch.setattr(memory, "limits", memory.Limits())
    stand_ins = {
        "get_device_properties": lambda _: SimpleNamespace(total_memory=80 * gigabyte),
        "max_memory_allocated": lambda: 12 * gigabyte,
        "reset_peak_memory_stats": lambda: None,
        "set_per_process_memory_fraction": fractions.append,
    }
    for name, function in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, function)
    memory.measure([], counts=False)
    memory.measure([10 * gigabyte], counts=True)
    memory.limit(memory.gpu_share_needed(), micro_batches=1)
    assert memory.room_for_rows() == 10 * gigabyte
    assert 12 / 80 < fractions[0] < 0.25


def test_a_unit_that_arrives_in_part_is_not_taken(images, tmp_path, cache):
    _, job = prepared(spec(images), tmp_path / "out").next_job()
    link = depot.Depot(job.units)
    link.write = lambda who, name, chunk, first, real=link.write: real(who, name, chunk, True)
    home = Away(job, link)
    unit = Unit(home.units, "key")
    unit.save(Fitted({}, bytes(25_000), {}, 0), 0)
    with pytest.raises(ConnectionError, match="in part"):
        home.send(unit.folder)
    assert not (job.units / "key").exists()


def test_a_node_with_other_code_stops_the_search_and_fails_no_trial(driver, cache):
    number, job = driver.next_job()
    runner = Runner(lambda job: Away(job, depot.Depot(job.units)))
    runner.start(job.model_copy(update={"version": "another"}))
    driver.on_report(number, runner.advance())
    assert "install the same" in driver.fault
    assert (driver.records[0].state, driver.should_stop()) == ("unfinished", True)


def test_teams_never_wait_for_devices_that_others_hold(driver, monkeypatch):
    slots = cluster_of([HEAD, *[GPU] * 5], AWS, monkeypatch, workers=2).slots()
    assert (len(start_all(driver, slots)), slots.wanted) == (2, 10)


def test_time_spent_waiting_for_a_node_comes_off_a_trials_allowance():
    allowance = Budget(3600, 0, time.monotonic()).allowance(waves=1, folds=5)
    halfway = allowance.as_of(np.mean(allowance.span))
    assert halfway.all_stages == pytest.approx(allowance.all_stages / 2)


def test_a_broken_gpu_ends_its_process(driver, monkeypatch):
    def broken(*_):
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(memory, "limit", broken)
    runner = Runner()
    runner.start(driver.next_job()[1])
    with pytest.raises(torch.AcceleratorError):
        runner.advance()
