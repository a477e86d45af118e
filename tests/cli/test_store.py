"""`spamd export`, `import` and `rebuild`, as a user runs them."""

from tests.support.mail import HAM


def test_export_import_and_rebuild(trained):
    before, backup = trained.classify([HAM])[0]["log_odds"], trained.path / "backup"
    trained.serve().run("export", backup)
    assert backup.stat().st_mode & 0o077 == 0
    assert "not empty" in trained.error("import", backup)
    trained.configure(store="moved/spamd.db").run("import", backup)
    assert trained.status()["wrong_labels"] is not None
    assert "from 120 messages" in trained.output("rebuild")
    assert trained.classify([HAM])[0]["log_odds"] == before
