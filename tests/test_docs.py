"""The manual's SQL runs as pasted, and the manual and the catalog describe all of the extension."""

import re

import pytest
from manual import PAGES, sql_blocks

# test_shards.py runs this page, on three servers.
RUN_ELSEWHERE = {"scaling.md"}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if sql_blocks(page) and page.name not in RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_a_page_s_sql_runs(cluster, page):
    script = "".join(sql_blocks(page)).replace("'/tmp/", f"'{cluster.directory}/")
    if "CREATE EXTENSION pgcolumnar" not in script:
        script = f"CREATE EXTENSION pgcolumnar;\n{script}"
    cluster.execute(f'CREATE DATABASE "{page.name}"')
    output = cluster.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", page.name, stdin=script)
    assert "WARNING" not in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, section in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if section:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert section in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_every_object_has_a_comment(db):
    members = db.execute(
        """SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name)
           FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
           WHERE extname = 'pgcolumnar' AND deptype = 'e' AND classid <> 'pg_type'::regclass"""
    ).fetchall()
    assert len(members) > 10
    assert [name for name, comment in members if not comment] == []


def test_every_function_and_setting_is_in_the_manual(db):
    db.execute("LOAD 'pgcolumnar'")
    names = db.execute(
        """SELECT proname::text FROM pg_proc
           WHERE pronamespace = 'pgcolumnar'::regnamespace AND proname !~ 'handler$|validator$'
           UNION SELECT split_part(name, '.', 2) FROM pg_settings WHERE name LIKE 'pgcolumnar.%'"""
    ).fetchall()
    manual = "".join(page.read_text() for page in PAGES)
    assert len(names) > 20
    assert [name for (name,) in names if not re.search(rf"`(pgcolumnar\.)?{name}\b", manual)] == []
