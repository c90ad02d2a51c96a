from jobmill.settings import Settings
from scripts import reference
from tests.docs.pages import ROOT


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in reference.files().items() if path.read_text() != text]

    assert stale == [], "Run `make docs`."


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "settings.md").read_text()

    assert [f for f in Settings.model_fields if f"`{Settings.variable(f)}`" not in page] == []
