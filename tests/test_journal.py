import json
import math
import shutil
from pathlib import Path

import pytest
import torch
from sweeps import FOLDER, events, saved_results

from lightning_hpo import SweepError
from lightning_hpo.cli import main
from lightning_hpo.storage.journal import Record, decode, encode
from lightning_hpo.storage.results import write_results

VERSION_1 = Path(__file__).parent / "fixtures/version_1"


@pytest.fixture
def journal():
    shutil.copytree(VERSION_1, ".", dirs_exist_ok=True)
    return max(FOLDER.glob("journal/*.jsonl"))


def test_a_version_1_folder_gives_the_results_that_it_gave_then(journal):
    then = saved_results()
    assert {result["status"] for result in then} == {"completed", "stopped", "failed"}
    for name in ("hyperopt_statistics.json", "best.yaml", "best.ckpt"):
        (FOLDER / name).unlink()
    write_results(FOLDER)
    assert saved_results() == then
    assert (FOLDER / "best.yaml").read_text() == (VERSION_1 / FOLDER / "best.yaml").read_text()
    assert "state_dict" in torch.load(FOLDER / "best.ckpt")


def test_a_version_1_folder_resumes(journal):
    then, starts = saved_results(), len(events("start"))
    Path("sweep.yaml").write_text(Path("sweep.yaml").read_text().replace("budget: 4", "budget: 7"))
    assert main(["sweep", "sweep.yaml", "--gpus=-1", "--resume"]) == 0
    for before, after in zip(then, saved_results(), strict=False):
        assert after["parameters"] == before["parameters"]
        assert after["curve"][:1] == pytest.approx(before["curve"][:1], rel=0.02)
        assert before["status"] == "stopped" or after == before
    assert len(events("start")) > starts


def test_a_journal_cut_at_any_byte_holds_its_whole_lines(journal):
    content = journal.read_bytes()
    ends = [at + 1 for at, byte in enumerate(content) if byte == ord("\n")]
    for begin, end in zip([0, *ends], ends, strict=False):
        journal.write_bytes(content[:begin])
        whole_lines = repr(Record.read(FOLDER))
        for cut in (begin + 1, (begin + end) // 2, end - 1):
            journal.write_bytes(content[:cut])
            assert repr(Record.read(FOLDER)) == whole_lines


def test_damage_in_the_middle_is_not_passed_over(journal):
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([*lines[:2], b"\xff\0\n", *lines[3:]]))
    with pytest.raises(SweepError, match="damaged at line 3"):
        Record.read(FOLDER)


def test_a_later_version_is_refused(journal):
    journal.write_text(journal.read_text().replace('"version":1', '"version":99'))
    with pytest.raises(SweepError, match="version 99"):
        Record.read(FOLDER)


def test_values_survive_as_strict_json():
    data = {"a": [math.inf, -math.inf, 1e-5, 1, True, None, "é\n"], "b": {1: 0.5, "2": {None: 1}}}
    assert decode(encode(data)) == data
    assert math.isnan(decode(encode(math.nan)))
    json.loads(encode([math.nan, data]), parse_constant=pytest.fail)
