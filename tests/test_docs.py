import re
from pathlib import Path

import pytest

from bench import tables

ROOT = Path(__file__).parent.parent
SNIPPETS = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_snippet_runs_to_its_end(name):
    exec(SNIPPETS[name], {})


def test_the_performance_tables_are_those_of_the_recorded_results():
    assert tables.current_docs() == tables.DOCS.read_text()
