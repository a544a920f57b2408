"""The manual agrees with the code."""

import re
import tomllib

import pytest
from project import CHECKOUT

from factflow.editors.catalogue import EDITORS
from factflow.pipeline.config import Section
from scripts.write_reference import DOCS, pages


@pytest.fixture(scope="module")
def written():
    return pages()


def test_the_reference_is_what_the_code_gives(written):
    stale = [file.name for file, text in written.items() if file.read_text() != text]
    assert not stale, "run `make reference`"


def test_every_key_of_the_config_is_described(written):
    keys = {key for section in Section.__subclasses__() for key in section.model_fields}
    assert keys - set(re.findall(r"(?m)^\| `(\w+)` \|", written[DOCS / "settings.md"])) == {"settings"}


def test_every_editor_is_among_the_choices():
    listed = re.findall(r"(?m)^\| \[?`([\w-]+)`", (DOCS / "choosing.md").read_text())
    assert sorted(listed) == sorted(EDITORS)


def test_the_site_and_the_readme_list_every_page():
    groups = tomllib.loads((CHECKOUT / "zensical.toml").read_text())["project"]["nav"]
    on_site = {page for group in groups for listed in group.values() for page in listed}
    in_readme = set(re.findall(r"\((docs/\w+\.md)", (CHECKOUT / "README.md").read_text()))
    assert on_site - {"README.md"} == in_readme == {f"docs/{file.name}" for file in DOCS.glob("*.md")}
