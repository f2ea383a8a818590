"""Every example that ships with mrjob, through the command, against mrjob's own output."""

from importlib import import_module
from pathlib import Path

import pytest

from scripts.mrjob_speed import EXAMPLES, made_up_text, write_inputs

FOLDER = Path(pytest.importorskip("mrjob.examples.mr_wc").__file__).parent
WITH_COMMANDS = ("mr_grep", "mr_words_containing_u_freq_count")
FAILURES = {
    "mr_boom": "BOOM",
    "mr_jar_step_example": "JarStep",
    "mr_spark_most_used_word": "SparkStep",
    "mr_spark_wordcount": "SparkStep",
    "mr_spark_wordcount_script": "SparkScriptStep",
    "mr_sparkaboom": "SparkStep",
}


def test_no_example_is_left_out():
    assert {path.stem for path in FOLDER.glob("mr_*.py")} == {*EXAMPLES, *FAILURES}


@pytest.mark.parametrize("name", EXAMPLES)
def test_output_is_mrjobs(name, folder, amr_mrjob, by_mrjob):
    if name == "mr_phone_to_url":
        pytest.importorskip("warcio")
    write_inputs(folder, made_up_text(6000), 6000, documents=4)
    given, agree = EXAMPLES[name]
    words = [
        path for word in given.split() for path in sorted(map(str, Path().glob(word))) or [word]
    ]
    module = import_module(f"mrjob.examples.{name}")
    (job_class,) = (
        item
        for item in vars(module).values()
        if hasattr(item, "make_runner") and item.__module__ == module.__name__
    )
    # Only the local runner starts commands. The inline one is quicker.
    runner = ["-r", "local", "--no-bootstrap-mrjob"] if name in WITH_COMMANDS else []
    expected, _ = by_mrjob(job_class, *runner, *words)
    status, out, err = amr_mrjob(FOLDER / f"{name}.py", "--num-cores", 2, *words)
    assert status == 0, err
    assert expected and agree(expected, out.splitlines())


@pytest.mark.parametrize(("name", "cause"), FAILURES.items())
def test_the_others_fail_by_name(name, cause, amr_mrjob):
    Path("in.txt").write_text("a\n")
    status, out, err = amr_mrjob(FOLDER / f"{name}.py", "in.txt")
    assert status and not out and cause in err
