"""`report --out` replaces only a page of ours."""

from enginemill.cli.main import main
from tests.report.projects import result, write_metrics


def test_only_an_earlier_page_or_an_empty_file_is_replaced(project, capsys):
    write_metrics(project, result("int8", 1, 21.5))
    (project / "site.html").write_text("<title>Mine</title>")
    (project / "link.html").symlink_to("site.html")
    for name in ("site.html", "link.html", "metrics/../site.html"):
        assert main(["report", "--out", name]) == 2
        assert "is not a page that enginemill wrote" in capsys.readouterr().err
        assert (project / name).read_text() == "<title>Mine</title>"

    (project / "page.html").touch()
    for sqnr_db in (21.5, 33.5):
        write_metrics(project, result("int8", 1, sqnr_db))
        assert main(["report", "--out", "page.html"]) == 0
        assert str(sqnr_db) in (project / "page.html").read_text("utf-8")
