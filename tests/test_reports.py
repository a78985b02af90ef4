import pytest

from reports.make import FOLDER, REPORTS, markdown


@pytest.mark.parametrize("name", REPORTS)
def test_the_sample_reports_are_current(name):
    assert (FOLDER / f"{name}.md").read_text(encoding="utf-8") == markdown(name), "run python reports/make.py"
